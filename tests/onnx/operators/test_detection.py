"""RoiAlign, MaxRoiPool and NonMaxSuppression."""

import numpy as np
import pytest
from harness import Failed, Refused, assert_same, check_node, check_node_gradients, node_model, run_kiln

SEEDS = range(5)


def random_regions(rng, count):
    """Some reach outside an image of 10 by 10 pixels."""
    starts = rng.uniform(-4, 11, (count, 2))
    return np.hstack([starts, starts + rng.uniform(0, 9, (count, 2))]).astype(np.float32)


@pytest.mark.parametrize("seed", SEEDS)
def test_roi_align(seed):
    rng = np.random.default_rng(seed)
    inputs = [rng.normal(size=(2, 3, 9, 11)).astype(np.float32), random_regions(rng, 6), rng.integers(2, size=6)]
    attributes = {
        "mode": str(rng.choice(["avg", "max"])),
        "output_height": int(rng.integers(1, 4)),
        "output_width": int(rng.integers(1, 4)),
        "sampling_ratio": int(rng.integers(3)),
        "spatial_scale": float(rng.choice([0.5, 1])),
        "opset": int(rng.choice([10, 16])),
    }
    check_node("RoiAlign", inputs, atol=5e-6, **attributes)


def test_roi_align_of_many_regions_and_of_empty_ones(rng):
    x = rng.normal(size=(1, 64, 10, 10)).astype(np.float32)
    regions = random_regions(rng, 20)
    regions[3, 2:] = regions[3, :2]
    for samples in (0, 2):
        attributes = {"output_height": 7, "output_width": 7, "sampling_ratio": samples}
        check_node("RoiAlign", [x, regions, np.zeros(20, np.int64)], atol=1e-5, **attributes)
    check_node("RoiAlign", [x, regions[:0], np.zeros(0, np.int64)])


@pytest.mark.parametrize("seed", SEEDS)
def test_max_roi_pool(seed):
    rng = np.random.default_rng(seed)
    regions = np.hstack([rng.integers(2, size=(5, 1)), np.round(random_regions(rng, 5))]).astype(np.float32)
    attributes = {"pooled_shape": rng.integers(1, 8, 2).tolist(), "spatial_scale": float(rng.choice([0.5, 1]))}
    check_node("MaxRoiPool", [rng.normal(size=(2, 3, 9, 11)).astype(np.float32), regions], 0, 0, **attributes)


@pytest.mark.parametrize("seed", SEEDS)
def test_non_max_suppression(seed):
    rng = np.random.default_rng(seed)
    # Whole numbers give equal scores, empty boxes and overlaps that equal the threshold.
    boxes = rng.integers(7, size=(2, 60, 4)).astype(np.float32)
    scores = rng.integers(10, size=(2, 3, 60)).astype(np.float32)
    most = np.array([rng.choice([0, 2, 10, 2**63 - 1])])
    overlap = np.array([rng.choice([0, 0.1, 1 / 3, 0.5, 0.7, 1])], np.float32)
    least_score = np.array([4], np.float32) if seed % 3 else None
    check_node("NonMaxSuppression", [boxes, scores, most, overlap, least_score], center_point_box=seed % 2)


def test_non_max_suppression_of_no_boxes():
    inputs = [np.zeros((1, 0, 4), np.float32), np.zeros((1, 2, 0), np.float32), np.array([3])]
    assert_same(run_kiln(*node_model("NonMaxSuppression", inputs)), [np.zeros((0, 3), np.int64)])


def test_gradients(rng):
    x = rng.normal(size=(2, 2, 4, 4))
    regions = np.array([[0.6, 0.7, 3.1, 2.3], [1.2, 0.83, 2.0, 3.3]])
    for mode in ("avg", "max"):
        check_node_gradients("RoiAlign", [x, regions, np.array([1, 0])], mode=mode, output_height=2)
    check_node_gradients("MaxRoiPool", [x, np.array([[1, 0, 1, 2, 3]], np.float32)], pooled_shape=[2, 2])


def test_errors():
    x, region = np.zeros((1, 1, 4, 4), np.float32), np.array([[0, 0, 2, 2]], np.float32)
    boxes, scores = region[None], np.ones((1, 1, 1), np.float32)
    for message, operator, inputs, attributes in (
        ("image 1", "RoiAlign", [x, region, np.array([1])], {}),
        ("2 batch indices", "RoiAlign", [x, region, np.array([0, 0])], {}),
        ("bins of size", "RoiAlign", [x, region * 1e30, np.array([0])], {}),
        ("rois is", "MaxRoiPool", [x, region], {"pooled_shape": [1, 1]}),
        ("pooled_shape", "MaxRoiPool", [x, np.zeros((1, 5), np.float32)], {"pooled_shape": [1, 0]}),
        ("image nan", "MaxRoiPool", [x, np.full((1, 5), np.nan, np.float32)], {"pooled_shape": [1, 1]}),
        ("boxes", "NonMaxSuppression", [region, scores], {}),
        ("iou_threshold", "NonMaxSuppression", [boxes, scores, np.array([1]), np.array([2], np.float32)], {}),
    ):
        with pytest.raises(Failed, match=message):
            run_kiln(*node_model(operator, inputs, **attributes))
    with pytest.raises(Refused, match="output size"):
        run_kiln(*node_model("RoiAlign", [x, region, np.array([0])], output_height=0))
