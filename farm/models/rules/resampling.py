"""Resizing, and regions of interest."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from farm.models.node import Node, Rule, Unmappable, Value, need

MAX_SIDE = 2**20
ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
# The parameters of Scale, and what ONNX calls the positions and the rounding that they give.
SAMPLINGS: list[tuple[dict[str, Any], str, str]] = [
    ({"sampling": "center"}, "half_pixel", "round_prefer_ceil"),
    ({"sampling": "top_left"}, "asymmetric", "floor"),
    ({"sampling": "top_left", "align_corners": True}, "align_corners", "round_prefer_ceil"),
]


def _positions(mode: str, rounding: str | None, old: int, new: int, scale: float) -> np.ndarray:
    """Where each output lies in the input."""
    steps = np.arange(new)
    centred = (steps + 0.5) / scale - 0.5
    known = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + (old - new / scale) / 2,
        "pytorch_half_pixel": centred * (new > 1),
        "asymmetric": steps / scale,
        "align_corners": steps * (old - 1) / (old * scale - 1 or 1),
    }
    need(mode in known, f"Scale has no {mode}")
    return np.clip(ROUNDINGS[rounding](known[mode].round(9)) if rounding else known[mode], 0, old - 1)


def _resize(node: Node) -> Value:
    """By whichever sampling of Scale reads the same positions."""
    src, dst, is_nearest = node[0], node.output, node.get("mode") == "nearest"
    need(is_nearest or "linear" in node.get("mode"), f"Scale is not {node.get('mode')}")
    need(not node.get("antialias"), "Scale does not antialias")
    need(src.rank == 4 and src.shape[:2] == dst.shape[:2], "it resizes other axes than height and width")
    need(max(dst.shape) <= MAX_SIDE, "its output is too large")
    olds, news = np.array(src.shape), np.array(dst.shape)
    scales, axes = news / olds, node.get("axes", [0, 1, 2, 3])
    if given := node.get("scales", at=2 if node.opset > 10 else 1):
        scales[axes] = given
    elif (policy := node.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
        scales[axes] = (min if policy == "not_larger" else max)(node.get("sizes", at=3) / olds[axes])
    mode, rounding = (
        node.get("coordinate_transformation_mode", "asymmetric"),
        node.get("nearest_mode", "floor"),
    )
    for params, our_mode, our_rounding in SAMPLINGS:
        if all(
            np.allclose(
                _positions(mode, rounding if is_nearest else None, old, new, scale),
                _positions(our_mode, our_rounding if is_nearest else None, old, new, new / old),
                rtol=2**-22,
            )
            for old, new, scale in zip(olds[2:], news[2:], scales[2:], strict=True)
        ):
            method = {"size": dst.shape[2:], "interpolation": "nearest" if is_nearest else "bilinear"}
            return node.run("Scale", params | method, src=node.image(src))
    raise Unmappable("Scale samples at other positions")


def _roi_align(node: Node) -> Value:
    need(node.get("mode") == "avg", "ROIAlignLayer takes no maximum")
    params = {name: node.get(name) for name in ("spatial_scale", "sampling_ratio")} | {
        "output_size": [node.get("output_height"), node.get("output_width")],
        "aligned": node.get("coordinate_transformation_mode") == "half_pixel",
    }
    rois = replace(Value.joined([node[2].reshaped(-1, 1), node[1]], 1), dtype=node[1].dtype)
    return node.run("ROIAlignLayer", params, src=node.image(node[0]), rois=rois)


RULES: dict[str, Rule] = {"Resize": _resize, "RoiAlign": _roi_align, "Upsample": _resize}
