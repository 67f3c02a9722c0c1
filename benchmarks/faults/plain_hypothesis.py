"""The property test that a careful engineer writes in an afternoon: valid cases, and `allclose`."""

import hypothesis
from hypothesis import strategies as st

from benchmarks.faults.exam import Paper, Question, Tolerance, make_case, rnn_shapes
from property_tests.activations import FUNCTIONS
from property_tests.case import Case

ALLCLOSE = {"F32": Tolerance(1e-4, slack=1e-4), "F16": Tolerance(1e-2, slack=1e-2)}  # rtol and atol
OPS = ("ConvolutionLayer", "GEMMConvolutionLayer", "GEMMConv2d", "IndirectConvolutionLayer")

dtypes, seeds = st.sampled_from(list(ALLCLOSE)), st.integers(0, 2**31 - 1)
# The square root of a sum that is nearly zero cannot be held to a fixed tolerance.
activations = st.none() | st.sampled_from([{"function": name} for name in FUNCTIONS if name != "sqrt"])


@st.composite
def convolutions(draw: st.DrawFn) -> Case:
    def integers(count: int, low: int, high: int) -> list[int]:
        return [draw(st.integers(low, high)) for _ in range(count)]

    op = draw(st.sampled_from([*OPS, "WeightsReshape"]))
    general = op in (*OPS[:2], "WeightsReshape")
    groups = draw(st.just(1) | st.integers(2, 4)) if general else 1
    (depth, width), kernel = integers(2, 1, 32 // groups), integers(2, 1, 7)
    weights, biases = (groups * width, depth, *kernel), draw(st.sampled_from([None, (groups * width,)]))
    if op == "WeightsReshape":
        return make_case(
            op, draw(dtypes), "NCHW", {"src": weights, "biases": biases}, draw(seeds), groups=groups
        )
    dilation, pad = integers(2, 1, 3) if general else [1, 1], integers(4, 0, 3)
    least = [max(1, dilation[i] * (kernel[i] - 1) + 1 - pad[2 * i] - pad[2 * i + 1]) for i in (0, 1)]
    src = (draw(st.integers(1, 3)), groups * depth, *(draw(st.integers(n, n + 16)) for n in least))
    return make_case(
        op,
        draw(dtypes),
        draw(st.sampled_from(["NCHW", "NHWC"])) if general else "NHWC",
        {"src": src, "weights": weights, "biases": biases},
        draw(seeds),
        stride=integers(2, 1, 3),
        pad=pad,
        dilation=dilation,
        groups=groups,
        rounding=draw(st.sampled_from(["floor", "ceil"])),
        fast_math=draw(st.booleans()),
        activation=draw(activations),
    )


@st.composite
def rnn_steps(draw: st.DrawFn) -> Case:
    shapes = rnn_shapes(draw(st.integers(1, 8)), draw(st.integers(1, 64)), draw(st.integers(1, 64)))
    return make_case("RNNLayer", draw(dtypes), "NCHW", shapes, draw(seeds), activation=draw(activations))


def paper(suite: str, seed: int, examples: int) -> Paper:
    drawn: Paper = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(rnn_steps() if suite == "rnn" else convolutions())
    def collect(case: Case) -> None:
        drawn.append((Question.of(case), ALLCLOSE[case.tensors["src"].dtype]))

    collect()
    return drawn
