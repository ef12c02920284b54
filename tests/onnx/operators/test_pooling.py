"""The pooling operators, MaxUnpool and LRN."""

import os

import numpy as np
import pytest
from harness import Failed, check_node, check_node_gradients, node_model, run_kiln

CASES = range(int(os.environ.get("KILN_ONNX_SWEEP", "18")))


def draw_pooling(seed):
    """An input and attributes. ONNX Runtime needs pads that are smaller than the kernel."""
    rng = np.random.default_rng(seed)
    axes = 1 + seed % 3
    kernel = rng.integers(1, 5, axes)
    dilations = rng.integers(1, 3, axes) if rng.random() < 0.4 else np.ones(axes, int)
    sizes = (kernel - 1) * dilations + rng.integers(2, 7, axes)
    attributes = {"kernel_shape": kernel, "strides": rng.integers(1, 4, axes)}
    if rng.random() < 0.25:
        attributes["strides"] = np.minimum(attributes["strides"], kernel)
        attributes["auto_pad"] = rng.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])
    else:
        pads = np.tile(rng.integers(0, kernel), 2) if rng.random() < 0.5 else rng.integers(0, np.tile(kernel, 2))
        attributes |= {"dilations": dilations, "pads": pads, "ceil_mode": rng.integers(2)}
    return rng.standard_normal((2, 2, *sizes)).astype(np.float32), {k: v.tolist() for k, v in attributes.items()}


@pytest.mark.parametrize("seed", CASES)
def test_max_pool(seed):
    x, attributes = draw_pooling(seed)
    check_node("MaxPool", [x], 0, 0, **attributes)
    # Integers have ties, in which the first element is chosen.
    ties = (x * 2).astype(np.int8) if seed % 2 else np.round(x)
    check_node("MaxPool", [ties], 0, 0, outputs=2, storage_order=seed // 3 % 2, **attributes)


@pytest.mark.parametrize("lowest", [np.uint8(0), np.int8(-128), np.float32(-np.inf)])
def test_padding_is_never_the_maximum(lowest):
    x = np.full((1, 1, 5), lowest)
    y, indices = run_kiln(*node_model("MaxPool", [x], 2, kernel_shape=[3], dilations=[2], pads=[3, 1]))
    assert y.ravel().tolist() == [lowest] * 5
    assert indices.ravel().tolist() == [1, 0, 1, 0, 1]


@pytest.mark.parametrize("seed", CASES)
def test_average_pool(seed):
    x, attributes = draw_pooling(seed)
    check_node("AveragePool", [x], **attributes)
    if max(attributes.get("dilations", [1])) > 1:
        attributes["ceil_mode"] = 0  # Here ONNX Runtime differs from ONNX's own test.
    check_node("AveragePool", [x], count_include_pad=1, **attributes)


@pytest.mark.parametrize("seed", CASES[::2])
def test_lp_pool(seed):
    x, attributes = draw_pooling(seed)
    check_node("LpPool", [x], p=1 + seed // 6 % 3, **attributes)


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("auto_pad", ["VALID", "SAME_UPPER", "SAME_LOWER"])
def test_ceil_mode_holds_under_auto_pad(rng, operator, auto_pad):
    x = rng.standard_normal((1, 2, 6, 7)).astype(np.float32)
    check_node(operator, [x], kernel_shape=[3, 3], strides=[2, 3], auto_pad=auto_pad, ceil_mode=1)


def test_half_precision_is_summed_in_f32():
    x = np.full((1, 1, 6), 60000, np.float16)
    (y,) = run_kiln(*node_model("AveragePool", [x], kernel_shape=[3], dilations=[2]))
    assert (y.dtype, y.ravel().tolist()) == (np.float16, [60000] * 2)
    (y,) = run_kiln(*node_model("GlobalLpPool", [np.float16([[[300, 400]]])]))
    assert (y.dtype, y.ravel().tolist()) == (np.float16, [500])


@pytest.mark.parametrize("operator", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
@pytest.mark.parametrize("shape", [(2, 3, 5), (1, 2, 3, 4), (2, 1, 2, 3, 2)])
def test_global_pooling(operator, shape):
    check_node(operator, [np.random.default_rng(0).standard_normal(shape).astype(np.float32)], opset=17)


@pytest.mark.parametrize("has_shape", [False, True])
def test_max_unpool(has_shape):
    x = np.random.default_rng(0).standard_normal((2, 3, 6, 5 if has_shape else 4)).astype(np.float32)
    attributes = {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled = run_kiln(*node_model("MaxPool", [x], 2, **attributes))
    check_node("MaxUnpool", pooled + [np.array(x.shape)] * has_shape, 0, 0, **attributes)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 11, 2**40])
def test_lrn(size):
    x = np.random.default_rng(0).standard_normal((2, 4, 3)).astype(np.float32)
    sums = np.stack([(x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] ** 2).sum(1) for c in range(4)], 1)
    expected = x / (2 + 0.5 / size * sums) ** 0.25
    check_node("LRN", [x], reference=lambda *_: [expected], size=size, alpha=0.5, beta=0.25, bias=2.0)


def test_gradients():
    x = np.random.default_rng(0).standard_normal((1, 2, 7))
    for operator in ("MaxPool", "AveragePool", "LpPool"):
        check_node_gradients(operator, [x], kernel_shape=[3], strides=[2], pads=[1, 1])
        check_node_gradients(operator, [x], kernel_shape=[3], dilations=[2], pads=[2, 0])
        check_node_gradients(f"Global{operator}", [x])
    check_node_gradients("LRN", [x], size=2, alpha=1.0)
    check_node_gradients("MaxUnpool", [x, np.arange(14).reshape(x.shape) * 2], kernel_shape=[2], strides=[2])


def test_errors():
    x = np.ones((1, 1, 4), np.float32)
    for operator, inputs, attributes, message in [
        ("MaxPool", [x], {}, "kernel_shape is missing"),
        ("MaxPool", [x], {"kernel_shape": [2, 2]}, "number of axes"),
        ("AveragePool", [x], {"kernel_shape": [5]}, "does not fit"),
        ("LpPool", [x], {"kernel_shape": [2], "p": 0}, "p is 0"),
        ("GlobalMaxPool", [x[0]], {}, "no spatial axis"),
        ("MaxUnpool", [x, np.full(x.shape, 99)], {"kernel_shape": [2]}, "99"),
        ("LRN", [x], {"size": 0}, "size is 0"),
    ]:
        with pytest.raises(Failed, match=message):
            run_kiln(*node_model(operator, inputs, **attributes))


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("pads", [[1, 1], [2, 0]])
def test_an_empty_batch(operator, pads):
    model = node_model(
        operator, [np.ones((0, 2, 5), np.float32)], 1 + (operator == "MaxPool"), kernel_shape=[3], pads=pads
    )
    assert {y.shape for y in run_kiln(*model)} == {(0, 2, 5)}
