import numpy as np

from property_tests import Status


class MyTarget:
    def validate(self, case):
        if case.op != "GEMM" or "c" in case.tensors or case.params.get("activation"):
            return Status.unsupported("only plain matrix products")
        a, b, dst = (case.tensors[name] for name in ("a", "b", "dst"))
        if not a.dtype == b.dtype == dst.dtype == "F32" or any(len(t.shape) != 2 for t in (a, b, dst)):
            return Status.unsupported("only F32 matrices")
        if a.shape[1] != b.shape[0] or dst.shape != (a.shape[0], b.shape[1]):
            return Status.invalid("the shapes do not match")
        return Status.ok()

    def configure(self, case, tensors):
        self.validate(case).raise_if_error()
        alpha = np.float32(case.params["alpha"])
        return lambda: np.matmul(alpha * tensors["a"], tensors["b"], out=tensors["dst"])
