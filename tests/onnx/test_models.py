"""`farm run --model`, and how it reads a model."""

import random
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from farm.errors import UsageError
from farm.models.layers import read_layers
from property_tests.operators import SPECS
from tests.runs.conftest import Farm

onnx = pytest.importorskip("onnx")

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
HOSTILE = "<script>[bold]\x1b[2J"
CONVOLUTIONS = """
    (float[N, 3, 13, 13] x, float[8, 3, 3, 3] w0, float[8, 8, 3, 3] w1) => (float[] y) {
        [stem] a = Conv <pads = [1, 1, 1, 1]> (x, w0)
        [body1] b = Conv <pads = [1, 1, 1, 1]> (a, w1)
        [body2] c = Conv <pads = [1, 1, 1, 1]> (b, w1)
        [down] y = Conv <strides = [2, 2]> (c, w1)
    }"""
FLATTENING = """
    (float[N, 4, 2, 2] x) => (float[] y) <int64[2] shape = {-1, 16}> {
        [flatten] flat = Reshape (x, shape)
        [dense] y = MatMul (flat, w)
    }"""


def parsed(graph, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "acme": 1]> net {graph}')


@pytest.fixture
def farm(tmp_path):
    return Farm(tmp_path)


@pytest.fixture
def save(tmp_path):
    def save(model, name="net.onnx"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes((parsed(model) if isinstance(model, str) else model).SerializeToString())
        return path

    return save


def read(path, **dims):
    return read_layers(path, dims, SPECS, 1)


def statuses(summary):
    return {node: layer["status"] for layer in summary["model"]["layers"] for node in layer["nodes"]}


@pytest.mark.parametrize("name", ["resnet50", "shufflenet", "inception_v1", "inception_v2", "squeezenet"])
def test_every_node_of_a_real_graph_maps(name):
    network, _ = read(path := LIGHT / f"light_{name}.onnx")
    convolutions = [layer for layer in network.layers if layer.op_type == "Conv"]
    in_graph = sum(node.op_type == "Conv" for node in onnx.load(path).graph.node)
    assert not network.unmapped + network.too_large
    assert len(convolutions) < sum(len(layer.nodes) for layer in convolutions) == in_graph


def test_symbolic_lengths_are_set(save):
    path = save(CONVOLUTIONS)
    for dims, batch in (({}, 1), ({"N": 3}, 3)):
        network, cases = read(path, **dims)
        assert network.dims == {"N": batch}
        assert {case.tensors["src"].shape[0] for case in cases} == {batch}
    with pytest.raises(UsageError, match="'batch' is not known"):
        read(path, batch=3)
    with pytest.raises(UsageError, match="past the limit"):
        read(path, N=10**8)


def test_shapes_follow_through_shape_arithmetic(save):
    network, cases = read(
        save("""(float[N, 4, 2] x) => (float[] y) <int64[1] rest = {-1}> {
            batch = Shape <end = 1> (x)
            shape = Concat <axis = 0> (batch, rest)
            [flatten] flat = Reshape (x, shape)
            [softmax] y = Softmax (flat)
        }"""),
        N=5,
    )
    assert [layer.nodes for layer in network.layers] == [["flatten"], ["softmax"]]
    assert cases[-1].tensors["src"].shape == (5, 8)


def test_a_node_without_a_rule_is_checked_by_its_definition(save):
    network, cases = read(
        save(parsed("(float[1, 2, 4, 8] x) => (float[] y) { [a] y = Attention (x, x, x) }", 23))
    )
    assert not network.unmapped
    assert {"MatMul", "SoftmaxLayer"} <= {case.op for case in cases}
    assert all(layer.nodes == ["a"] for layer in network.layers)


def test_a_node_between_dequantize_and_quantize_is_checked_in_8_bits(save):
    network, cases = read(
        save("""(int8[1, 3, 5, 5] x, int8[2, 3, 3, 3] w) => (int8[] y)
        <float s = {0.5}, float[2] each = {0.25, 0.125}, int8 zero = {3}> {
            a = DequantizeLinear (x, s, zero)
            b = DequantizeLinear <axis = 0> (w, each)
            c = Conv (a, b)
            y = QuantizeLinear (c, s, zero)
        }""")
    )
    assert not network.unmapped
    assert {case.tensors["weights"].scale for case in cases if case.op == "ConvolutionLayer"} == {
        (1.0,),
        (0.25, 0.125),
    }


def with_external_data(shape_file):
    """The file of its weights does not exist."""
    model = parsed(FLATTENING)
    del model.graph.initializer[:]
    for name, array, file in (
        ("shape", np.array([-1, 16]), shape_file),
        ("w", np.ones((16, 3), "f4"), "gone"),
    ):
        tensor = onnx.numpy_helper.from_array(array, name)
        onnx.external_data_helper.set_external_data(tensor, str(file), offset=8)
        tensor.ClearField("raw_data")
        model.graph.initializer.append(tensor)
    return model


@pytest.mark.parametrize("place", ["inside", "above", "absolute", "link", "missing"])
def test_external_data_is_read_only_from_the_models_folder(save, tmp_path, place):
    outside = tmp_path / "shape"
    file = {"inside": "shape", "above": "../shape", "absolute": outside}.get(place, place)
    model = with_external_data(file)
    model.graph.node.append(onnx.helper.make_node("Relu", ["x"], ["z"], "relu"))
    folder = save(model, "model/net.onnx").parent
    for copy in (outside, folder / "shape"):
        np.array([0, -1, 16]).tofile(copy)
    (folder / "link").symlink_to(outside)
    network, _ = read(folder / "net.onnx")
    assert network.unchecked == ([] if place == "inside" else ["flatten", "dense"])


def test_a_damaged_model_is_refused_or_read(save, tmp_path):
    content, path, chance = save(CONVOLUTIONS).read_bytes(), tmp_path / "damaged.onnx", random.Random(1)
    for length in range(len(content) - 16):  # the last bytes name the operator sets
        path.write_bytes(content[:length])
        with pytest.raises(UsageError, match=r"truncated|empty"):
            read(path)
    for _ in range(300):
        damaged = bytearray(content)
        damaged[chance.randrange(len(content))] = chance.randrange(256)
        path.write_bytes(damaged)
        with suppress(UsageError):
            assert read(path)[1]


def test_without_onnx_it_says_what_to_install(save, monkeypatch):
    path = save(CONVOLUTIONS)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(UsageError, match=r"pip install .*\[onnx\]"):
        read(path)


def test_bad_input_leaves_no_run(farm, save):
    for words, complaint in [
        ([farm.write("notes.txt", "This is no model.")], "not an ONNX model"),
        (["missing.onnx"], "No such file"),
        (
            [save("(float[2] x) => (float[] y) { [odd] y = acme.Odd (x) }", "odd.onnx")],
            "odd: its domain is acme",
        ),
        ([save(CONVOLUTIONS), "--dim", "N=0"], "a positive length"),
        (["net.onnx", "--cases", 5], "exclude each other"),
    ]:
        assert complaint in farm("run", "--out", "out", "--model", *words, exits=2)
    assert not (farm.folder / "out").exists()


def test_a_faulty_target_gets_the_right_layers_named(farm, save):
    model = parsed(CONVOLUTIONS)
    model.graph.node[-1].name = name = "down" + HOSTILE
    farm.switch("common")  # wrong where the stride is over 1
    words = "--no-ray", "--model", save(model), *farm.only("Switched", "Model"), "--shrink-time", "3s"
    shown = farm("run", "--out", "out", *words, exits=1)
    summary, page = farm.summary(), (farm.folder / "out/report.html").read_text()
    assert statuses(summary) == {"stem": "pass", "body1": "pass", "body2": "pass", name: "fail"}
    worst = summary["model"]["layers"][0]
    assert {device.split("/")[-1]: status for device, status in worst["devices"].items()} == {
        "Switched": "fail",
        "Model": "pass",
    }
    assert worst["findings"] == [finding["id"] for finding in summary["findings"]]
    assert "FAIL down<script>[bold]\\x1b[2J (Conv)" in shown
    assert "stem" not in shown
    assert "down&lt;script&gt;" in page
    assert "down<script>" not in page
    (farm.folder / "out/summary.json").unlink()
    assert "FAIL down" in farm("report", "out", exits=1)
    assert farm.summary()["model"] == summary["model"]


def test_drifting_layers_are_named(farm, save):
    targets = farm.only("Truncating", "Model", "Wide")
    summary = farm.run("--no-ray", "--model", save(CONVOLUTIONS), *targets, "--fail-on", "drift", exits=1)
    for layer in summary["model"]["layers"]:
        odd = {
            device.split("/")[-1]: status for device, status in layer["devices"].items() if status != "pass"
        }
        assert odd == {"Truncating": "drift"}


def test_unchecked_nodes_keep_a_model_from_looking_safe(farm, save):
    path = save(CONVOLUTIONS.replace("[down]", "[odd] z = acme.Odd (c) [relu] r = Relu (c) [down]"))
    words = "--no-ray", "--model", path, *farm.only("Model")
    shown = farm("run", "--out", "out", *words, exits=3)
    assert "NOT MAPPED odd (Odd): its domain is acme" in shown
    assert "UNSUPPORTED relu" in shown
    assert farm.summary()["model"]["unchecked"] == ["odd", "relu"]
    for file in ("report.html", "summary.md", "junit.xml"):
        assert "of the model went unchecked" in (farm.folder / "out" / file).read_text()
    model = farm.run(*words, "--op", "ConvolutionLayer", exits=3, out="chosen")["model"]
    assert (model["unchecked"], model["left_out"][0]["nodes"]) == (["odd"], ["relu"])


def test_a_run_resumes_without_its_model(farm, save):
    path = save(CONVOLUTIONS)
    words = "--no-ray", "--model", path, "--dim", "N=300", *farm.only("Interrupts")
    stopped = farm.run(*words, exits=3)
    assert statuses(stopped)["down"] == "not_run"
    path.unlink()
    assert "N=300" in farm("run", "--resume", "out", "--dim", "N=2", exits=2)
    farm("run", "--resume", "out", exits=0)
    assert set(statuses(farm.summary()).values()) == {"pass"}
