"""Cast, CastLike and BitCast."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from harness import Failed, Refused, assert_same, check_node, make_model, node_model, run_kiln
from onnx import TensorProto, helper

PLAIN = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
FLOAT8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz]


def number_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def cast(x, dtype, operator="Cast", opset=29, **attributes):
    return run_kiln(*node_model(operator, [x], opset=opset, to=number_of(dtype), **attributes))[0]


def assert_same_floats(actual, expected):
    """The sign of a zero counts too."""
    assert_same([actual], [expected.astype(np.float32)])
    assert (np.signbit(actual) == np.signbit(expected))[actual == 0].all()


@pytest.mark.parametrize("source", PLAIN)
def test_between_plain_types(source):
    for target in PLAIN:
        values = [0, 0.4, 1, 2.7, 100.5, 127] + ([-0.9, -1, -77.7] if "u" not in source + target else [])
        x = np.array(values).astype(source)
        assert_same([cast(x, target)], [x.astype(target)])


def test_at_the_ends_of_the_ranges():
    wide = np.array([200, -129, 2**31, 2**40 + 5, -(2**63), 2**63 - 1])
    for target in ("?", "i1", "u1", "i4", "u4", "u8", "f4", "f8"):
        assert_same([cast(wide, target)], [wide.astype(target)])
    assert_same([cast(np.float32([3e9]), "u4")], [np.uint32([3e9])])
    assert_same([cast(np.array([1e19, 2.0**63, 5]), "u8")], [np.array([10**19, 2**63, 5], np.uint64)])
    assert_same([cast(np.uint64([2**64 - 1]), "f4")], [np.float32([2**64])])
    check_node("Cast", [np.float32([np.nan, -0.0, np.inf, 1e-40])], to=TensorProto.BOOL)
    check_node("Cast", [np.float32([1e5, -1e5, np.nan, 1e-8])], to=TensorProto.FLOAT16)


@pytest.mark.parametrize("dtype", FLOAT8)
def test_every_half_rounds_to_float8(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    largest = float(ml_dtypes.finfo(dtype).max)
    with np.errstate(invalid="ignore"):
        wide = x.astype(np.float32)
        assert_same_floats(cast(x, dtype, saturate=0), wide.astype(dtype))
        assert_same_floats(cast(x, dtype), np.clip(wide, -largest, largest).astype(dtype))


@pytest.mark.parametrize("dtype", [ml_dtypes.float4_e2m1fn, ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn])
def test_the_smallest_floats_always_saturate(dtype):
    x = np.float32([*np.arange(-40, 40, 1 / 64), np.inf, -np.inf])
    for saturate in (0, 1):
        assert_same_floats(cast(x, dtype, saturate=saturate), x.astype(dtype))
    assert cast(np.float32([np.nan]), dtype).tolist() == [0]


def test_a_double_is_rounded_once():
    assert_same_floats(cast(np.array([1.0625 + 1e-12, 1.0625]), FLOAT8[0]), np.array([1.125, 1]))


def test_infinity_saturates_from_opset_24():
    x = np.float32([np.inf, 1e9])
    assert_same_floats(cast(x, ml_dtypes.float8_e4m3fnuz, opset=23), np.array([np.nan, 240]))
    assert_same_floats(cast(x, ml_dtypes.float8_e4m3fnuz, opset=24), np.array([240, 240]))


def test_powers_of_two():
    x = np.float32([1, 1.25, 1.5, 1.75, 1.5 * 2.0**-127, 0, np.inf, np.nan])
    for mode, powers in {"up": [0, 1, 1, 1, -126], "down": [0, 0, 0, 0, -127], "nearest": [0, 0, 1, 1, -126]}.items():
        for saturate, ends in ((1, [-127, 127]), (0, [np.nan, np.nan])):
            actual = cast(x, ml_dtypes.float8_e8m0fnu, round_mode=mode, saturate=saturate)
            assert_same_floats(actual, 2.0 ** np.array([*powers, *ends, np.nan]))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2])
def test_narrow_integers(dtype):
    info = ml_dtypes.iinfo(dtype)
    x = np.arange(-300, 300)
    assert cast(x, dtype).tolist() == ((x - info.min) % 2**info.bits + info.min).tolist()
    assert cast(np.float32([0.5, 0.6, info.max, info.max + 1, np.nan]), dtype).tolist() == [0, 1, info.max, 0, 0]


def test_cast_like_follows_a_narrow_type_through_the_graph():
    nodes = [
        helper.make_node("Cast", ["x"], ["narrow"], to=TensorProto.FLOAT8E5M2),
        helper.make_node("Identity", ["narrow"], ["moved"]),
        helper.make_node("CastLike", ["x", "moved"], ["rounded"]),
        helper.make_node("Cast", ["moved"], ["wide"], to=TensorProto.FLOAT),
        helper.make_node("CastLike", ["x", "wide"], ["same"]),
    ]
    x = np.float32([1.3])
    assert_same(run_kiln(make_model(nodes, {"x": x}, ["rounded", "same"]), [x]), [np.float32([1.25]), x])


def test_bit_casts(rng):
    for source, target in itertools.product(PLAIN, PLAIN[1:]):
        if np.dtype(source).itemsize == np.dtype(target).itemsize:
            x = rng.uniform(0, 100, 5).astype(source)
            assert_same([cast(x, target, "BitCast")], [x.view(target)])
    assert cast(np.array([-1, 7], ml_dtypes.int4), ml_dtypes.uint4, "BitCast").tolist() == [15, 7]


def test_what_cannot_be_cast():
    x = np.float32([1])
    with pytest.raises(Refused, match="Cast with the type string"):
        cast(x, object)
    with pytest.raises(Refused, match="BitCast with the type float8e5m2"):
        cast(np.uint8([1]), ml_dtypes.float8_e5m2, "BitCast")
    for source, target in ((x, "i8"), (x, "?"), (np.int8([1]), ml_dtypes.int4), (x.astype(FLOAT8[0]), "i4")):
        with pytest.raises(Failed, match="BitCast"):
            cast(source, target, "BitCast")
