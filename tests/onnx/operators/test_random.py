"""The operators that draw random numbers. A bound on a statistic is five of its standard errors."""

import numpy as np
import pytest
from harness import Failed, assert_same, check_node, make_model, node_model, run_kiln
from onnx import TensorProto, helper

COUNT = 40000
ERROR = 5 / COUNT**0.5


def run(operator, *inputs, **settings):
    return run_kiln(*node_model(operator, list(inputs), **settings))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_distributions(dtype):
    named = {"shape": [2, COUNT // 2], "dtype": helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}
    like = np.zeros(named["shape"], dtype)
    for suffix, inputs, attributes in (
        ("", [], named),
        ("Like", [like], {}),
        ("Like", [like.astype(int)], {"dtype": named["dtype"]}),
    ):
        [uniform] = run("RandomUniform" + suffix, *inputs, low=-3.0, high=1.0, seed=1.0, **attributes)
        [normal] = run("RandomNormal" + suffix, *inputs, mean=-1.0, scale=2.0, seed=2.0, **attributes)
        assert uniform.min() >= -3 and uniform.max() <= 1
        for y, deviation in ((uniform, 4 / 12**0.5), (normal, 2)):
            assert (y.dtype, y.shape) == (like.dtype, like.shape)
            assert abs(y.mean(dtype=float) + 1) < deviation * ERROR
            assert abs(y.std(dtype=float) - deviation) < deviation * ERROR


def test_bernoulli():
    probabilities = np.float32([0, 0.2, 1])
    [y] = run("Bernoulli", np.tile(probabilities, (COUNT, 1)), dtype=TensorProto.INT32, seed=0.0)
    assert y.dtype == np.int32 and set(y.flat) == {0, 1}
    assert (abs(y.mean(0) - probabilities) <= np.sqrt(probabilities * (1 - probabilities)) * ERROR).all()


def test_multinomial():
    logits = np.float32([[1000, 1000 + np.log(3), -np.inf], [-np.inf, -np.inf, 0]])
    [y] = run("Multinomial", logits, sample_size=COUNT, seed=0.0)
    assert (y.dtype, y.shape) == (np.int32, (2, COUNT))
    assert set(y[0]) == {0, 1} and abs(y[0].mean() - 0.75) < ERROR / 2
    assert set(y[1]) == {2}


def test_dropout(rng):
    x = rng.standard_normal(COUNT, np.float32)
    y, mask = run("Dropout", x, np.float32(0.75), np.bool_(True), outputs=2, seed=3)
    assert abs(mask.mean() - 0.25) < ERROR / 2
    assert_same([y], [x * mask * 4])
    check_node("Dropout", [x[:5], np.float32(0.75), np.bool_(False)], outputs=2)
    assert_same(run("Dropout", x[:5], outputs=2, opset=9, ratio=0.75), [x[:5], np.ones(5, np.float32)])


def draws_in_a_loop(**seed):
    body = helper.make_graph(
        [helper.make_node("RandomUniform", [], ["draw"], shape=[4], **seed)],
        "body",
        [helper.make_empty_tensor_value_info(name) for name in ("i", "go")],
        [helper.make_empty_tensor_value_info(name) for name in ("go", "draw")],
    )
    loop = helper.make_node("Loop", ["count", ""], ["draws"], body=body)
    return run_kiln(make_model([loop], {"count": np.int64(3)}, ["draws"]), [np.int64(3)])[0]


def test_a_seed_repeats_at_each_load_but_not_at_each_call():
    first = draws_in_a_loop(seed=0.5)
    assert len(set(first.flat)) == 12
    assert (first == draws_in_a_loop(seed=0.5)).all()
    assert (first != draws_in_a_loop(seed=0.25)).all()
    assert (draws_in_a_loop() != draws_in_a_loop()).all()


def test_bad_settings():
    x = np.float32([[0.5]])
    for operator, inputs, attributes in (
        ("RandomNormal", [], {"shape": [-1]}),
        ("RandomNormal", [], {"shape": [1] * 9}),
        ("RandomUniformLike", [np.int32([1])], {}),
        ("Bernoulli", [x * 3], {}),
        ("Multinomial", [x], {"sample_size": -1}),
        ("Multinomial", [x[0]], {}),
        ("Dropout", [x, np.float32(1), np.bool_(True)], {}),
    ):
        with pytest.raises(Failed, match=operator):
            run(operator, *inputs, **attributes)
