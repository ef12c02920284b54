"""The softmaxes and the norms, with those of ONNX Runtime's own."""

import numpy as np
import pytest
from harness import (
    Failed,
    Refused,
    assert_same,
    check_model,
    check_node,
    check_node_gradients,
    node_model,
    run_kiln,
    run_reference,
)


def normals(rng, *shapes, dtype=np.float32):
    return [None if shape is None else rng.normal(size=shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
def test_softmaxes_merge_axes_before_opset_13(rng, operator, opset):
    x = np.round(rng.normal(size=(2, 3, 4, 2)) * 2).astype(np.float32)  # with ties
    for attributes in ({}, {"axis": 0}, {"axis": 2}, {"axis": -1}):
        check_node(operator, [x], opset=opset, **attributes)
    check_node(operator, [x[:, :0]], opset=opset, axis=1)


@pytest.mark.parametrize(
    ("axis", "scale", "bias"),
    [(-1, (4,), (4,)), (1, (3, 4), None), (0, (2, 3, 4), (4,)), (1, (3, 1), (1, 4)), (2, (2, 1, 4), (2, 3, 4))],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float16, 4e-3)])
def test_layer_and_rms_norms_broadcast_their_parameters(rng, axis, scale, bias, dtype, tolerance):
    inputs = normals(rng, (2, 3, 4), scale, bias, dtype=dtype)
    for opset in (12, 17):
        check_node("LayerNormalization", inputs, tolerance, tolerance, outputs=3, opset=opset, axis=axis, epsilon=0.1)
    check_node("RMSNormalization", inputs[:2], tolerance, tolerance, opset=23, axis=axis)
    check_node("SimplifiedLayerNormalization", inputs[:2], tolerance, tolerance, outputs=2, opset=14, axis=axis)


@pytest.mark.parametrize(("dtype", "scale_dtype"), [(np.float16, np.float32), (np.float32, np.float16)])
def test_an_rms_norm_has_the_type_of_its_scale(rng, dtype, scale_dtype):
    x, scale = rng.normal(size=(3, 8)).astype(dtype), rng.normal(size=8).astype(scale_dtype)
    wide = x.astype(np.float64)
    expected = wide / np.sqrt(np.mean(wide**2, -1, keepdims=True) + 1e-5) * scale
    result = run_kiln(*node_model("RMSNormalization", [x, scale], opset=23))
    assert_same(result, [expected.astype(scale_dtype)], rtol=4 * np.finfo(scale_dtype).eps)


@pytest.mark.parametrize("skip", [(2, 3, 8), (1, 3, 8), (3, 8)])
@pytest.mark.parametrize("bias", [None, (8,)])
def test_skip_layer_norms(rng, skip, bias):
    x, residual, scale, shift, added = normals(rng, (2, 3, 8), skip, (8,), bias, bias)
    for operator, parameters in (("Skip", [scale, shift, added]), ("SkipSimplified", [scale, added])):
        model, inputs = node_model(f"com.microsoft.{operator}LayerNormalization", [x, residual, *parameters], outputs=4)
        check_model(model, inputs, atol=3e-6)


@pytest.mark.parametrize("has_optional_inputs", [False, True])
def test_embed_layer_norm(rng, has_optional_inputs):
    ids, segments, positions = (rng.integers(count, size=(2, 4), dtype=np.int32) for count in (9, 2, 6))
    words, places, kinds, scale, bias = normals(rng, (9, 8), (6, 8), (2, 8), (8,), (8,))
    mask = np.array([[1, 1, 1, 1], [1, 1, 0, 0]], np.int32)
    inputs = [ids, None, words, places, None, scale, bias]
    if has_optional_inputs:
        inputs = [ids, segments, words, places, kinds, scale, bias, mask, positions[:1]]
    check_node("com.microsoft.EmbedLayerNormalization", inputs, atol=3e-6, outputs=3, stored=range(2, 7))


@pytest.mark.parametrize("shape", [(5,), (1, 3), (4, 3), (2, 3, 4), (2, 3, 2, 1, 2)])
def test_batch_norm(rng, shape):
    channels = shape[1:2] or (1,)
    inputs = normals(rng, shape, channels, channels, channels) + [rng.uniform(0.5, 2, channels).astype(np.float32)]
    for opset in (7, 9, 15):
        check_node("BatchNormalization", inputs, opset=opset, epsilon=0.01, stored=(1, 2, 3, 4))
    check_node("BatchNormalization", inputs, atol=3e-6, outputs=3, training_mode=1, momentum=0.7, epsilon=0.01)


