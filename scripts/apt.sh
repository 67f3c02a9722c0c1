#!/usr/bin/env bash
# Install those of the given Debian packages that are missing. Where that cannot be done, print the command
# and go on: the farm runs on whichever devices there are.
set -u

missing=()
for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
if ((EUID)); then
    [[ -t 0 ]] && as_root=(sudo "${as_root[@]}") || as_root=(sudo --non-interactive "${as_root[@]}")
fi
echo "Installing with apt: ${missing[*]}"
if ! { "${as_root[@]}" apt-get -qq update && "${as_root[@]}" apt-get -qq install --no-install-recommends "${missing[@]}"; } >/dev/null; then
    echo "Could not install them, and going on without. To add them, run: sudo apt-get install ${missing[*]}" >&2
fi
