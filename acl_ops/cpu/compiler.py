"""Turns LLVM IR into functions of this process, and keeps the machine code in the user's cache folder.

Every function takes two addresses and returns nothing. Files are named after the text that they come from
and the CPU, so a copy of the source elsewhere finds them, and an edit never meets a stale one.
"""

import ctypes
import functools
import hashlib
import os
import tempfile
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from acl_ops.cpu.isa import InstructionSet, host
from acl_ops.device import compiling

ENTRY = "acl_ops_entry"
SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)  # calls let go of the GIL
POINTER = ir.PointerType()

_lock = threading.RLock()


def new_function() -> ir.IRBuilder:
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [POINTER, POINTER]), ENTRY)
    function.attributes.add("nounwind")
    return ir.IRBuilder(function.append_basic_block())


def call_intrinsic(builder: ir.IRBuilder, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(
        builder.module.globals.get(name) or ir.Function(builder.module, signature, name), operands
    )


def load(name: str, isa: InstructionSet, source: str, to_ir: Callable[[], str] | None = None) -> int:
    """The address of the function `ENTRY`. `source` is its IR, or all that `to_ir` depends on."""
    facts = isa.triple, isa.cpu, sorted(isa.features), llvmlite.__version__, source
    symbol = "k" + hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "acl_ops", "cpu", symbol)
    with compiling(f"cpu: {name}"), _lock:
        if address := _engine().get_function_address(symbol):
            return address
        if not (code := _stored(path)):
            code = _machine_code(isa, (to_ir() if to_ir else source).replace(ENTRY, symbol), symbol)
            _store(path, code)
        _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
        _engine().finalize_object()
        return _engine().get_function_address(symbol)


@functools.cache
def _machine(isa: InstructionSet) -> llvm.TargetMachine:
    llvm.initialize_native_asmprinter()
    features = ",".join(f"+{name}" for name in sorted(isa.features))
    return llvm.Target.from_triple(isa.triple).create_target_machine(isa.cpu, features, opt=2, jit=True)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    llvm.load_library_permanently("libgcc_s.so.1")  # converts F16 for a CPU that cannot
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine.__wrapped__(host()))


def _machine_code(isa: InstructionSet, text: str, symbol: str) -> bytes:
    machine, module = _machine(isa), llvm.parse_assembly(text)
    module.triple, module.data_layout = isa.triple, str(machine.target_data)
    module.verify()
    for defined in (*module.functions, *module.global_variables):
        if not defined.is_declaration and defined.name != symbol and not defined.name.startswith("llvm."):
            defined.linkage = "internal"
    options = llvm.create_pipeline_tuning_options(speed_level=1)  # the code is in vectors already
    options.loop_unrolling = options.loop_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return machine.emit_object(module)


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)


def _stored(path: Path) -> bytes | None:
    """A damaged file, as a power cut may leave, counts as none."""
    with suppress(OSError):
        content = path.read_bytes()
        if content[-4:] == _checksum(content[:-4]):
            return content[:-4]
    return None


def _store(path: Path, data: bytes) -> None:
    """Other processes see the whole file or none. A full or read-only disk only costs time."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(data + _checksum(data))
            draft.replace(path)
