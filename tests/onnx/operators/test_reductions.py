"""Reductions, scans, TopK and Unique."""

import itertools

import numpy as np
import pytest
from harness import Failed, assert_same, check_node, check_node_gradients, node_model, run_kiln

REDUCTIONS = ["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


def run(operator, *inputs, opset=29, **settings):
    return run_kiln(*node_model(operator, list(inputs), opset=opset, **settings))


@pytest.mark.parametrize("name", REDUCTIONS)
def test_axes(rng, name):
    x = rng.uniform(0.5, 2, (2, 3, 1, 4)).astype(np.float32)
    for keepdims, axes in ((0, [-1]), (1, [3, 0]), (0, [1, -3])):
        check_node("Reduce" + name, [x], opset=11, axes=axes, keepdims=keepdims)
        check_node("Reduce" + name, [x, np.array(axes)], keepdims=keepdims, stored=[1])
    for noop, axes in itertools.product((0, 1), (None, np.int64([]))):
        check_node("Reduce" + name, [x, axes], noop_with_empty_axes=noop)
    check_node("Reduce" + name, [np.float32(1.5)], keepdims=0)
    check_node_gradients("Reduce" + name, [x.astype(np.float64), np.array([1, 3])])


@pytest.mark.parametrize("name", REDUCTIONS[:8])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_keep_their_dtype(rng, name, dtype):
    check_node("Reduce" + name, [rng.integers(-9, 9, (12, 5)).astype(dtype), np.array([1])])


def test_no_elements():
    axis = np.array([1])
    results = {"Sum": 0, "Prod": 1, "Max": -np.inf, "Min": np.inf, "L1": 0, "L2": 0, "SumSquare": 0}
    for name, result in (results | {"LogSum": -np.inf, "LogSumExp": -np.inf}).items():
        assert_same(run("Reduce" + name, np.zeros((2, 0), "f2"), axis), [np.full((2, 1), result, "f2")])
        assert_same(run("Reduce" + name, np.zeros((0, 2), "f4"), axis), [np.zeros((0, 1), "f4")])
    for dtype in (np.int8, np.uint8, np.int64, np.uint64):
        x = np.zeros((2, 0), dtype)
        assert_same(run("ReduceMax", x, axis), [np.full((2, 1), np.iinfo(dtype).min, dtype)])
        assert_same(run("ReduceMin", x, axis), [np.full((2, 1), np.iinfo(dtype).max, dtype)])
    assert_same(run("ReduceMean", np.zeros((0, 2), "i4"), axis), [np.zeros((0, 1), "i4")])


def test_halves_do_not_overflow_on_the_way():
    x = np.full(4, 30000, np.float16)
    results = {"Mean": 30000, "L2": 60000, "LogSum": np.log(120000), "LogSumExp": 30000}
    for name, result in results.items():
        assert_same(run("Reduce" + name, x), [np.float16([result])])


@pytest.mark.parametrize("operator", ["ArgMax", "ArgMin"])
def test_ties_of_extremes(rng, operator):
    x = rng.integers(0, 3, (5, 6))
    for dtype, axis, last in itertools.product((np.float32, np.int32), (0, -1), (0, 1)):
        check_node(operator, [x.astype(dtype)], axis=axis, select_last_index=last, keepdims=last)


@pytest.mark.parametrize("exclusive, reverse", list(itertools.product((0, 1), repeat=2)))
def test_running_sums_and_products(rng, exclusive, reverse):
    flags = {"exclusive": exclusive, "reverse": reverse}
    for dtype, shape in itertools.product((np.float32, np.int32), ((3, 4), (1, 1), (2, 0))):
        x = rng.integers(-3, 4, shape).astype(dtype)
        check_node("CumSum", [x, np.int32(0)], **flags)
        rows = x[:, ::-1] if reverse else x
        products = np.cumprod(np.insert(rows, 0, 1, 1)[:, :-1] if exclusive else rows, 1, dtype)
        assert_same(run("CumProd", x, np.int64(-1), **flags), [products[:, ::-1] if reverse else products])
    for operator in ("CumSum", "CumProd"):
        check_node_gradients(operator, [rng.standard_normal((2, 4)), np.int64(1)], opset=29, **flags)


@pytest.mark.parametrize("length", [1, 2, 3, 7, 12, 1001])
def test_log_cumsum_exp_keeps_small_prefixes(rng, length):
    x = rng.standard_normal((2, length, 3)) + np.linspace(-2000, 2000, length)[:, None]
    x[1, : length // 2, 0] = -np.inf
    assert_same(run("LogCumSumExp", x, axis=1), [np.logaddexp.accumulate(x, 1)], 1e-13)
    check_node_gradients("LogCumSumExp", [rng.standard_normal((min(length, 13), 2))], opset=29)


def test_top_k(rng):
    x = rng.integers(0, 4, (5, 6))
    for (dtype, axis), k, largest in itertools.product(((np.float32, -1), (np.int64, 0)), (0, 2, 5), (0, 1)):
        check_node("TopK", [x.astype(dtype), np.array([k])], outputs=2, axis=axis, largest=largest)
    check_node("TopK", [x.astype(np.float32)], outputs=2, opset=9, k=3)
    check_node_gradients("TopK", [rng.standard_normal((2, 5)), np.array([2])], outputs=2)


@pytest.mark.parametrize("shape", [(30,), (30, 3), (20, 1, 5), (4, 2, 2), (1, 1)])
def test_unique(rng, shape):
    x = rng.integers(-1, 1, shape)
    for (dtype, axis), ordered in itertools.product(((np.float32, None), (np.float32, 0), (np.int8, -1)), (0, 1)):
        check_node("Unique", [x.astype(dtype)], outputs=4, axis=axis, sorted=ordered)


def test_unique_of_booleans_and_of_nothing():
    for x in (np.array([[True, False], [False, True], [True, False]]), np.zeros((0, 2), np.float32)):
        for axis in (None, 0):
            values, firsts, inverse, counts = np.unique(x, True, True, True, axis)
            assert_same(run("Unique", x, outputs=4, axis=axis), [values, firsts, inverse.ravel(), counts])


def test_bad_settings():
    x = np.zeros((2, 3), np.float32)
    for operator, setting in (("ReduceSum", 2), ("ReduceMax", -(2**63)), ("CumSum", -3), ("TopK", 4), ("TopK", -1)):
        with pytest.raises(Failed, match=operator):
            run(operator, x, np.array([setting]))
    for operator in ("ArgMax", "LogCumSumExp", "Unique"):
        with pytest.raises(Failed, match="axis 2 is out of range"):
            run(operator, x, axis=2)
