"""PyTorch itself has none of these operators, so the peers are built from its and numpy's primitives."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional

from benchmarks.operators import Contest, uniform

BINS = 7


def contests(large: bool) -> Iterator[Contest]:
    yield from _regions(*((256, 50, 128) if large else (16, 16, 4)))
    yield from _boxes(*((1000, 81, 38) if large else (16, 2, 3)))
    yield _proposals(*((44, 300) if large else (6, 10)))
    for regular in (False, True):
        yield _post_process(*((1917, 90, 100) if large else (40, 3, 5)), regular)


def _regions(channels: int, side: int, count: int) -> Iterator[Contest]:
    """Squares whose corners are whole pixels."""
    src, size = uniform(1, channels, side, side), BINS * (side // (2 * BINS))
    low = np.floor(uniform(count, 2, low=0, high=side - size - 1))
    rois = np.hstack([0 * low[:, :1], low, low + size])
    planar, pixels, corners = (
        torch.from_numpy(src),
        src.transpose(0, 2, 3, 1).copy(),
        low.astype(int).tolist(),
    )

    def sampled(fractions: torch.Tensor) -> torch.Tensor:
        offsets = torch.stack(torch.meshgrid(fractions, fractions, indexing="xy"), -1) * size
        grid = (torch.from_numpy(low)[:, None, None] + offsets) * (2 / (side - 1)) - 1
        return functional.grid_sample(planar.expand(count, -1, -1, -1), grid, align_corners=True)

    def pooled() -> torch.Tensor:
        windows = (planar[..., y : y + size, x : x + size] for x, y in corners)
        return torch.cat([functional.max_pool2d(window, size // BINS) for window in windows])

    centres = (torch.arange(2 * BINS) + 0.5) / (2 * BINS)
    aligned = {"torch": lambda: functional.avg_pool2d(sampled(centres), 2)}
    yield Contest("ROIAlignLayer", [src, rois], aligned, {"sampling_ratio": 2})
    yield Contest("ROIPoolingLayer", [src, rois.astype("u2")], {"torch": pooled})

    boxes, starts = (
        (np.hstack([low, low + size - 1])[:, [1, 0, 3, 2]] / (side - 1)),
        torch.arange(BINS) / BINS,
    )
    resized = {"torch": lambda: sampled(starts).permute(0, 2, 3, 1)}
    yield Contest("CropResize", [pixels, boxes, np.zeros(count, "i4")], resized)

    photo = uniform(1, 16 * side, 16 * side, 3, low=0, high=255).astype("u1")
    window = photo[:, side:-side, side:-side]
    out, last = np.empty(window.shape, "f4"), 15 * side - 1

    def cropped() -> np.ndarray:
        out[...] = window
        return out

    yield Contest("Crop", [photo], {"numpy": cropped}, {"start": (side, side), "end": (last, last)})


def _transformed(boxes: np.ndarray, deltas: np.ndarray, last: int) -> np.ndarray:
    """As four planes, for long inner loops."""
    low, deltas = boxes.T[:2], np.ascontiguousarray(deltas.T)
    size = boxes.T[2:] - low + 1
    centre = low + (0.5 + deltas[:2]) * size
    half = 0.5 * size * np.exp(np.minimum(deltas[2:], math.log(1000 / 16)))
    return np.clip(np.concatenate([centre - half, centre + half]), 0, last)


def _boxes(count: int, classes: int, cells: int) -> Iterator[Contest]:
    low, deltas = uniform(count, 2, low=0, high=150), uniform(count, 4 * classes)
    boxes = np.hstack([low, low + 40])
    moved = {"numpy": lambda: _transformed(boxes[:, None], deltas.reshape(count, -1, 4), 223).T.copy()}
    yield Contest("BoundingBoxTransform", [boxes, deltas], moved)

    predictions, targets = uniform(count, 12 * classes), (np.arange(count) % classes).astype("u4")
    in_top = {"numpy": lambda: (predictions > predictions[np.arange(count), targets][:, None]).sum(1) < 5}
    yield Contest("TopKV", [predictions, targets], in_top, {"k": 5})

    halves = np.array([[30 * r**0.5, 30 / r**0.5] for r in (1, 2, 1 / 2, 3, 1 / 3)], "f4") / 600
    reach, out = np.hstack([-halves, halves]).ravel(), np.empty((2, cells, cells, 20), "f4")

    def priors() -> np.ndarray:
        centres = (np.arange(cells, dtype="f4")[:, None] + 0.5) / cells
        is_y = np.arange(20, dtype="f4") % 2
        np.add((centres * is_y)[:, None], centres * (1 - is_y) + reach, out=out[0])
        out[1] = 0.1
        return out

    images = [uniform(1, 1, cells, cells), uniform(1, 3, 300, 300)]
    yield Contest("PriorBoxLayer", images, {"numpy": priors}, {"aspect_ratios": (2, 3)})


def _suppressed(boxes: np.ndarray, order: np.ndarray, threshold: float, most: int, pixel: int) -> list[int]:
    planes = boxes[:, order]
    areas, alive, kept = (planes[2:] - planes[:2] + pixel).prod(0), np.ones(len(order), bool), list[int]()
    while len(kept) < most and alive.any():
        kept.append(order[n := alive.argmax()])
        box = planes[:, n : n + 1]
        sides = np.maximum(np.minimum(planes[2:], box[2:]) - np.maximum(planes[:2], box[:2]) + pixel, 0)
        alive &= (common := sides[0] * sides[1]) <= threshold * (areas + areas[n] - common)
    return kept


def _proposals(cells: int, most: int) -> Contest:
    scores, deltas = uniform(1, 9, cells, cells, low=0), uniform(1, 36, cells, cells) / 4
    anchors, side = uniform(9, 4, low=20, high=90) * np.array([-1, -1, 1, 1], "f4"), 16 * cells

    def proposed() -> np.ndarray:
        y, x = np.indices((cells, cells, 1), "f4")[:2] * 16
        placed = (np.stack([x, y, x, y], -1) + anchors).reshape(-1, 4)
        boxes = _transformed(placed, deltas[0].transpose(1, 2, 0).reshape(-1, 4), side - 1)
        order = np.argsort(-scores[0].transpose(1, 2, 0).ravel())[:6000]
        return np.pad(boxes[:, _suppressed(boxes, order, 0.7, most, 1)].T, ((0, 0), (1, 0)))

    params = {"image_size": (side, side), "spatial_scale": 1 / 16, "post_nms_top_n": most, "min_size": 0}
    return Contest("GenerateProposalsLayer", [scores, deltas, anchors], {"numpy": proposed}, params)


def _post_process(count: int, classes: int, most: int, regular: bool) -> Contest:
    encodings, anchors = (
        uniform(count, 4),
        uniform(count, 4, low=0, seed=1) * np.array([1, 1, 0.2, 0.2], "f4"),
    )
    ranks = np.random.default_rng(0).permutation(count * (classes + 1))
    scores, threshold = (ranks / len(ranks)).astype("f4").reshape(count, -1), 0.99 if most > 5 else 0.3

    def detected() -> np.ndarray:
        size = anchors.T[2:]
        centre, half = anchors.T[:2] + encodings.T[:2] / 10 * size, np.exp(encodings.T[2:] / 5) * size / 2
        boxes, found = np.concatenate([centre - half, centre + half]), []
        for own in scores.T[1:] if regular else [scores[:, 1:].max(1)]:
            eligible = np.flatnonzero(own >= threshold)
            kept = _suppressed(boxes, eligible[np.argsort(-own[eligible])], 0.5, most, 0)
            found += zip(-own[kept], kept, strict=True)
        return boxes.T[[box for _, box in sorted(found)[:most]]]

    params = {"max_detections": most, "score_threshold": threshold, "use_regular_nms": regular}
    tensors, variant = [encodings, scores, anchors], "regular" if regular else "fast"
    return Contest("DetectionPostProcessLayer", tensors, {"numpy": detected}, params, variant)
