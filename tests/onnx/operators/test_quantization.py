"""The operators that quantize, dequantize and pack.

ONNX Runtime's products of u8 and i8 saturate on some processors, so integer sums are compared with NumPy's.
"""

import itertools

import ml_dtypes
import numpy as np
import pytest
from harness import (
    Failed,
    Refused,
    assert_same,
    check_model,
    check_node,
    make_model,
    node_model,
    run_kiln,
    run_onnxruntime,
    run_reference,
)
from onnx import helper

random = np.random.default_rng(0)
BYTES = [np.uint8, np.int8]
NARROW = [ml_dtypes.uint4, ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.int2]


def normal(*shape, dtype=np.float32):
    return np.asarray(random.standard_normal(shape), dtype)


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(random.integers(int(limits.min), int(limits.max) + 1, shape)).astype(dtype)


def scales(*shape, size=0.02, dtype=np.float32):
    return np.asarray(random.uniform(size / 2, size, shape), dtype)


def awkward_scales(*shape):
    """A file's scales may be negative or zero, which those of a quantized tensor may not."""
    return np.asarray(scales(*shape) * random.choice([1, 1, -1, -1, 0], shape), np.float32)


def gives(*expected):
    return lambda model, inputs: list(expected)


def check_stored_or_not(operator, inputs, stored, **settings):
    for positions in ((), [i for i in stored if i < len(inputs)]):
        check_node(operator, inputs, stored=positions, **settings)


GROUPINGS = [
    ((), {}),
    ((1,), {"axis": 2}),
    ((7,), {}),
    ((3,), {"axis": -3}),
    ((3, 3, 5), {"block_size": 3}),
    ((3, 7, 2), {"axis": -1, "block_size": 4}),
    ((1, 7, 5), {"axis": 0, "block_size": 1000}),
]


@pytest.mark.parametrize("dtype", [*BYTES, np.uint16, np.int16, *NARROW])
def test_quantize_and_dequantize(dtype):
    for shape, attributes in GROUPINGS:
        settings = {"opset": 25, "reference": run_reference, "rtol": 0, "atol": 0, "stored": [2]} | attributes
        scale, zero_point = scales(*shape, size=4 / int(ml_dtypes.iinfo(dtype).max)), codes(dtype, *shape)
        check_node("QuantizeLinear", [normal(3, 7, 5), scale, zero_point], **settings)
        check_node("DequantizeLinear", [codes(dtype, 3, 7, 5), scale, zero_point], **settings)


def test_halves_round_to_even_before_the_zero_point_is_added():
    x = np.float32([-np.inf, -1e30, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 1e30, np.inf])
    expected = np.uint8([0, 0, 1, 1, 3, 3, 5, 5, 255, 255])
    check_node("QuantizeLinear", [x, np.float32(1), np.uint8(3)], reference=gives(expected))


