"""Operators that read or change a shape, and that slice, pad, rearrange and create tensors."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from harness import (
    Failed,
    Refused,
    assert_same,
    check_node,
    check_node_gradients,
    node_model,
    run_kiln,
    run_reference,
)
from onnx import TensorProto, numpy_helper

LOWEST, HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16, np.float64, np.int8, np.uint64, np.bool_, np.complex64]


def ints(*values):
    return np.array(values, np.int64)


def ramp(*shape, dtype=np.float32):
    return np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def expect(operator, inputs, expected, **settings):
    assert_same(run_kiln(*node_model(operator, inputs, **settings)), [expected])


@pytest.mark.parametrize("shape", [(), (3,), (2, 0, 4), (2, 3, 1, 5)])
def test_shape_size_and_flatten(shape):
    x = ramp(*shape)
    for start, end in itertools.product([LOWEST, -2, 0, 1, 9], [-9, -1, 2, HIGHEST]):
        expect("Shape", [x], ints(*shape[start:end]), start=start, end=end)
    check_node("Size", [x])
    for axis in range(-x.ndim, x.ndim + 1):
        check_node("Flatten", [x], axis=axis)


@pytest.mark.parametrize(
    "shape, sizes, expected",
    [
        ((2, 3, 4), (0, -1), (2, 12)),
        ((2, 3, 4), (-1, 0, 2), (4, 3, 2)),
        ((1, 1), (), ()),
        ((), (1, -1), (1, 1)),
        ((0, 3, 4), (0, -1), (0, 12)),
        ((2, 0, 8), (0, 0, -1, 4), (2, 0, 2, 4)),
        ((2, 0, 8), (-1, 4), (0, 4)),
    ],
)
def test_reshape(shape, sizes, expected):
    expect("Reshape", [ramp(*shape), ints(*sizes)], ramp(*expected), opset=7)


def test_squeeze_and_unsqueeze():
    x = ramp(1, 3, 1, 0, 1)
    for axes in [(0,), (-1, 0), (2, 4, 0)]:
        for operator in ["Squeeze", "Unsqueeze"]:
            check_node(operator, [x, ints(*axes)])
            check_node(operator, [x], axes=axes, opset=11)
    check_node("Squeeze", [x])
    check_node("Squeeze", [x], opset=11)
    check_node("Unsqueeze", [ramp(), np.int64(0)])
    expect("Squeeze", [x, ints()], x)


def test_expand_and_tile():
    for shape, sizes in [
        ((), (2, 3)),
        ((3, 1), (2, 1, 4)),
        ((2, 3), (1,)),
        ((2, 1), (0,)),
        ((0, 1), (1, 70)),
        ((2,), ()),
    ]:
        check_node("Expand", [ramp(*shape), ints(*sizes)])
    for shape, counts in [((), ()), ((2, 3), (2, 0)), ((2, 1, 2, 1, 2, 1, 2, 2), (2, 1, 2, 2, 1, 2, 2, 2))]:
        check_node("Tile", [ramp(*shape), ints(*counts)])


def test_concat():
    for parts in [[ints(4)], [ints(4), ints(-1), ints(LOWEST)], [ints(1, 2), ints(), ints(3)], [ints(1)] * 9]:
        check_node("Concat", parts, axis=-1)
    check_node("Concat", [ramp(2, 0, 3), ramp(2, 4, 3), ramp(2, 1, 3)], axis=-2)


def test_split():
    check_node("Split", [ramp(2, 7), ints(3, 0, 4)], outputs=3, axis=-1)
    check_node("Split", [ramp(2, 7)], outputs=2, axis=1, split=[5, 2], opset=11)
    check_node("Split", [ramp(6, 2)], outputs=3, opset=13)
    for length, count in [(7, 3), (8, 4), (1, 1), (10, 4)]:
        check_node("Split", [ramp(length)], outputs=count, num_outputs=count)


def test_slice():
    random = np.random.default_rng(0)
    bounds = [LOWEST, -7, -5, -2, -1, 0, 1, 3, 5, 9]
    for case in range(60):
        x = ramp(*random.choice([0, 1, 4, 5, 5, 5], 3))
        axes = random.permutation(3)[: random.integers(1, 4)] - 3 * (case % 2)
        starts, ends = random.choice(bounds + [HIGHEST], len(axes)), random.choice(bounds, len(axes))
        check_node("Slice", [x, starts, ends, axes, random.choice([1, 1, 2, -1, -1, -3, 100], len(axes))])
    x = ramp(4, 5)
    check_node("Slice", [x, np.int32([1]), np.int32([2**31 - 1])])
    check_node("Slice", [x, ints(-1), ints(HIGHEST), ints(1), ints(-1)])
    check_node("Slice", [x, ints(1), ints(3)], **{"__note_of_a_tool": 1})
    check_node("Slice", [x], starts=[1, -3], ends=[HIGHEST, -1], opset=9)
    expect("Slice", [x, ints(-1), ints(LOWEST), ints(1), ints(LOWEST)], x[:, -1:])
    expect("Slice", [x, ints(1), ints(HIGHEST), ints(1), ints(HIGHEST)], x[:, 1:2])


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(mode):
    random = np.random.default_rng(1)
    for case in range(40):
        x = ramp(*random.choice([1, 3, 4], 3))
        pads = random.integers(0, 12 if case % 2 else 3, (3, 2)) * random.integers(0, 2, (3, 2))
        pads[(random.random((3, 2)) < 0.3) & (np.array(x.shape)[:, None] > 1)] = -1
        cropped = x[tuple(slice(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(x.shape, pads, strict=True))]
        expect("Pad", [x, pads.T.flatten()], np.pad(cropped, np.maximum(pads, 0), mode), mode=mode)
    check_node("Pad", [ramp(3, 5), ints(-1, 2, 3, 0), None, np.int32([-1, 0])], mode=mode)
    check_node_gradients("Pad", [ramp(2, 3, dtype=float), ints(1, 7, 0, -1), np.array(0.5)], mode=mode)


def test_pad_with_a_value():
    check_node("Pad", [ramp(2, 3)], pads=[1, 0, 0, 2], value=1.5, opset=10)
    check_node("Pad", [ramp(0, 3), ints(1, 0, 1, 2), np.float32(-np.inf)])
    expect("Pad", [ramp(3), ints(-5, 4), np.float32(7)], np.float32([7, 7]))
    expect("Pad", [ramp(3), ints(4, -5), np.float32([7])], np.float32([7, 7]))
    expect("Pad", [ints(1), ints(0, 1), np.int64(HIGHEST)], ints(1, HIGHEST))
    expect("Pad", [np.uint64([1]), ints(0, 1), np.uint64(2**64 - 1)], np.uint64([1, 2**64 - 1]))


def test_center_crop_pad():
    for sizes in itertools.product([1, 2, 5, 8], [3, 7]):
        check_node("CenterCropPad", [ramp(5, 2, 4), ints(*sizes)], axes=[0, -1], reference=run_reference)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_and_space(mode):
    check_node("DepthToSpace", [ramp(2, 18, 2, 3)], blocksize=3, mode=mode)
    check_node("SpaceToDepth", [ramp(2, 2, 6, 9)], blocksize=3, mode=mode, opset=28, reference=run_reference)


def test_trilu_and_eye_like():
    x = ramp(2, 3, 4)
    x[0, 0, 3] = x[0, 2, 0] = np.nan
    for k in [-9, -1, 0, 2, 9]:
        check_node("Trilu", [x, np.int64(k)])
        check_node("Trilu", [x, np.int64(k)], upper=0)
        expect("EyeLike", [x[0]], np.eye(3, 4, k, bool), k=k, dtype=TensorProto.BOOL)
    expect("Trilu", [x, np.int64(LOWEST)], x)
    expect("Trilu", [x, np.int64(HIGHEST)], x, upper=0)
    expect("EyeLike", [x[0]], np.zeros((3, 4), np.float32), k=LOWEST)


def test_reverse_sequence():
    check_node("ReverseSequence", [ramp(4, 3, 2), ints(4, 0, 3)])
    check_node("ReverseSequence", [ramp(2, 5), ints(1, 4)], batch_axis=0, time_axis=1)


def test_range():
    for dtype in [np.int16, np.int32, np.int64, np.float32, np.float64]:
        for bounds in [(0, 7, 2), (7, -2, -3), (3, 3, 1), (5, 1, 1), (1, 5, -1), (0, 300, 1)]:
            check_node("Range", [dtype(bound) for bound in bounds])
    for bounds in [(0, 1, 0.1), (0, 0.3, 0.1), (1, -1, -0.25)]:
        check_node("Range", [np.float32(bound) for bound in bounds])
    expect("Range", list(ints(LOWEST, HIGHEST, HIGHEST)), ints(LOWEST, -1, HIGHEST - 1))
    expect("Range", list(ints(HIGHEST, LOWEST, 1)), ints())


def test_one_hot():
    indices = ints(0, -1, 2, 3, -3, -4).reshape(2, 3)
    for axis in range(-3, 3):
        check_node("OneHot", [indices, np.int64(3), np.float32([-1, 5])], axis=axis)
    check_node("OneHot", [np.float32([1.9, 0.5, -1]), np.float32([3]), np.float32([-np.inf, 0])])
    expect("OneHot", [np.int64(1), np.int64(2), np.array([True, False])], np.array([True, False]))
    expect("OneHot", [np.uint64([2**64 - 1]), np.int64(2), ints(0, 1)], ints(0, 0)[None])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    x = ramp(2, 3, dtype=dtype)
    value = x[1, :1]
    expect("Transpose", [x], x.T)
    expect("Concat", [x, x], np.concatenate([x, x], 1), axis=1)
    expect("Tile", [x, ints(2, 1)], np.tile(x, (2, 1)))
    expect("Trilu", [x], np.triu(x))
    expect("EyeLike", [x], np.eye(2, 3).astype(dtype))
    expect("Pad", [x, ints(0, 1, 0, 0)], np.concatenate([np.zeros((2, 1), dtype), x], 1))
    expect("Pad", [x, ints(0, 1, 0, 0), value], np.concatenate([np.full((2, 1), value), x], 1))
    for shape in [(), (2, 0), (9, 9)]:
        expect("ConstantOfShape", [ints(*shape)], np.full(shape, value[0]), value=numpy_helper.from_array(value))


@pytest.mark.parametrize(
    "operator, others, settings",
    [
        ("Reshape", [ints(0, -1)], {}),
        ("Transpose", [], {"perm": [1, 3, 0, 2]}),
        ("Expand", [ints(2, 3, 1, 1, 1)], {}),
        ("Tile", [ints(2, 1, 1, 2)], {}),
        ("Concat", [ramp(1, 1, 2, 2, dtype=float)], {"axis": 1}),
        ("Split", [ints(1, 3)], {"axis": 1, "outputs": 2}),
        ("Slice", [ints(-1, 1), ints(-9, 2), ints(1, 2), ints(-2, 1)], {}),
        ("CenterCropPad", [ints(2, 2, 2, 3)], {}),
        ("DepthToSpace", [], {"blocksize": 2}),
        ("SpaceToDepth", [], {"blocksize": 2}),
        ("Trilu", [], {}),
        ("ReverseSequence", [ints(3)], {"batch_axis": 0, "time_axis": 1}),
    ],
)
def test_gradients(operator, others, settings):
    check_node_gradients(operator, [ramp(1, 4, 2, 2, dtype=float), *others], **settings)


def test_gradients_of_new_tensors():
    check_node_gradients("Range", [np.array(0.5), np.array(4.0), np.array(1.0)])
    check_node_gradients("OneHot", [ints(0, 2), np.int64(3), np.array([0.5, 2.0])])


@pytest.mark.parametrize(
    "operator, inputs, settings, cause",
    [
        ("Reshape", [ramp(6), ints(2, 0)], {}, "no axis 1"),
        ("Reshape", [ramp(6), ints(4, -1)], {}, "reshape"),
        ("Reshape", [ramp(0), ints(0, -1, -1)], {}, "-1"),
        ("Reshape", [ramp(1), ints(*[1] * 9)], {}, "at most 8"),
        ("Flatten", [ramp(6)], {"axis": 2}, "axis 2"),
        ("Squeeze", [ramp(6), ints(0)], {}, "not 1"),
        ("Unsqueeze", [ramp(6), ints(0, -3)], {}, "twice"),
        ("Transpose", [ramp(2, 3)], {"perm": [0, 0]}, "permute"),
        ("Expand", [ramp(2), ints(-1)], {}, "negative"),
        ("Expand", [ramp(2), ints(3)], {}, "cannot become 3"),
        ("Tile", [ramp(2, 3), ints(2)], {}, "each axis needs one"),
        ("Concat", [ints(1), ints(2)], {"axis": 1}, "axis 1"),
        ("Split", [ramp(5)], {"outputs": 2, "opset": 13}, "equal parts"),
        ("Split", [ramp(5), ints(5)], {"outputs": 2}, "1 sizes for 2 outputs"),
        ("Slice", [ramp(5), ints(0), ints(1), ints(0), ints(0)], {}, "step is 0"),
        ("Slice", [ramp(5), ints(0), ints(1, 2)], {}, "must agree"),
        ("Slice", [ramp(5), ints(0, 0), ints(1, 2), ints(0, -1)], {}, "twice"),
        ("Pad", [ramp(5), ints(1)], {}, "each needs two"),
        ("Pad", [ramp(5), ints(-3, -3)], {}, "cannot have pads"),
        ("Pad", [ramp(5), ints(HIGHEST, 1)], {}, "cannot have pads"),
        ("Pad", [ramp(0), ints(1, 1)], {"mode": "wrap"}, "no entries"),
        ("CenterCropPad", [ramp(5), ints(LOWEST)], {}, "no shape"),
        ("DepthToSpace", [ramp(1, 4, 1, 1)], {"blocksize": 2**40}, "1099511627776"),
        ("SpaceToDepth", [ramp(1, 1, 3, 2)], {"blocksize": 2}, "multiples of 2"),
        ("ReverseSequence", [ramp(2, 1), ints(3)], {}, "out of range"),
        ("ReverseSequence", [ramp(2, 1), ints(-1)], {}, "out of range"),
        ("ConstantOfShape", [ints(2, -1)], {}, "negative"),
        ("Range", list(ints(0, 5, 0)), {}, "step"),
        ("Range", list(np.float32([0, np.nan, 1])), {}, "finite"),
        ("OneHot", [ints(0), np.int64(2), ints(1)], {}, "must be two"),
    ],
)
def test_errors(operator, inputs, settings, cause):
    with pytest.raises(Failed, match=cause):
        run_kiln(*node_model(operator, inputs, **settings))


def test_refusals():
    with pytest.raises(Refused, match="mode cannot be"):
        run_kiln(*node_model("Pad", [ramp(2), ints(1, 1)], mode="symmetric"))
    with pytest.raises(Refused, match="blocksize of 0"):
        run_kiln(*node_model("SpaceToDepth", [ramp(1, 1, 2, 2)], blocksize=0))
