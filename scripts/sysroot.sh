#!/usr/bin/env bash
# Unpack Debian packages into a folder, without root and without changing the system.
#
#   scripts/sysroot.sh [--no-deps] SUITE ARCH FOLDER PACKAGE...
#
# The archive is the Debian mirror that this machine's apt uses, or $DEBIAN_MIRROR where it uses none.
# Signatures are checked against $DEBIAN_KEYRING. A second call with the same arguments does nothing.
set -euo pipefail

fail() { echo "sysroot.sh: $*" >&2; exit 1; }

with_dependencies=true
if [[ ${1-} == --no-deps ]]; then with_dependencies=false; shift; fi
(($# >= 4)) || fail "usage: sysroot.sh [--no-deps] SUITE ARCH FOLDER PACKAGE..."
suite=$1 arch=$2 folder=$(realpath -m "$3")
shift 3

stamp=$folder/.unpacked-$(echo "$with_dependencies $suite $arch $*" | sha256sum | cut -c1-16)
[[ -e $stamp ]] && exit 0

command -v apt-get >/dev/null || fail "needs apt-get and dpkg-deb"
# shellcheck disable=SC2016  # apt expands $(REPO_URI)
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)}
[[ $mirror ]] || fail "apt knows no Debian archive: run apt-get update, or set DEBIAN_MIRROR to a mirror's URL"
keyring=${DEBIAN_KEYRING:-/usr/share/keyrings/debian-archive-keyring.gpg}
[[ -r $keyring ]] || fail "no $keyring: install debian-archive-keyring, or set DEBIAN_KEYRING"

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state"/{lists/partial,archives/partial,empty} "$folder"
touch "$state/status"
echo "deb [arch=$arch signed-by=$keyring] $mirror $suite main" >"$state/sources.list"

# The machine's proxy settings apply, but not its package state, pins or hooks.
cat >"$state/apt.conf" <<CONF
Dir::State "$state";
Dir::State::status "$state/status";
Dir::Cache "$state";
Dir::Etc::SourceList "$state/sources.list";
Dir::Etc::SourceParts "$state/empty";
Dir::Etc::Preferences "$state/empty/none";
Dir::Etc::PreferencesParts "$state/empty";
APT::Architecture "$arch";
#clear APT::Architectures;
APT::Architectures { "$arch"; };
APT::Install-Recommends "false";
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
#clear APT::Update;
#clear DPkg;
CONF
private_apt() { apt-get -qq -c "$state/apt.conf" "$@"; }

echo "Unpacking $* ($suite, $arch) into $folder"
private_apt update --error-on=any
if $with_dependencies; then
    private_apt install --download-only --yes "$@"
else
    (cd "$state/archives" && private_apt download "$@")
fi
for package in "$state"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink --no-same-owner -C "$folder"
done

# Newer releases leave /lib to a link that a package outside this set makes.
[[ -e $folder/lib || ! -d $folder/usr/lib ]] || ln -s usr/lib "$folder/lib"
# An absolute link would lead out of the folder, to this machine's own files.
find "$folder" -type l -lname '/*' -print0 | while IFS= read -r -d '' link; do
    ln -sfnr "$folder$(readlink "$link")" "$link"
done
touch "$stamp"