@pytest.mark.parametrize("dtype", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_float8(dtype):
    zero_point = np.zeros((), getattr(ml_dtypes, f"float8_{dtype}"))
    x = normal(200) * np.float32(10) ** random.integers(-4, 6, 200).astype(np.float32)
    for saturate in (0, 1):
        inputs = [x, np.float32(0.3), zero_point]
        check_node("QuantizeLinear", inputs, 0, 0, run_reference, stored=[2], saturate=saturate)


def test_other_types_and_empty_tensors():
    x, scale = normal(50, dtype=np.float16), scales(dtype=np.float16)
    check_node("QuantizeLinear", [x, scale, np.int8(3)], opset=21)
    check_node("QuantizeLinear", [x, scale, np.int8(3)], opset=23, reference=run_reference)
    check_node("DequantizeLinear", [codes(np.int8, 50), scale], 0, 0)
    check_node("DequantizeLinear", [codes(np.int32, 50), scales(50)], axis=0, opset=13)
    check_node("QuantizeLinear", [normal(0, 3), scales(3)])
    check_node("com.microsoft.QuantizeLinear", [normal(9), scales(size=1e-4), np.int16(-7)])
    check_node("com.microsoft.DequantizeLinear", [codes(np.uint16, 2, 3), scales(3), codes(np.uint16, 3)], axis=1)


def test_dynamic_quantize():
    for x in (normal(40, 33), abs(normal(9)), -abs(normal(9)), np.zeros(4, np.float32), normal(), normal(0, 2)):
        check_node("DynamicQuantizeLinear", [x], 0, 0, outputs=3)


def centered(x, zero_point):
    return x.astype(np.int32) - (0 if zero_point is None else zero_point.astype(np.int32))


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, BYTES)))
def test_matmul_integer(left, right):
    for a_shape, b_shape, a_zeros, b_zeros in [
        ((5, 7), (7, 3), None, None),
        ((2, 5, 70), (70, 67), (), (67,)),
        ((9, 300), (300, 4), (9,), ()),
        ((2, 3, 260), (2, 260, 4), (2, 3, 1), (2, 1, 4)),
        ((1, 3, 40), (2, 40, 4), (1,), (4,)),
        ((300,), (300, 2), (), (2,)),
        ((2, 300), (300,), (), ()),
        ((0, 40), (40, 2), (), ()),
    ]:
        a, b = codes(left, *a_shape), codes(right, *b_shape)
        a_zero = None if a_zeros is None else codes(left, *a_zeros)
        b_zero = None if b_zeros is None else codes(right, *b_zeros)
        expected = centered(a, a_zero[:, None] if a_zeros == (9,) else a_zero) @ centered(b, b_zero)
        check_stored_or_not("MatMulInteger", [a, b, a_zero, b_zero], [1, 3], reference=gives(expected))


def test_sums_beyond_the_integers_of_f32_are_exact():
    a, b = codes(np.uint8, 3, 5001) | 224, codes(np.uint8, 5001, 5) | 224
    expected = centered(a, None) @ centered(b, None)
    check_stored_or_not("MatMulInteger", [a, b], [1], reference=gives(expected))
    x, w = codes(np.uint8, 1, 256, 8, 8) | 224, codes(np.uint8, 32, 256, 3, 3) | 224
    check_stored_or_not("ConvInteger", [x, w], [1])
    check_stored_or_not("ConvInteger", [x, w[:, :128].copy()], [1], group=2)


