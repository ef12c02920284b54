"""Resize, Upsample, GridSample and AffineGrid."""

import numpy as np
import pytest
from harness import Failed, Refused, assert_same, check_node, check_node_gradients, node_model, run_kiln, run_reference

SEEDS = range(40)
COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def floats(*values):
    return np.array(values, np.float32)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


@pytest.mark.parametrize("seed", SEEDS)
def test_resize_with_random_settings(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rng.integers(1, 8, pick(rng, [1, 2, 3, 4, 4, 4, 5, 6]))).astype(np.float32)
    axes = rng.permutation(x.ndim)[: rng.integers(1, 5)].tolist()
    if x.ndim > 2 and rng.random() < 0.5:
        axes = list(range(2 - x.ndim, 0))
    mode = pick(rng, ["nearest", "linear", "cubic"])
    coordinates = pick(rng, ["half_pixel", "half_pixel", "tf_crop_and_resize", *COORDINATES])
    attributes = {"mode": mode, "axes": axes, "coordinate_transformation_mode": coordinates}
    roi = scales = sizes = None
    if mode == "nearest":
        attributes["nearest_mode"] = pick(rng, ROUNDINGS)
    else:
        attributes |= {name: int(rng.integers(2)) for name in ("antialias", "exclude_outside")}
        attributes["cubic_coeff_a"] = pick(rng, [-0.5, -0.75])
    if coordinates == "tf_crop_and_resize":
        roi = rng.uniform(-0.2, 1.2, 2 * len(axes))
        attributes["extrapolation_value"] = 7.0
    # The reference rounds its positions, and so takes the wrong one of two equally near pixels, unless they are exact.
    if mode == "nearest" or rng.random() < 0.5:
        scales = rng.choice(
            floats(0.5, 1, 1, 2, 4) if mode == "nearest" else floats(0.375, 0.5, 1, 1.125, 2, 2.5), len(axes)
        )
    else:
        sizes = rng.integers(1, 10, len(axes))
        attributes["keep_aspect_ratio_policy"] = pick(
            rng, ["stretch", "stretch", "not_larger", "not_smaller"][: 7 - len(axes)]
        )
    # It also finds cubic weights in f32, by polynomials whose terms cancel.
    tolerance = 1e-5 if mode == "cubic" else 1e-6
    check_node("Resize", [x, roi, scales, sizes], atol=tolerance, reference=run_reference, **attributes)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["half_pixel_symmetric", *COORDINATES])
def test_resize_of_images(rng, mode, coordinates):
    x = rng.normal(size=(2, 3, 7, 9)).astype(np.float32)
    for factors in ((1, 3), (1.7, 0.5)):
        attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
        check_node("Resize", [x, None, floats(1, 1, *factors)], atol=1e-5, stored=(2,), **attributes)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners", "tf_half_pixel_for_nn"])
def test_nearest_factors_round_as_in_onnx_runtime(rounding, coordinates):
    x = np.arange(200, dtype=np.int32).reshape(1, 1, 10, 20)
    for scales in (floats(1, 1, 0.7, 0.6), floats(1, 1, 1.1, 2)):
        attributes = {"nearest_mode": rounding, "coordinate_transformation_mode": coordinates}
        check_node("Resize", [x, floats(), scales], opset=11, stored=(1, 2), **attributes)