def test_batch_norm_trains_before_opset_14_if_it_has_more_outputs(rng):
    inputs = normals(rng, (4, 3), (3,), (3,), (3,), (3,))
    expected = run_kiln(*node_model("BatchNormalization", inputs, outputs=3, training_mode=1))
    assert_same(run_kiln(*node_model("BatchNormalization", inputs, outputs=3, opset=12)), expected)


@pytest.mark.parametrize("shape", [(2, 6, 5), (1, 6, 3, 2), (2, 6, 2, 2, 2)])
def test_instance_and_group_norms(rng, shape):
    x, scale, bias = normals(rng, shape, (6,), (6,))
    check_node("InstanceNormalization", [x, scale, bias], atol=3e-6, epsilon=0.01)
    for groups in (1, 2, 6):
        check_node("GroupNormalization", [x, scale, bias], atol=1e-5, num_groups=groups)
        by_group = [x, scale[:groups], bias[:groups]]
        by_channel = [x] + [np.repeat(vector, 6 // groups) for vector in by_group[1:]]
        assert_same(
            run_kiln(*node_model("GroupNormalization", by_group, opset=18, num_groups=groups)),
            run_kiln(*node_model("GroupNormalization", by_channel, num_groups=groups)),
        )


def test_lp_and_mean_variance_norms(rng):
    (x,) = normals(rng, (2, 3, 4, 2))
    x[0] = 0
    for p in (1, 2):
        for axis in (0, 1, -1):
            check_node("LpNormalization", [x], p=p, axis=axis)
    check_node("MeanVarianceNormalization", [x], opset=13)
    check_node("MeanVarianceNormalization", [x], reference=run_reference, opset=29, axes=[-1, 1], epsilon=0.5)


@pytest.mark.parametrize(
    ("operator", "shapes", "settings"),
    [
        ("Softmax", [(2, 3, 2)], {"opset": 11}),
        ("LayerNormalization", [(2, 3, 2), (3, 1), (2,)], {"axis": 1}),
        ("RMSNormalization", [(2, 3), (3,)], {"opset": 23}),
        ("BatchNormalization", [(3, 2, 2)] + [(2,)] * 4, {"training_mode": 1, "outputs": 3}),
        ("GroupNormalization", [(2, 4, 2), (2,), (2,)], {"num_groups": 2, "opset": 18}),
        ("LpNormalization", [(2, 3)], {}),
        ("MeanVarianceNormalization", [(2, 2, 2, 2)], {}),
        ("com.microsoft.SkipLayerNormalization", [(1, 2, 3), (2, 3), (3,), (3,), (3,)], {}),
    ],
)
def test_gradients(rng, operator, shapes, settings):
    check_node_gradients(operator, normals(rng, *shapes, dtype=np.float64), **settings)


@pytest.mark.parametrize(
    ("error", "message", "operator", "shapes", "settings"),
    [
        (Failed, "axis 2", "Softmax", [(2, 3)], {"axis": 2}),
        (Failed, "expand", "LayerNormalization", [(1, 3), (2, 3)], {}),
        (Failed, "groups", "GroupNormalization", [(1, 4, 2), (4,), (4,)], {"num_groups": 0, "opset": 18}),
        (Failed, "input 3", "BatchNormalization", [(2, 2), (2,), (2,), (1,), (2,)], {"training_mode": 1}),
        (Refused, "spatial", "BatchNormalization", [(2, 2)] + [(2,)] * 4, {"spatial": 0, "opset": 7}),
        (Refused, "saved_mean", "BatchNormalization", [(2, 2)] + [(2,)] * 4, {"outputs": 5, "opset": 9}),
        (Refused, "p=3", "LpNormalization", [(2, 2)], {"p": 3}),
    ],
)
def test_errors(rng, error, message, operator, shapes, settings):
    with pytest.raises(error, match=message):
        run_kiln(*node_model(operator, normals(rng, *shapes), **settings))