def test_qlinear_matmul_and_qgemm():
    a, b = codes(np.uint8, 2, 9, 300), codes(np.uint8, 300, 20)
    for columns in ((), (20,)):
        left, right = [scales(), np.uint8(120)], [scales(*columns), codes(np.uint8, *columns) // 16 + np.uint8(120)]
        result = [scales(size=1), np.uint8(131)]
        check_stored_or_not("QLinearMatMul", [a, *left, b, *right, *result], range(1, 8))
        for trans_a, trans_b, last in itertools.product((0, 1), (0, 1), (result, [])):
            x, w = a[0].T.copy() if trans_a else a[0], b.T.copy() if trans_b else b
            inputs = [x, *left, w, *right, codes(np.int16, 20).astype(np.int32), *last]
            check_stored_or_not("com.microsoft.QGemm", inputs, range(1, 9), transA=trans_a, transB=trans_b, alpha=0.7)


def test_products_that_give_floats():
    for shape, columns, bias in itertools.product([(2, 9, 70), (70,)], [(), (20,)], [None, normal(20)]):
        b, scale, zero_point = codes(np.uint8, 70, 20), awkward_scales(*columns), codes(np.uint8, *columns)
        inputs = [codes(np.uint8, *shape), b, scales(), scale, np.uint8(99), zero_point, bias]
        check_stored_or_not("com.microsoft.MatMulIntegerToFloat", inputs, [1, 3, 5, 6])
        inputs = [normal(*shape), b, scale, zero_point, bias]
        check_stored_or_not("com.microsoft.DynamicQuantizeMatMul", inputs, range(1, 5))


CONVOLUTIONS = [
    ((2, 5, 9, 8), (6, 5, 3, 3), {"pads": [1, 0, 2, 1]}),
    ((1, 40, 7, 7), (70, 40, 1, 1), {"strides": [2, 1]}),
    ((1, 3, 11, 12), (4, 3, 3, 2), {"dilations": [2, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
    ((1, 8, 8, 8), (4, 8, 4, 4), {"auto_pad": "SAME_LOWER", "strides": [3, 3]}),
    ((2, 6, 9, 9), (12, 1, 3, 3), {"group": 6, "pads": [1, 1, 1, 1]}),
    ((1, 6, 9, 9), (4, 3, 3, 3), {"group": 2, "pads": [1, 1, 0, 0]}),
    ((2, 16, 21), (5, 16, 3), {"pads": [2, 2], "dilations": [2]}),
    ((1, 4, 5, 6, 7), (3, 4, 2, 3, 2), {"pads": [1, 0, 1, 0, 1, 1], "dilations": [1, 2, 2]}),
]


@pytest.mark.parametrize(("x_shape", "w_shape", "attributes"), CONVOLUTIONS)
def test_convolutions(x_shape, w_shape, attributes):
    x, w, outputs = codes(np.uint8, *x_shape), codes(np.uint8, *w_shape), w_shape[0]
    check_stored_or_not("ConvInteger", [x, w, np.uint8(77), np.uint8(140)], [1, 3], **attributes)
    inputs = [x, scales(), np.uint8(120), w, scales(outputs), np.uint8(125), scales(size=0.5), np.uint8(130)]
    check_stored_or_not("QLinearConv", [*inputs, codes(np.int16, outputs).astype(np.int32)], range(1, 9), **attributes)

    nodes = [
        helper.make_node("DequantizeLinear", ["x", "x_scale", "x_zero"], ["images"]),
        helper.make_node("DequantizeLinear", ["w", "w_scale", "w_zero"], ["weight"], axis=0),
        helper.make_node("Conv", ["images", "weight", "bias"], ["y"], **attributes),
    ]
    weights = {"x_scale": scales(), "x_zero": np.uint8(120), "w": w.view(np.int8), "bias": normal(outputs)}
    weights |= {"w_scale": awkward_scales(outputs), "w_zero": codes(np.int8, outputs)}
    check_model(make_model(nodes, {"x": x}, ["y"], weights), [x], atol=1e-4)


def check_nearly_all_codes(operator, inputs, **attributes):
    """ONNX Runtime rearranges the arithmetic, which moves a value that is nearly halfway to the next code."""
    model, given = node_model(f"com.microsoft.{operator}", inputs)
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    (actual,), (expected,) = run_kiln(model, given), run_onnxruntime(model, given)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    difference = abs(actual.astype(int) - expected)
    assert difference.max() <= 1 and difference.mean() < 0.01


@pytest.mark.parametrize("dtype", BYTES)
def test_operators_between_codes(dtype):
    def operand(*shape):
        return [codes(dtype, *shape), scales(), codes(dtype)]

    result = [scales(size=0.04), dtype(20)]
    check_nearly_all_codes("QLinearAdd", operand(9, 50) + operand(50) + result)
    check_nearly_all_codes("QLinearMul", operand(9, 1) + operand(9, 50) + result)
    check_nearly_all_codes("QLinearSigmoid", operand(500) + result)
    check_nearly_all_codes("QLinearLeakyRelu", operand(500) + result, alpha=0.2)
    check_nearly_all_codes("QLinearWhere", [normal(9, 1) > 0, *operand(9, 50), *operand(50), *result])
    check_nearly_all_codes("QLinearConcat", result + operand(9, 20) + operand(9, 1) + operand(9, 30), axis=-1)
    for opset in (12, 13):
        inputs = [*operand(20, 4, 3), np.float32(1 / 256), dtype(np.iinfo(dtype).min)]
        check_nearly_all_codes("QLinearSoftmax", inputs, axis=1, opset=opset)
    for last in (0, 1):
        check_nearly_all_codes("QLinearGlobalAveragePool", operand(9, 12, 7, 13) + result, channels_last=last)
        windows = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1], "count_include_pad": last}
        check_nearly_all_codes("QLinearAveragePool", operand(2, 9, 8, 7) + result, channels_last=last, **windows)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_nbits(bits):
    def unpack(x):
        return ((x[..., None] >> np.arange(0, 8, bits)) & (2**bits - 1)).reshape(len(x), -1)

    for (depth, block), rows, zeros in itertools.product(
        [(96, 32), (75, 16), (20, 64)], [(1,), (2, 9)], ["none", "packed", "floats"]
    ):
        blocks = -(-depth // block)
        b, scale = codes(np.uint8, 21, blocks, block * bits // 8), awkward_scales(21, blocks)
        zero_point, levels = None, np.full((21, blocks), 2 ** (bits - 1))
        if zeros == "packed":
            zero_point = codes(np.uint8, 21, -(-blocks * bits // 8))
            levels = unpack(zero_point)[:, :blocks]
        if zeros == "floats":
            zero_point = levels = scales(21, blocks, size=2**bits)
        weight = ((unpack(b) - levels.repeat(block, 1)) * scale.repeat(block, 1))[:, :depth]
        x, bias = normal(*rows, depth), normal(21)
        inputs = [x, b, scale.ravel(), zero_point, None, bias]
        settings = {"K": depth, "N": 21, "bits": bits, "block_size": block}
        exact = gives((x @ weight.T + bias).astype(np.float32))
        largest = (abs(x) @ abs(weight).T).max()
        check_stored_or_not(
            "com.microsoft.MatMulNBits", inputs, [1, 2, 3], atol=2e-6 * largest, reference=exact, **settings
        )
        if zeros == "packed":
            check_node("com.microsoft.MatMulNBits", inputs, atol=2e-6 * largest, stored=[1, 2, 3, 5], **settings)
            settings |= {"accuracy_level": 4, "reference": exact}
            check_node("com.microsoft.MatMulNBits", inputs, atol=largest / 254, stored=[1, 2, 3], **settings)


def test_matmul_nbits_with_group_indices_or_halves():
    settings = {"K": 64, "N": 5, "block_size": 16, "stored": range(1, 5)}
    b, groups = codes(np.uint8, 5, 4, 8), random.permutation(np.arange(64, dtype=np.int32) // 16)
    # With group indices, ONNX Runtime ignores zero points that are packed.
    check_node("com.microsoft.MatMulNBits", [normal(3, 64), b, scales(5, 4), None, groups], **settings)
    halves = [normal(3, 64, dtype=np.float16), b, scales(5, 4, dtype=np.float16), None, None]
    check_node("com.microsoft.MatMulNBits", halves, 1e-3, 1e-3, **settings)


def test_gather_block_quantized():
    indices = np.int64([[3, 0, -1], [39, -40, 3]])

    def check(inputs, **attributes):
        check_node("com.microsoft.GatherBlockQuantized", inputs, stored=[0, 2, 3], block_size=16, **attributes)

    for dtype, (axis, block_axis) in itertools.product(NARROW[:2], [(0, 1), (0, 0), (1, 0), (1, 1)]):
        groups = (3, 44) if block_axis == 0 else (40, 3)
        for zero_point in (None, codes(dtype, *groups)):
            inputs = [codes(dtype, 40, 44), indices, awkward_scales(*groups), zero_point]
            check(inputs, gather_axis=axis, quantize_axis=block_axis)
    for bits in (2, 4, 8):
        for zero_point in (None, codes(np.uint8, 40, -(-3 * bits // 8))):
            check([codes(np.uint8, 40, 6 * bits), indices, scales(40, 3), zero_point], bits=bits)
    check([codes(ml_dtypes.int4, 40, 32), np.int32([1, 40, -41]), scales(40, 2, dtype=np.float16), None])
    check([codes(np.uint8, 40, 16), np.int32([1, 40, -41]), scales(40, 2), None])


@pytest.mark.parametrize("dtype", [*BYTES, *NARROW])
def test_a_dequantized_weight_in_products_and_gathers(dtype):
    x, a, indices = normal(3, 45), codes(np.uint8, 2, 45), np.int64([[0, -1], [44, 7]])
    given = {"x": x, "a": a, "indices": indices}
    for shape, attributes in [
        ((), {}),
        ((45,), {"axis": 0}),
        ((45,), {"axis": -1}),
        ((3, 45), {"axis": 0, "block_size": 16}),
        ((45, 7), {"axis": 1, "block_size": 7}),
    ]:
        nodes = [
            helper.make_node("DequantizeLinear", ["w", "scale", "zero"], ["weight"], **attributes),
            helper.make_node("DequantizeLinear", ["a", "a_scale", "a_zero"], ["rows"]),
            helper.make_node("Transpose", ["weight"], ["flipped"]),
            helper.make_node("Transpose", ["x"], ["columns"]),
            helper.make_node("MatMul", ["x", "weight"], ["y0"]),
            helper.make_node("MatMul", ["rows", "flipped"], ["y1"]),
            helper.make_node("Gemm", ["columns", "weight", "bias"], ["y2"], transA=1, transB=1, alpha=0.5, beta=2.0),
            helper.make_node("Gemm", ["rows", "weight"], ["y3"]),
            helper.make_node("Gather", ["weight", "indices"], ["y4"]),
        ]
        weights = {"w": codes(dtype, 45, 45), "scale": awkward_scales(*shape), "zero": codes(dtype, *shape)}
        weights |= {"a_scale": scales(), "a_zero": np.uint8(100), "bias": normal(45)}
        model = make_model(nodes, given, [f"y{i}" for i in range(5)], weights, opset=25)
        check_model(model, list(given.values()), atol=2e-5, reference=run_reference)


@pytest.mark.parametrize("index", [4, -5])
def test_an_index_beyond_a_dequantized_table_is_an_error(index):
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "scale"], ["table"]),
        helper.make_node("Gather", ["table", "index"], ["y"]),
    ]
    model = make_model(nodes, {"index": np.int64(index)}, ["y"], {"w": codes(np.int8, 4, 3), "scale": scales()})
    with pytest.raises(Failed, match="out of range"):
        run_kiln(model, [np.int64(index)])


def test_pack_and_unpack():
    groupings = [{"bits": bits} for bits in (1, 3, 8)] + [{"radix": r, "group_size": g} for r, g in ((3, 5), (255, 7))]
    for attributes, word, axis in itertools.product(groupings, (2, 12), (0, -1)):
        x = random.integers(0, attributes.get("radix") or 2 ** attributes["bits"], (11, 2, 23), np.uint8)
        model, inputs = node_model("Pack", [x], opset=29, axis=axis, output_type=word, **attributes)
        packed = run_kiln(model, inputs)
        assert_same(packed, run_reference(model, inputs))
        inputs = [packed[0], np.int64(x.shape[axis])]
        check_node("Unpack", inputs, reference=gives(x), opset=29, axis=axis, **attributes)


BLOCKS = {"q4_0": (32, 18), "q8_1": (32, 36), "q8_k": (256, 292), "q1_0": (128, 18), "q2_0": (64, 18)}
BLOCKS |= {"q6_k": (256, 210), "iq2_xs": (256, 74), "tq1_0": (256, 54), "nvfp4": (64, 36)}


@pytest.mark.parametrize("name", BLOCKS)
def test_dequantize_packed(name):
    values, size = BLOCKS[name]
    # Without this bit, every scale is finite.
    data, x = codes(np.uint8, 6 * size) & 0xBF, normal(2, 2 * values)
    attributes = {"format": f"gguf:{name}", "shape": [3, 2 * values]}
    model, inputs = node_model("DequantizePacked", [data], opset=29, **attributes)
    (weight,) = run_reference(model, inputs)
    assert_same(run_kiln(model, inputs), [weight])
    nodes = [
        helper.make_node("DequantizePacked", ["data"], ["weight"], **attributes),
        helper.make_node("Gemm", ["x", "weight"], ["y"], transB=1),
    ]
    model = make_model(nodes, {"x": x}, ["y"], {"data": data}, opset=29)
    check_model(model, [x], atol=1e-6 * (abs(x) @ abs(weight).T).max(), reference=gives(x @ weight.T))


NBITS = [normal(2, 32), codes(np.uint8, 3, 1, 16), scales(3)]


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "message"),
    [
        ("QuantizeLinear", [normal(2, 3), scales(2)], {}, "one for all or"),
        ("QuantizeLinear", [normal(2, 3), scales(3)], {"axis": 2}, "out of range"),
        ("QuantizeLinear", [normal(2, 9), scales(2, 2)], {"block_size": 2}, "blocks of 2"),
        ("QuantizeLinear", [normal(2, 9), scales(2, 2)], {"block_size": -5}, "must be positive"),
        ("QuantizeLinear", [normal(2), scales(), np.uint8(0)], {"output_dtype": 3}, "zero point is uint8"),
        ("DequantizeLinear", [codes(np.int8, 2)], {}, "input 1 is missing"),
        ("MatMulInteger", [codes(np.uint8, 2, 40), codes(np.int8, 41, 2)], {}, "inner sizes"),
        ("MatMulInteger", [codes(np.uint8), codes(np.int8, 41, 2)], {}, "at least one axis"),
        ("MatMulInteger", [codes(np.int32, 2, 4), codes(np.int8, 4, 2)], {}, "u8 or i8"),
        ("ConvInteger", [codes(np.uint8, 1, 2, 5), codes(np.int8, 3, 4, 2)], {}, "channels"),
        ("ConvInteger", [codes(np.uint8, 1, 2, 5), codes(np.int8, 3, 2, 2)], {"strides": [0]}, "strides"),
        ("com.microsoft.MatMulNBits", NBITS, {"K": 32, "N": 3, "block_size": 0}, "block_size is 0"),
        ("com.microsoft.MatMulNBits", NBITS, {"K": 2**62, "N": 2**62, "block_size": 32}, "reshape"),
        ("com.microsoft.MatMulNBits", NBITS, {"K": 31, "N": 3, "block_size": 32}, "inner sizes"),
        ("Pack", [codes(np.uint8, 3)], {"radix": 256, "group_size": 2**40}, "63 bits"),
        ("Unpack", [codes(np.uint8, 3), np.int64(2**50)], {"bits": 2}, "words"),
        ("DequantizePacked", [codes(np.uint8, 17)], {"format": "gguf:q4_0", "shape": [32]}, "blocks of 18"),
    ],
)
def test_malformed_nodes(operator, inputs, attributes, message):
    for stored in ((), range(1, len(inputs))):
        with pytest.raises(Failed, match=message):
            run_kiln(*node_model(operator, inputs, opset=29, stored=stored, **attributes))


def test_unknown_layouts_are_refused():
    with pytest.raises(Refused, match="MatMulNBits with 3 bits"):
        run_kiln(*node_model("com.microsoft.MatMulNBits", NBITS, K=32, N=3, block_size=32, bits=3))
    with pytest.raises(Refused, match="gguf:q9_9"):
        run_kiln(*node_model("DequantizePacked", [codes(np.uint8, 18)], opset=29, format="gguf:q9_9", shape=[32]))
