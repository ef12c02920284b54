"""Conv, ConvTranspose, CausalConvWithState, DeformConv and Col2Im."""

import os

import numpy as np
import pytest
from harness import Failed, Refused, check_node, check_node_gradients, node_model, run_kiln, run_reference

CASES = range(int(os.environ.get("KILN_ONNX_SWEEP", "12")))
CLOSE = {"rtol": 1e-5, "atol": 2e-5}


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def integers(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def draw_windows(rng, axes):
    """A kernel, sizes that it fits in, and attributes with pads that may differ at the two ends."""
    kernel, dilations = integers(rng, 1, 3, axes), integers(rng, 1, 2, axes)
    sizes = [(k - 1) * d + int(rng.integers(1, 6)) for k, d in zip(kernel, dilations, strict=True)]
    pads = integers(rng, 0, 2, axes) * 2 if rng.random() < 0.3 else integers(rng, 0, 3, 2 * axes)
    return kernel, sizes, {"strides": integers(rng, 1, 3, axes), "dilations": dilations, "pads": pads}


def count_windows(kernel, sizes, attributes):
    padded = sizes + np.reshape(attributes["pads"], (2, -1)).sum(0)
    return ((padded - (np.array(kernel) - 1) * attributes["dilations"] - 1) // attributes["strides"] + 1).tolist()


@pytest.mark.parametrize("seed", CASES)
def test_conv(seed):
    rng = np.random.default_rng(seed)
    kernel, sizes, attributes = draw_windows(rng, 1 + seed % 3)
    group, inputs, outputs = integers(rng, 1, 3, 3)
    operands = [normal(rng, 2, group * inputs, *sizes), normal(rng, group * outputs, inputs, *kernel)]
    operands += [normal(rng, group * outputs)] * (seed % 2)
    check_node("Conv", operands, group=group, opset=(7, 11, 22)[seed // 3 % 3], **attributes, **CLOSE)
    del attributes["pads"], attributes["dilations"]
    mode = ("VALID", "SAME_UPPER", "SAME_LOWER")[seed // 3 % 3]
    check_node("Conv", operands, group=group, auto_pad=mode, **attributes, **CLOSE)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("stride", [1, 2])
def test_same_padding_counts_the_dilation(mode, stride):
    rng = np.random.default_rng(0)
    operands = [normal(rng, 1, 2, 8, 7), normal(rng, 3, 2, 2, 3)]
    settings = {"dilations": [3, 2], "strides": [stride] * 2}
    odd = [1, 2] if stride == 1 else [1, 1]
    first, last = odd if mode == "SAME_UPPER" else odd[::-1]
    expected = run_reference(*node_model("Conv", operands, pads=[first, 2, last, 2], **settings))
    check_node("Conv", operands, reference=lambda *_: expected, auto_pad=mode, **settings, **CLOSE)


@pytest.mark.parametrize("seed", CASES)
def test_conv_transpose(seed):
    rng = np.random.default_rng(seed)
    axes = 1 + seed % 3
    kernel, _, attributes = draw_windows(rng, axes)
    sizes = np.array(integers(rng, 7, 8, axes))
    group, inputs, outputs = integers(rng, 1, 2, 3)
    strides = np.array(attributes["strides"])
    attributes |= {"group": group, "output_padding": rng.integers(0, strides).tolist()}

    def check(kernel, **more):
        operands = [normal(rng, 1, group * inputs, *sizes), normal(rng, group * inputs, outputs, *kernel)]
        operands += [normal(rng, group * outputs)] * (seed % 2)
        check_node("ConvTranspose", operands, **attributes, **more, **CLOSE)

    check(kernel)
    del attributes["pads"]
    whole = (sizes - 1) * strides + (np.array(kernel) - 1) * attributes["dilations"] + 1 + attributes["output_padding"]
    check(kernel, output_shape=(whole - rng.integers(0, 4, axes)).tolist())
    check(kernel, auto_pad=("SAME_UPPER", "SAME_LOWER")[seed // 3 % 2])


def test_same_transpose_with_a_short_kernel_adds_nothing():
    operands = [np.float32([[[1, 2]]]), np.float32([[[3]]]), np.float32([10])]
    check_node("ConvTranspose", operands, strides=[3], auto_pad="SAME_UPPER")


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [(name, None) for name in (None, "Relu", "Tanh", "Sigmoid", "HardSwish")]
    + [("LeakyRelu", [0.1]), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.2, 0.4])],
)
def test_fused_conv(rng, activation, parameters):
    operands = [normal(rng, 2, 4, 5, 5), normal(rng, 6, 2, 3, 3), normal(rng, 6), normal(rng, 2, 6, 4, 5)]
    attributes = {"activation": activation, "activation_params": parameters, "group": 2, "pads": [0, 1, 1, 1]}
    for count in (2, 4):
        check_node("com.microsoft.FusedConv", operands[:count], **attributes, **CLOSE)


@pytest.mark.parametrize(("activation", "message"), [("Gelu", "Gelu"), ("Clip", "needs 2")])
def test_fused_conv_refuses_an_activation(activation, message):
    with pytest.raises(Refused, match=message):
        run_kiln(*node_model("com.microsoft.FusedConv", [np.ones((1, 1, 1), np.float32)] * 2, activation=activation))


@pytest.mark.parametrize("seed", CASES[::3])
def test_col2im(seed):
    rng = np.random.default_rng(seed)
    kernel, sizes, attributes = draw_windows(rng, int(rng.integers(1, 4)))
    columns = normal(rng, 2, 3 * np.prod(kernel), np.prod(count_windows(kernel, sizes, attributes)))
    operands = [columns, np.array(sizes), np.array(kernel)]
    check_node("Col2Im", operands, reference=run_reference, **attributes, **CLOSE)


def deformed_operands(rng, axes, dtype):
    kernel, sizes, attributes = draw_windows(rng, axes)
    group, offset_group = integers(rng, 1, 2, 2)
    windows, taps = count_windows(kernel, sizes, attributes), offset_group * np.prod(kernel)
    shapes = [(2, 4, *sizes), (2, 4 // group, *kernel), (2, taps * axes, *windows), (2,), (2, taps, *windows)]
    attributes |= {"group": group, "offset_group": offset_group}
    return [normal(rng, *shape, dtype=dtype) for shape in shapes], attributes


@pytest.mark.parametrize("seed", CASES[::3])
def test_deform_conv(seed):
    operands, attributes = deformed_operands(np.random.default_rng(seed), 2, np.float32)
    check_node("DeformConv", operands[: 3 + seed // 3 % 3], opset=22, **attributes, **CLOSE)


@pytest.mark.parametrize("axes", [1, 3])
def test_deform_conv_without_offsets_is_conv(axes):
    (x, weight, offsets, bias, _), attributes = deformed_operands(np.random.default_rng(1), axes, np.float32)
    shared = {key: value for key, value in attributes.items() if key != "offset_group"}
    expected = run_kiln(*node_model("Conv", [x, weight, bias], **shared))
    check_node("DeformConv", [x, weight, 0 * offsets, bias], reference=lambda *_: expected, **attributes, **CLOSE)


def test_causal_conv_goes_on_from_its_state():
    rng = np.random.default_rng(0)
    x, weight, bias = normal(rng, 2, 3, 9), normal(rng, 3, 1, 3), normal(rng, 3)

    def run(x, state):
        return run_kiln(*node_model("CausalConvWithState", [x, weight, bias, state], 2, 29, dilation=2))

    first, state = run(x[..., :2], None)
    second, state = run(x[..., 2:], state)
    (whole,) = run_reference(*node_model("Conv", [x, weight, bias], group=3, dilations=[2], pads=[4, 0]))
    np.testing.assert_allclose(np.concatenate([first, second], 2), whole, **CLOSE)
    np.testing.assert_array_equal(state, x[..., -4:])


def test_gradients():
    rng = np.random.default_rng(0)
    x, weight, bias = (normal(rng, *shape, dtype=np.float64) for shape in [(1, 2, 5), (2, 1, 3), (2,)])
    check_node_gradients("Conv", [x, weight, bias], group=2, pads=[0, 2], strides=[2])
    check_node_gradients("ConvTranspose", [x, weight, bias], group=2, pads=[0, 2], strides=[2])
    check_node_gradients("CausalConvWithState", [x, weight, bias, x[..., :2].copy()], outputs=2, opset=27)
    check_node_gradients("Col2Im", [x, np.array([5]), np.array([2])], pads=[1, 0])
    operands, attributes = deformed_operands(rng, 1, np.float64)
    check_node_gradients("DeformConv", operands, **attributes)


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"strides": [0]}, "strides has the entry 0"),
        ({"dilations": [2**62]}, "dilations has the entry"),
        ({"pads": [1]}, "pads has 1 entries"),
        ({"pads": [-1, 0]}, "pads has the entry -1"),
        ({"group": 0}, "groups is 0"),
        ({"kernel_shape": [2]}, "kernel_shape differs"),
        ({"auto_pad": "FULL"}, "FULL"),
    ],
)
def test_malformed_attributes(operator, attributes, message):
    with pytest.raises(Failed, match=message):
        run_kiln(*node_model(operator, [np.ones((1, 1, 4), np.float32), np.ones((1, 1, 3), np.float32)], **attributes))


def test_shapes_that_do_not_fit():
    x = np.ones((1, 1, 2), np.float32)
    with pytest.raises(Failed, match="does not fit"):
        run_kiln(*node_model("Conv", [x, np.ones((1, 1, 3), np.float32)]))
    with pytest.raises(Failed, match="the columns"):
        run_kiln(*node_model("Col2Im", [x, np.array([2**40, 2**40]), np.array([1, 1])]))
    with pytest.raises(Refused, match="more than three spatial axes"):
        run_kiln(*node_model("Conv", [np.ones((1,) * 6, np.float32)] * 2, kernel_shape=[1] * 4))


def test_half_precision_and_an_empty_batch():
    rng = np.random.default_rng(0)
    # These small integers have exact sums in f16.
    x, weight = rng.integers(-3, 4, (2, 2, 5)), rng.integers(-3, 4, (2, 2, 3))
    for operator in ("Conv", "ConvTranspose"):
        (y,) = run_kiln(*node_model(operator, [np.float32(x), np.float32(weight)], pads=[2, 0]))
        check_node(operator, [np.float16(x), np.float16(weight)], 0, 0, lambda *_, y=y: [np.float16(y)], pads=[2, 0])
        check_node(operator, [np.float32(x[:0]), np.float32(weight)], 0, 0, lambda *_, y=y: [y[:0]], pads=[2, 0])
    columns = [np.int32(x), np.array([6]), np.array([2])]
    check_node("Col2Im", columns, reference=run_reference)
