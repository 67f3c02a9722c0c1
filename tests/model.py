"""A convolution in plain numpy that shares nothing with the references. Tests plant faults in its hooks."""

import math

import numpy as np

from property_tests import Case, Status
from property_tests.operators import SPECS, features_of

erf = np.vectorize(math.erf, otypes=[np.float32])
ACTIVATIONS = {  # as a kernel would have them, in float32
    "identity": lambda x, a, b: x,
    "relu": lambda x, a, b: np.maximum(x, 0),
    "bounded_relu": lambda x, a, b: np.clip(x, 0, a),
    "lu_bounded_relu": lambda x, a, b: np.clip(x, b, a),
    "abs": lambda x, a, b: abs(x),
    "leaky_relu": lambda x, a, b: np.where(x > 0, x, a * x),
    "linear": lambda x, a, b: a * x + b,
    "square": lambda x, a, b: x * x,
    "hard_swish": lambda x, a, b: x * np.clip(x + 3, 0, 6) / 6,
    "sqrt": lambda x, a, b: np.sqrt(x),
    "tanh": lambda x, a, b: a * np.tanh(b * x),
    "logistic": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "elu": lambda x, a, b: np.where(x >= 0, x, a * (np.exp(x) - 1)),
    "swish": lambda x, a, b: x / (1 + np.exp(-a * x)),
    "soft_relu": lambda x, a, b: np.where(x > 20, x, np.log(1 + np.exp(x))),
    "gelu": lambda x, a, b: x * (1 + erf(x / np.float32(2**0.5))) / 2,
}


def convolution(op="ConvolutionLayer", **settings):
    """The simplest one, but for these knobs."""
    return SPECS[op].simplest(op=op, **settings)


def as_nhwc(case, array):
    array = array.reshape((1,) * (4 - array.ndim) + array.shape)
    return array if case.tensors["src"].layout == "NHWC" else array.transpose(0, 2, 3, 1)


class Model:
    def validate(self, case: Case):
        if flaw := SPECS[case.op].flaw(case):
            return Status.invalid(flaw)
        if SPECS[case.op].name != "Convolution" or case.tensors["src"].dtype not in ("F32", "F16"):
            return Status.unsupported("no convolution of floats")
        return Status.ok()

    def configure(self, case, tensors):
        Model.validate(self, case).raise_if_error()
        features = features_of(case)

        def run():
            self.compute(case, tensors)
            self.after(features, tensors)

        return run

    def after(self, features, tensors):
        pass

    def dot(self, patches, weights):
        """(..., K) by (O, K), both float32."""
        return patches @ weights.T

    def activate(self, name, x, a, b):
        return ACTIVATIONS[name](x, a, b)

    def store(self, dst, values):
        dst[...] = values

    def compute(self, case, tensors):
        src, weights, dst = (as_nhwc(case, tensors[name]) for name in ("src", "weights", "dst"))
        (sy, sx), (dy, dx), (top, bottom, left, right) = (
            case.params[k] for k in ("stride", "dilation", "pad")
        )
        padded = np.pad(src.astype(np.float32), ((0, 0), (top, bottom + sy), (left, right + sx), (0, 0)))
        _, height, width, _ = dst.shape
        taps = [
            padded[:, y * dy :: sy, x * dx :: sx][:, :height, :width]
            for y in range(weights.shape[1])
            for x in range(weights.shape[2])
        ]
        groups = case.params["groups"]
        with np.errstate(all="ignore"):
            sums = [
                self.dot(
                    part.reshape(*dst.shape[:3], -1), filters.reshape(len(filters), -1).astype(np.float32)
                )
                for part, filters in zip(
                    np.split(np.stack(taps, 3), groups, 4), np.split(weights, groups), strict=True
                )
            ]
            values = np.concatenate(sums, axis=3) + tensors.get("biases", np.float32(0))
            if given := case.params.get("activation"):
                a, b = (np.float32(given.get(name, 0)) for name in "ab")
                values = self.activate(given["function"], values, a, b)
            self.store(dst, values)


class Sequential(Model):
    """One term at a time, with no fusion: the least accurate healthy order."""

    def dot(self, patches, weights):
        return np.cumsum(patches[..., None, :] * weights, axis=-1)[..., -1]


class Wide(Model):
    def dot(self, patches, weights):
        return (patches.astype(float) @ weights.T).astype(np.float32)


def toward_zero(exact, dtype):
    rounded = exact.astype(dtype)
    return np.where(abs(rounded) > abs(exact), np.nextafter(rounded, dtype(0)), rounded)


class Truncating(Model):
    def dot(self, patches, weights):
        total = np.zeros((*patches.shape[:-1], len(weights)), np.float32)
        for k in range(weights.shape[1]):
            total = toward_zero(total + patches[..., k, None].astype(float) * weights[:, k], np.float32)
        return total
