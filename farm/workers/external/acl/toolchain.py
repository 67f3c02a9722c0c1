"""Where a build of ACL lies, and how to compile and start a program that uses it."""

import hashlib
import logging
import os
import platform
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

ELF_MACHINES = {62: "x86_64", 183: "aarch64"}


class SetupError(RuntimeError):
    """ACL cannot be started; the message says what to do."""


@dataclass(frozen=True)
class Toolchain:
    root: Path  # what scripts/acl.sh made
    source: Path  # ACL's source tree, for its headers
    library: Path
    sysroot: Path | None  # holds the C library that `library` needs, if this machine's will not do
    emulated: bool

    @staticmethod
    def find(root: str, machine: str, path: str | None) -> "Toolchain":
        """Debian's ACL for `machine` under `root`, or else the user's own build in the source tree `path`."""
        home = Path(root).resolve()
        source = Path(path).resolve() if path else home / "source"
        libraries = (source if path else home / machine).glob("**/libarm_compute.so")
        library = min(libraries, default=None)
        if library is None or not (source / "arm_compute").is_dir():
            raise SetupError(
                f"{source} is not an ACL source tree with a libarm_compute.so built in it"
                if path
                else f"no ACL in {home}: run `make acl`, or set the option `root` or `path`"
            )
        with library.open("rb") as file:
            machine = ELF_MACHINES.get(int.from_bytes(file.read(20)[18:], "little"), platform.machine())
        emulated = machine != platform.machine()
        if emulated and not (machine == "aarch64" and (home / "cross").is_dir()):
            raise SetupError(f"{library} is for {machine}; `make acl` sets up an emulator for aarch64 only")
        return Toolchain(home, source, library, home / machine if emulated or not path else None, emulated)

    def compiler(self, program: str, executable: str, *flags: str) -> list[str]:
        """The command that builds `executable`, which then finds its libraries unaided."""
        command = shlex.split(os.environ.get("CXX", "g++"))
        if self.emulated:
            command = [str(self.root / "cross/g++")]
        search = [self.library.parent]
        command += [
            "-std=c++17",
            "-w",
            "-pthread",
            *flags,
            f"-I{self.source}",
            f"-I{self.source / 'include'}",
        ]
        command += [program, str(self.library), "-ldl", "-o", executable]
        if self.sysroot:
            loader = min(self.sysroot.glob("usr/lib/*/ld-linux-*"))
            search.append(loader.parent)
            command += [f"-Wl,--dynamic-linker={loader}", "-Wl,--allow-shlib-undefined"]
        return [*command, "-Wl,--disable-new-dtags", *(f"-Wl,-rpath,{folder}" for folder in search)]

    def emulator(self, cpu: str) -> list[str]:
        return [str(self.root / "qemu/usr/bin/qemu-aarch64"), "-cpu", cpu] if self.emulated else []

    def opencl_environment(self) -> dict[str, str]:
        """Lets ACL see Intel's CPU runtime, if `make acl` fetched it and the user has chosen no drivers."""
        intel = self.root / "intel"
        if not intel.is_dir() or "OCL_ICD_VENDORS" in os.environ:
            return {}
        return {
            "OCL_ICD_VENDORS": str(intel / "vendors"),
            "LD_LIBRARY_PATH": str(intel / "lib"),
            # ACL compiles for each shape, and vectorising is a third of that time.
            "CL_CONFIG_USE_VECTORIZER": os.environ.get("CL_CONFIG_USE_VECTORIZER", "False"),
        }

    def build(self, program: Path, *flags: str) -> Path:
        """Compile `program`, unless it, the headers beside it and ACL are as they were last time."""
        sources = [file.read_text() for file in [program, *sorted(program.parent.glob("*.h"))]]
        key = repr((sources, self.compiler("", "", *flags), self.library.stat().st_mtime_ns))
        executable = self.root / "bin" / f"{program.stem}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
        if not executable.exists():
            logging.getLogger("acl_ops.compile").info("compiling %s against %s", program.name, self.library)
            executable.parent.mkdir(parents=True, exist_ok=True)
            draft, log = executable.with_suffix(f".{os.getpid()}"), executable.with_suffix(".log")
            command = self.compiler(str(program), str(draft), *flags)
            try:
                subprocess.run(command, check=True, capture_output=True)
            except FileNotFoundError:
                raise SetupError(f"no C++ compiler {command[0]}: install g++, or set CXX") from None
            except subprocess.CalledProcessError as error:
                log.write_bytes(error.stderr)
                raise SetupError(
                    f"{program.name} does not compile against {self.source}: see {log}"
                ) from None
            draft.replace(executable)
        return executable
