#!/usr/bin/env bash
# Build the emulated aarch64 workers in build/arm. build/arm/cortex-a53 and build/arm/cortex-a76 then act as
# a `python` with numpy and numba, at the versions that $PYTHON (default: the project's venv) has.
#
#   scripts/arm.sh            build what is missing
#   scripts/arm.sh --wheels   check that every run-time dependency has an aarch64 wheel
set -euo pipefail

root=$(realpath "$(dirname "$0")/..")
python=${PYTHON:-$root/.venv/bin/python}
out=$root/build/arm
guest=3.11 # the Python of Debian 12
pip=("$python" -m pip --quiet)
aarch64=(--only-binary=:all: --python-version "$guest" --implementation cp)
for glibc in {17..36}; do aarch64+=(--platform "manylinux_2_${glibc}_aarch64"); done
aarch64+=(--platform manylinux2014_aarch64)

# Prints NAME==VERSION, as installed, for the given packages or else for the project's dependencies.
pinned() {
    "$python" - "$root/pyproject.toml" "$@" <<'PY'
import re, sys, tomllib
from importlib.metadata import version

with open(sys.argv[1], "rb") as file:
    names = sys.argv[2:] or [re.match(r"[\w.-]+", d)[0] for d in tomllib.load(file)["project"]["dependencies"]]
print(*(f"{name}=={version(name)}" for name in names))
PY
}

if [[ ${1-} == --wheels ]]; then
    wheels=$(mktemp -d)
    trap 'rm -rf "$wheels"' EXIT
    wanted=$(pinned)
    # shellcheck disable=SC2086
    "${pip[@]}" download --dest "$wheels" "${aarch64[@]}" $wanted
    echo "$(find "$wheels" -name '*.whl' | wc -l) wheels serve aarch64: $wanted, and all that they need"
    exit
fi
(($# == 0)) || { echo "usage: arm.sh [--wheels]" >&2; exit 2; }

# Debian 13's QEMU is static, and unlike Debian 12's it emulates /proc/cpuinfo.
"$root/scripts/sysroot.sh" --no-deps trixie "$(dpkg --print-architecture)" "$out/qemu" qemu-user
find "$out/qemu/usr/bin" -mindepth 1 ! -name qemu-aarch64 -delete
"$root/scripts/sysroot.sh" bookworm arm64 "$out/sysroot" "python$guest" libstdc++6

wanted=$(pinned numpy numba llvmlite)
if [[ $(cat "$out/site/.installed" 2>/dev/null) != "$wanted" ]]; then
    echo "Installing $wanted for aarch64"
    rm -rf "$out/site"
    # shellcheck disable=SC2086
    "${pip[@]}" install --root-user-action ignore --target "$out/site" "${aarch64[@]}" $wanted
    echo "$wanted" >"$out/site/.installed"
fi

for core in cortex-a53 cortex-a76; do
    cat >"$out/$core.new" <<LAUNCHER
#!/usr/bin/env bash
# Python on an emulated $core. Made by scripts/arm.sh.
here=\$(dirname "\$(realpath "\$0")")
unset "\${!OPENBLAS_@}" PYTHONHOME
export PYTHONPATH=\${PYTHONPATH:+\$PYTHONPATH:}\$here/site PYTHONNOUSERSITE=1
exec "\$here/qemu/usr/bin/qemu-aarch64" -cpu $core -L "\$here/sysroot" "\$here/sysroot/usr/bin/python$guest" "\$@"
LAUNCHER
    chmod +x "$out/$core.new"
    mv "$out/$core.new" "$out/$core"
done
"$out/cortex-a53" -c 'import platform; print("Ready: build/arm/cortex-a53 and cortex-a76 run Python on", platform.machine())'
