"""ONNX Runtime as a target, on any of its execution providers."""

import platform
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from farm.workers.external.framework import CONVOLUTIONS, SIGNATURES, Arrays, FrameworkTarget, input_shapes
from farm.workers.external.signature import EIGHT_BITS, FLOATS
from property_tests.case import STORAGE, Case
from property_tests.precision import Precision
from property_tests.reproducer import Expectation

try:
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    from farm.workers.external.onnx_graph import build_model, fed_inputs
except ImportError as error:
    raise ImportError(f"{error}: pip install 'conformance-farm[onnx]'") from error

CPU = "CPUExecutionProvider"
FATAL_ONLY = 4  # a refusal reaches us as an exception

OPERATOR = """
import onnxruntime


def build(inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = {threads}
    session = onnxruntime.InferenceSession(HERE / "model.onnx", options, {providers!r})
    return lambda: session.run(None, {{x.name: inputs[x.name] for x in session.get_inputs()}})[0]
"""


class OnnxRuntimeTarget(FrameworkTarget):
    """Another provider than the CPU's must take the whole model, or the case is unsupported."""

    signatures = SIGNATURES | {op: replace(SIGNATURES[op], dtypes=FLOATS + EIGHT_BITS) for op in CONVOLUTIONS}
    refusals = (
        errors.Fail,
        errors.InvalidArgument,
        errors.InvalidGraph,
        errors.NotImplemented,
        errors.RuntimeException,
    )

    def __init__(
        self, provider: str = CPU, provider_options: Mapping[str, str] | None = None, threads: int = 1
    ) -> None:
        super().__init__()
        if provider not in (available := onnxruntime.get_available_providers()):
            raise ValueError(f"this ONNX Runtime has no {provider}: choose from {', '.join(available)}")
        self._provider, self._providers = provider, [(provider, dict(provider_options or {}))]
        self._options = onnxruntime.SessionOptions()
        self._options.intra_op_num_threads = threads
        self._options.log_severity_level = FATAL_ONLY
        self._options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if provider != CPU:
            self._options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")

    def identity(self) -> dict[str, str]:
        return {"driver": f"ONNX Runtime {onnxruntime.__version__}", "provider": self._provider}

    def precision(self, case: Case) -> Precision:
        # ONNX fixes neither the algorithm nor the type of an F16 sum. Only on x86 CPUs is that always F32.
        other = self._provider != CPU
        in_half = other or platform.machine() != "x86_64"
        quantized = case.tensors["dst"].is_quantized
        return Precision(half_accumulator=in_half, winograd=other, float_requantization=quantized)

    def bind(self, case: Case, inputs: Arrays, dst: np.ndarray | None) -> Callable[[], np.ndarray]:
        model = build_model(case, inputs).SerializeToString()
        session = onnxruntime.InferenceSession(model, self._options, self._providers, enable_fallback=False)
        fed, (output,) = fed_inputs(case), session.get_outputs()
        if dst is None or not dst.flags.c_contiguous or np.prod(output.shape or 0) != dst.size:
            return lambda: session.run(None, {name: inputs[name] for name in fed})[0]
        result = dst.reshape(output.shape)

        def run_in_place() -> np.ndarray:  # on the guarded memory itself, where its layout allows
            binding, dense = session.io_binding(), {name: np.ascontiguousarray(inputs[name]) for name in fed}
            for name, array in dense.items():
                binding.bind_cpu_input(name, array)
            binding.bind_output(output.name, "cpu", 0, result.dtype, result.shape, result.ctypes.data)
            session.run_with_iobinding(binding)
            return result

        return run_in_place

    def export(self, case: Case, tensors: Arrays, expected: Expectation) -> dict[str, bytes]:
        inputs = {
            name: np.zeros(shape, STORAGE[case.tensors[name].dtype])
            if expected.flaw
            else tensors[name].reshape(shape)
            for name, shape in input_shapes(case).items()
        }
        operator = OPERATOR.format(threads=self._options.intra_op_num_threads, providers=self._providers)
        return self.script(case, expected, operator) | {
            "model.onnx": build_model(case, inputs).SerializeToString()
        }
