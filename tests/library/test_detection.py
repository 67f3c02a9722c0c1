import numpy as np
import pytest

import acl_ops
from acl_ops import TensorInfo

PREFIXES = {"cpu": "NE", "cl": "CL", "gles": "GC"}
RAMP = np.arange(16, dtype="f4").reshape(1, 1, 4, 4)
WILD = np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -1, 0, 2], "f4")


def run(device, op, *tensors, **params):
    function = getattr(getattr(acl_ops, device.backend), PREFIXES[device.backend] + op)(device=device)
    outputs = function.configure(*tensors, **params)
    function.run()
    return [output.read() for output in outputs] if isinstance(outputs, tuple) else outputs.read()


def floats(*rows):
    return np.array(rows, "f4")


def test_roi_align_of_a_ramp_is_its_value_at_the_centre_of_each_bin(cpu):
    rois = floats([0, 0, 2, 6, 6])
    dst = run(cpu, "ROIAlignLayer", RAMP, rois, output_size=(2, 2), spatial_scale=0.5)
    assert dst.ravel().tolist() == [6.75, 8.25, 10.75, 12.25]
    dst = run(cpu, "ROIAlignLayer", RAMP, floats([0, 1, 1, 3, 3]), output_size=(1, 1), aligned=True)
    assert dst.item() == 7.5


def test_roi_pooling_gives_0_outside_the_image(cpu):
    dst = run(cpu, "ROIPoolingLayer", RAMP + 1, np.array([[0, 2, 0, 6, 4]], "u2"), output_size=(2, 2))
    assert dst.ravel().tolist() == [8, 0, 16, 0]


def test_crop_mirrors_and_reads_u32_as_unsigned(cpu):
    src = np.array([1, 2, 2**32 - 256, 4], "u4").reshape(1, 1, 4, 1)
    assert run(cpu, "Crop", src, start=(0, 2), end=(0, 0)).ravel().tolist() == [2**32 - 256, 2, 1]


def test_crop_resize_blends_with_the_extrapolation_value_past_the_crop(cpu):
    tensors = RAMP.reshape(1, 4, 4, 1), floats([1, 0, 1, 1 / 3]), np.zeros(1, "i4")
    dst = run(cpu, "CropResize", *tensors, output_size=(1, 4), extrapolation_value=1)
    assert dst.ravel().tolist() == [12, 12.5, 13, 7]


def test_bounding_box_transform_moves_stretches_and_clips(cpu):
    deltas = floats([0.5, 0, 0, np.log(2), -9, 0, 0, 0])
    dst = run(cpu, "BoundingBoxTransform", floats([10, 10, 19, 19]), deltas, image_size=(22, 40))
    np.testing.assert_allclose(dst.ravel(), [15, 5, 25, 21, 0, 10, 0, 20], rtol=1e-6)


def test_prior_boxes(cpu):
    src, image = np.zeros((1, 1, 1, 1), "f4"), np.zeros((1, 1, 8, 16), "f4")
    params = {"min_sizes": (2,), "max_sizes": (8,), "aspect_ratios": (4,), "flip": False}
    boxes, variances = run(cpu, "PriorBoxLayer", src, image, variances=(1, 2, 3, 4), **params)
    assert (boxes.reshape(3, 2, 2) * (16, 8)).ravel().tolist() == [7, 3, 9, 5, 6, 2, 10, 6, 6, 3.5, 10, 4.5]
    assert variances.tolist() == [1, 2, 3, 4] * 3


def test_top_k_lets_ties_in_and_keeps_nan_and_absent_classes_out(cpu):
    predictions = floats([1, 3, 3], [1, 3, 2], [1, np.nan, 2], [1, 2, 3])
    assert run(cpu, "TopKV", predictions, np.array([2, 2, 1, 2**31], "u4"), k=1).tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize(("pre_nms_top_n", "kept"), [(4, [1, 3]), (3, [1])])
def test_proposals_are_the_best_that_do_not_overlap(cpu, pre_nms_top_n, kept):
    scores, deltas = floats(0.5, 0.875, 0.75, 0.25).reshape(1, 1, 1, 4), np.zeros((1, 4, 1, 4), "f4")
    params = {"spatial_scale": 0.25, "nms_threshold": 0.4, "min_size": 1, "pre_nms_top_n": pre_nms_top_n}
    dst, dst_scores, count = run(
        cpu, "GenerateProposalsLayer", scores, deltas, floats([0, 0, 9, 9]), **params
    )
    rest = pre_nms_top_n - len(kept)
    assert dst.tolist() == [[0, 4 * x, 0, 4 * x + 10, 10] for x in kept] + [[0] * 5] * rest
    assert (dst_scores.tolist(), count.item()) == ([*scores.ravel()[kept], *[0] * rest], len(kept))


@pytest.mark.parametrize(
    ("regular", "classes", "lefts"), [(False, [0, 1], [0, 9]), (True, [0, 1, 1], [0, 1, 9])]
)
def test_only_regular_suppression_keeps_classes_apart(cpu, regular, classes, lefts):
    anchors, scores = (
        floats([2, 2, 4, 4], [2, 3, 4, 4], [2, 11, 4, 4]),
        floats([9, 4, 0], [9, 0, 3], [9, 0, 2]),
    )
    params = {"max_detections": 4, "score_threshold": 1, "use_regular_nms": regular}
    dst, dst_classes, _, count = run(cpu, "DetectionPostProcessLayer", 0 * anchors, scores, anchors, **params)
    assert (dst_classes[: len(classes)].tolist(), count.item()) == (classes, len(classes))
    assert dst.tolist() == [[0, x, 4, x + 4] for x in lefts] + [[0] * 4] * (4 - len(lefts))


def test_no_coordinate_leads_outside_the_image(device):
    """On the CPU the image lies amid NaN, and an index near 2^31 would be a segmentation fault."""
    guarded = np.full((3, 9, 9, 9), np.nan, "f4")
    (src := guarded[1:2, 2:7, 2:7, 2:7])[...] = 1
    rois = np.random.default_rng(1).choice(WILD, (2000, 5))
    rois[::2, 0] = 0
    indices = np.resize(np.array([0, 0, -1, 1, 2**31 - 1, -(2**31)], "i4"), len(rois))
    for dst in (
        run(device, "ROIAlignLayer", src, rois, output_size=(2, 3)),
        run(device, "ROIPoolingLayer", src, (rois.view("u4") >> 16).astype("u2"), spatial_scale=1e30),
        run(device, "CropResize", src, rois[:, 1:], indices, output_size=(2, 3)),
    ):
        assert dst.min() == 0
        assert dst.max() == pytest.approx(1)


@pytest.mark.parametrize("regular", [False, True])
def test_suppression_of_wild_boxes_never_picks_nan(device, regular):
    encodings, scores, anchors = np.random.default_rng(2).choice(WILD, (3, 30, 4))
    params = {"max_detections": 90, "score_threshold": -5, "use_regular_nms": regular}
    _, classes, dst_scores, count = run(
        device, "DetectionPostProcessLayer", encodings, scores, anchors, **params
    )
    picked = dst_scores[: int(count.item())]
    assert picked[0] == np.inf
    assert (picked[:-1] >= picked[1:]).all()
    assert set(classes) == {0, 1, 2}
    assert not dst_scores[len(picked) :].any()


def test_too_many_picks_are_declined(cpu):
    infos = [TensorInfo((9, 4))] * 3
    status = acl_ops.cpu.NEDetectionPostProcessLayer.validate(*infos, max_detections=10**6)
    assert "launches" in status.reason
