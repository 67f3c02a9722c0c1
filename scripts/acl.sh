#!/usr/bin/env bash
# Set up Debian's Arm Compute Library 24.11 in build/acl, for the targets acl-neon and acl-cl.
# Needs apt-get and g++, and changes nothing outside build/acl. A second call does only what is missing.
set -euo pipefail

root=$(realpath "$(dirname "$0")/..")
python=${PYTHON:-$root/.venv/bin/python}
out=$root/build/acl
unpack=$root/scripts/sysroot.sh
machine=$(uname -m)
arch=$(dpkg --print-architecture)
intel=(intel-opencl-rt==2026.2.1 intel-cmplr-lib-rt==2026.2.1 tbb==2023.2.0)
tarball=pool/main/a/arm-compute-library/arm-compute-library_24.11+dfsg.orig.tar.xz
tarball_sha256=cebdf5dfe8b35007a84e3dfb6794ffe07064d9297bffeb5df0765437bf69c556

fail() { echo "acl.sh: $*" >&2; exit 1; }
[[ $machine == x86_64 || $machine == aarch64 ]] || fail "build ACL for $machine yourself, and give the target its path"
command -v g++ >/dev/null || fail "needs a C++ compiler: apt-get install g++"

"$unpack" trixie "$arch" "$out/$machine" libarm-compute-dev ocl-icd-libopencl1 zlib1g
ln -sf libOpenCL.so.1 "$out/$machine/usr/lib/$machine-linux-gnu/libOpenCL.so" # the name that ACL loads

# The binary packages leave out the headers of the weights reshape kernels.
if [[ ! -d $out/source ]]; then
    echo "Unpacking ACL's headers into $out/source"
    # shellcheck disable=SC2016  # apt expands $(REPO_URI)
    mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)}
    draft=$(mktemp -d "$out/source.XXXXXX")
    trap 'rm -rf "$draft"' EXIT
    /usr/lib/apt/apt-helper -qq -o APT::Sandbox::User="$(id -un)" \
        download-file "${mirror%/}/$tarball" "$draft/source.tar.xz" "SHA256:$tarball_sha256"
    mkdir "$draft/source"
    tar -xf "$draft/source.tar.xz" --strip-components=1 --no-same-owner -C "$draft/source"
    mv "$draft/source" "$out/source"
fi

if [[ $machine == x86_64 ]]; then
    "$unpack" trixie arm64 "$out/aarch64" libarm-compute-dev
    "$unpack" --no-deps trixie "$arch" "$out/qemu" qemu-user
    find "$out/qemu/usr/bin" -mindepth 1 ! -name qemu-aarch64 -delete

    # Debian 12's cross compiler runs on that release and on later ones.
    "$unpack" bookworm "$arch" "$out/cross" g++-aarch64-linux-gnu
    mkdir -p "$out/cross/private"
    ln -sfr "$out"/cross/usr/lib/x86_64-linux-gnu/lib{*-arm64,isl,mpc,mpfr,gmp,jansson}.so* "$out/cross/private"
    cat >"$out/cross/g++" <<'LAUNCHER'
#!/bin/sh
here=$(dirname "$0")
LD_LIBRARY_PATH=$here/private exec "$here/usr/bin/aarch64-linux-gnu-g++" --sysroot="$here" "$@"
LAUNCHER
    chmod +x "$out/cross/g++"

    # ACL needs non-uniform work-groups, which PoCL and Rusticl lack.
    if [[ $(cat "$out/intel/.installed" 2>/dev/null) != "${intel[*]}" ]]; then
        echo "Installing Intel's OpenCL CPU runtime into $out/intel"
        rm -rf "$out/intel"
        "$python" -m pip --quiet install --root-user-action ignore --no-deps --ignore-installed \
            --prefix "$out/intel" "${intel[@]}"
        echo "${intel[*]}" >"$out/intel/.installed"
    fi
    mkdir -p "$out/intel/vendors"
    echo "$out/intel/lib/libintelocl.so" >"$out/intel/vendors/intel.icd"
fi

echo "Compiling the adapters"
"$python" - "$out" <<'PY'
import sys

from farm.workers.external.acl import ClTarget, NeonTarget

print("acl-neon is ready:", NeonTarget(sys.argv[1]).identity()["driver"])
try:
    print("acl-cl is ready:", ClTarget(sys.argv[1]).identity()["driver"])
except RuntimeError as error:  # a board may have no GPU
    print("acl-cl cannot start:", error)
PY