@pytest.mark.parametrize(("old", "new"), [(26, 64), (14, 46), (49, 7), (6, 4)])
def test_nearest_sizes_give_exact_positions(old, new):
    inputs = [np.arange(old), None, None, np.array([new])]
    pixels = np.arange(new)
    for attributes, expected in (
        ({"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}, pixels * old // new),
        ({"nearest_mode": "round_prefer_ceil"}, (2 * pixels + 1) * old // (2 * new)),
        ({}, ((2 * pixels + 1) * old - 1) // (2 * new)),
    ):
        assert_same(run_kiln(*node_model("Resize", inputs, **attributes)), [expected])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_opsets_before_11(rng, mode):
    x = rng.normal(size=(1, 2, 5, 4)).astype(np.float32)
    check_node("Upsample", [x], opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
    check_node("Upsample", [x, floats(1, 1, 3, 2)], opset=9, mode=mode)
    check_node("Resize", [x, floats(1, 1, 0.6, 2.5)], opset=10, mode=mode)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.float16])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric"])
def test_resize_rounds_and_saturates_once(rng, dtype, coordinates):
    x = rng.choice([0, 0, 51, 127, 255], (1, 2, 4, 5)).astype(dtype)
    attributes = {"mode": "cubic", "coordinate_transformation_mode": coordinates}
    check_node("Resize", [x, None, floats(1, 1, 2, 2)], 1e-3, 0, run_reference, **attributes)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric"])
def test_linear_resize_truncates_integers(rng, dtype, coordinates):
    attributes = {"mode": "linear", "coordinate_transformation_mode": coordinates}
    x = rng.integers(-128, 128, (1, 2, 4, 5)).astype(dtype)
    check_node("Resize", [x, None, floats(1, 1, 2, 4)], **attributes)
    (flat,) = run_kiln(*node_model("Resize", [np.full_like(x, 127), None, floats(1, 1, 1.5, 3.4)], **attributes))
    assert (flat == 127).all()


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_resize_by_whole_factors(rng, coordinates, rounding):
    x = rng.normal(size=(1, 2, 3, 4)).astype(np.float32)
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    check_node("Resize", [x, None, floats(1, 1, 4, 2)], reference=run_reference, **attributes)


@pytest.mark.parametrize("dtype", [np.bool_, np.uint64, np.complex64])
def test_nearest_modes_copy_any_dtype(dtype):
    x = np.array([[[0, 2**62 + 1]]]).astype(dtype)
    assert_same(run_kiln(*node_model("Resize", [x, None, floats(1, 1, 2)])), [x.repeat(2, 2)])
    grid = floats(0.4, -0.6, 3).reshape(1, 3, 1)
    assert_same(run_kiln(*node_model("GridSample", [x, grid], mode="nearest")), [x[..., [1, 0, 0]]])


def test_resize_of_nothing_and_of_infinities():
    empty = run_kiln(*node_model("Resize", [np.zeros((0, 2, 3), np.int8), None, floats(1, 1, 2)]))
    assert_same(empty, [np.zeros((0, 2, 6), np.int8)])
    attributes = {"mode": "linear", "coordinate_transformation_mode": "asymmetric"}
    result = run_kiln(*node_model("Resize", [floats(1, np.inf), None, floats(2)], **attributes))
    assert_same(result, [floats(1, np.inf, np.inf, np.inf)])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(rng, mode, padding, align_corners):
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    x = rng.normal(size=(2, 2, 3, 4)).astype(np.float32)
    grid = rng.uniform(-2.5, 2.5, (2, 3, 5, 2)).astype(np.float32)
    check_node("GridSample", [x, grid], atol=1e-5, **attributes)
    # An axis of one pixel changes nothing, if it is read at its centre.
    volume = [x[:, :, None], np.pad(grid, [(0, 0)] * 3 + [(0, 1)])[:, None]]
    (flat,) = run_kiln(*node_model("GridSample", [x, grid], **attributes))
    assert_same(run_kiln(*node_model("GridSample", volume, **attributes)), [flat[:, :, None]], atol=1e-5)
    # There the reference moves the position to the border, while PyTorch and ONNX Runtime move each tap.
    if (mode, padding) == ("cubic", "border"):
        return
    for sizes in ((5,), (3, 2, 4)):
        x = rng.normal(size=(2, 1, *sizes)).astype(np.float32)
        grid = rng.uniform(-1.7, 1.7, (2, *[1] * (len(sizes) - 1), 4, len(sizes))).astype(np.float32)
        check_node("GridSample", [x, grid], atol=1e-5, reference=run_reference, **attributes)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample_between_two_pixels_takes_the_even_one(rng, padding, align_corners):
    attributes = {"mode": "nearest", "padding_mode": padding, "align_corners": align_corners}
    for axes in (2, 3):
        x = rng.normal(size=(1, 1, *[4 + align_corners] * axes)).astype(np.float32)
        grid = (rng.integers(-10, 11, (1, *[4] * axes, axes)) / 4).astype(np.float32)
        check_node("GridSample", [x, grid], **attributes)


@pytest.mark.parametrize("size", [(2, 1, 3, 4), (1, 3, 2, 5, 3)])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid(rng, size, align_corners):
    theta = rng.normal(size=(size[0], len(size) - 2, len(size) - 1)).astype(np.float32)
    check_node("AffineGrid", [theta, np.array(size)], align_corners=align_corners)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_gradients(rng, mode):
    for coordinates in ("half_pixel", "asymmetric"):
        inputs = [rng.normal(size=(1, 3, 4)), None, floats(1, 2, 0.75)]
        check_node_gradients("Resize", inputs, mode=mode, coordinate_transformation_mode=coordinates)
    check_node_gradients(
        "GridSample", [rng.normal(size=(1, 1, 2, 2, 3)), rng.uniform(-1, 1, (1, 1, 1, 2, 3))], mode=mode
    )
    check_node_gradients("AffineGrid", [rng.normal(size=(1, 2, 3)), np.array([1, 1, 2, 3])])


@pytest.mark.parametrize(
    ("error", "message", "operator", "others", "attributes"),
    [
        (Failed, "either", "Resize", [], {}),
        (Failed, "either", "Resize", [None, floats(1, 1, 1), np.array([1, 1, 1])], {}),
        (Failed, "needs 3", "Resize", [None, floats(1, 2)], {}),
        (Failed, "not positive", "Resize", [None, floats(1, np.nan, 1)], {}),
        (Failed, "would have the size", "Resize", [None, floats(1, 1e30, 1)], {}),
        (Failed, "resized to -1", "Resize", [None, None, np.array([1, 2, -1])], {}),
        (Failed, "twice", "Resize", [None, floats(2, 2)], {"axes": [2, -1]}),
        (
            Failed,
            "roi",
            "Resize",
            [floats(0, 1), floats(1, 2, 2)],
            {"coordinate_transformation_mode": "tf_crop_and_resize"},
        ),
        (Refused, "area", "Resize", [None, floats(1, 1, 1)], {"mode": "area"}),
        (Failed, "the grid is", "GridSample", [np.zeros((1, 2, 2), np.float32)], {}),
        (Refused, "wrap", "GridSample", [np.zeros((1, 2, 1), np.float32)], {"padding_mode": "wrap"}),
        (Failed, "theta is", "AffineGrid", [np.array([2, 1, 2, 2])], {}),
        (Failed, "negative", "AffineGrid", [np.array([1, 1, -2, 2])], {}),
    ],
)
def test_errors(error, message, operator, others, attributes):
    with pytest.raises(error, match=message):
        run_kiln(*node_model(operator, [np.zeros((1, 2, 3), np.float32), *others], **attributes))
