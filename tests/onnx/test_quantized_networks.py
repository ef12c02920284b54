"""Whole networks, as the quantizers of onnxruntime.quantization write them."""

import numpy as np
import onnx
import pytest
from harness import make_model, run_kiln, run_onnxruntime
from onnx.helper import make_node
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType


def normal(random, *shape, size=1.0):
    return (size * random.standard_normal(shape)).astype(np.float32)


def with_shapes(model):
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return onnx.shape_inference.infer_shapes(model)


def convolutional_network():
    random = np.random.default_rng(0)
    shapes = {"stem": (16, 3, 3, 3), "deep": (16, 16, 3, 3), "each": (16, 1, 3, 3), "mix": (24, 32, 1, 1)}
    shapes |= {"head": (10, 24)}
    weights = {name: normal(random, *shape, size=np.prod(shape[1:]) ** -0.5) for name, shape in shapes.items()}
    weights |= {f"{name}_bias": normal(random, shape[0], size=0.2) for name, shape in shapes.items()}
    nodes = [
        make_node("Conv", ["x", "stem", "stem_bias"], ["a"], pads=[1] * 4),
        make_node("Relu", ["a"], ["b"]),
        make_node("MaxPool", ["b"], ["c"], kernel_shape=[2, 2], strides=[2, 2]),
        make_node("Conv", ["c", "deep", "deep_bias"], ["d"], pads=[1] * 4),
        make_node("Add", ["c", "d"], ["e"]),
        make_node("LeakyRelu", ["e"], ["f"], alpha=0.1),
        make_node("Conv", ["f", "each", "each_bias"], ["g"], pads=[1] * 4, group=16),
        make_node("Sigmoid", ["g"], ["h"]),
        make_node("Mul", ["g", "h"], ["i"]),
        make_node("Concat", ["i", "c"], ["j"], axis=1),
        make_node("AveragePool", ["j"], ["k"], kernel_shape=[3, 3]),
        make_node("Conv", ["k", "mix", "mix_bias"], ["l"]),
        make_node("GlobalAveragePool", ["l"], ["m"]),
        make_node("Flatten", ["m"], ["n"]),
        make_node("Gemm", ["n", "head", "head_bias"], ["y"], transB=1),
    ]
    inputs = {"x": normal(random, 8, 3, 12, 12) + normal(random, 8, 3, 1, 1)}
    return with_shapes(make_model(nodes, inputs, ["y"], weights)), inputs


def transformer_block():
    random = np.random.default_rng(1)
    shapes = {"query": (64, 64), "key": (64, 64), "value": (64, 64), "up": (64, 80), "down": (80, 64)}
    weights = {name: normal(random, *shape, size=0.4 * shape[0] ** -0.5) for name, shape in shapes.items()}
    weights |= {"table": normal(random, 50, 64), "bias": normal(random, 80), "gain": np.ones(64, np.float32)}
    nodes = [
        make_node("Gather", ["table", "ids"], ["x"]),
        *(make_node("MatMul", ["x", name], [name[0]]) for name in ("query", "key", "value")),
        make_node("Transpose", ["k"], ["keys"], perm=[0, 2, 1]),
        make_node("MatMul", ["q", "keys"], ["scores"]),
        make_node("Softmax", ["scores"], ["shares"]),
        make_node("MatMul", ["shares", "v"], ["mixed"]),
        make_node("Add", ["x", "mixed"], ["sum"]),
        make_node("LayerNormalization", ["sum", "gain"], ["normed"]),
        make_node("MatMul", ["normed", "up"], ["wide"]),
        make_node("Add", ["wide", "bias"], ["shifted"]),
        make_node("Relu", ["shifted"], ["active"]),
        make_node("MatMul", ["active", "down"], ["y"]),
    ]
    inputs = {"ids": random.integers(0, 50, (2, 9))}
    return with_shapes(make_model(nodes, inputs, ["y"], weights)), inputs


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.batches = iter([inputs])

    def get_next(self):
        return next(self.batches, None)


def check_quantized(original, path, inputs, share=0.2):
    """A value that is nearly halfway may get the next code. Such changes must be small beside all the rounding."""
    inputs = list(inputs.values())
    (plain,), (expected,) = run_onnxruntime(original, inputs), run_onnxruntime(str(path), inputs)
    rounding = np.linalg.norm(expected - plain)
    assert 0 < rounding < np.linalg.norm(plain)
    for optimize in (True, False):
        (actual,) = run_kiln(path, inputs, optimize=optimize)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert np.linalg.norm(actual - expected) <= share * rounding


NETWORKS = pytest.mark.parametrize("network", [convolutional_network, transformer_block])
# With all of its range, ONNX Runtime's product of u8 and i8 saturates on some processors.
SIGNED = {"weight_type": QuantType.QInt8, "reduce_range": True, "per_channel": True}
UNSIGNED = {"weight_type": QuantType.QUInt8}


@NETWORKS
@pytest.mark.parametrize("options", [SIGNED, UNSIGNED | {"extra_options": {"MatMulConstBOnly": False}}])
def test_dynamic(network, options, tmp_path):
    model, inputs = network()
    onnx.save(model, tmp_path / "plain.onnx")
    quantization.quantize_dynamic(tmp_path / "plain.onnx", tmp_path / "small.onnx", **options)
    check_quantized(model, tmp_path / "small.onnx", inputs)


@NETWORKS
@pytest.mark.parametrize(
    "options",
    [
        SIGNED | {"quant_format": QuantFormat.QDQ, "activation_type": QuantType.QInt8},
        UNSIGNED | {"quant_format": QuantFormat.QDQ, "activation_type": QuantType.QUInt8},
        UNSIGNED | {"activation_type": QuantType.QUInt16, "extra_options": {"UseQDQContribOps": True}},
        {"weight_type": QuantType.QInt4, "activation_type": QuantType.QUInt8, "per_channel": True},
        SIGNED | {"extra_options": {"AddQDQPairToWeight": True}},
        SIGNED | {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
        UNSIGNED | {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
    ],
)
def test_static(network, options, tmp_path):
    model, inputs = network()
    onnx.save(model, tmp_path / "plain.onnx")
    quantization.quantize_static(tmp_path / "plain.onnx", tmp_path / "small.onnx", Calibration(inputs), **options)
    check_quantized(model, tmp_path / "small.onnx", inputs)


@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
def test_four_bits(form, is_symmetric, tmp_path):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model, inputs = transformer_block()
    operators = ("MatMul", "Gather") if form == QuantFormat.QOperator else ("MatMul",)
    quantizer = MatMulNBitsQuantizer(
        transformer_block()[0],
        block_size=32,
        is_symmetric=is_symmetric,
        quant_format=form,
        op_types_to_quantize=operators,
    )
    quantizer.process()
    onnx.save(quantizer.model.model, tmp_path / "small.onnx")
    check_quantized(model, tmp_path / "small.onnx", inputs, share=1e-4)
