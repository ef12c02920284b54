"""Gathers, scatters, Compress and NonZero."""

import ml_dtypes
import numpy as np
import pytest
from harness import Failed, assert_same, check_node, check_node_gradients, node_model, run_kiln, run_reference

REDUCTIONS = ["add", "mul", "max", "min", "mean"]


def ints(values):
    return np.array(values, np.int64)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def scattered(x, targets, updates, reduction):
    """Reduces one group of updates at a time. Integers are Python's, which do not overflow."""
    result = x.copy()
    exact = object if x.dtype.kind in "iu" else np.float64
    for target in set(targets):
        group = [x[target]] + [update for other, update in zip(targets, updates, strict=True) if other == target]
        group = np.array(group).astype(exact)
        if reduction == "mean":
            result[target] = group.sum(0) // len(group) if exact is object else group.mean(0)
        else:
            result[target] = {"add": np.sum, "mul": np.prod, "max": np.max, "min": np.min}[reduction](group, 0)
    return result


@pytest.mark.parametrize("indices", [-1, 2, [1], [-3], [[0]], [], [[0, -1], [2, 2]]])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_gather(indices, dtype):
    for axis in range(-3, 1):
        check_node("Gather", [normal(3, 20, 4), np.array(indices, dtype)], axis=axis)
    check_node("Gather", [ints([5, 6, 7]), np.array(indices, dtype)], stored=[0, 1])


def test_gather_elements():
    random = np.random.default_rng(0)
    for axis in range(-3, 3):
        for shape in [(3, 4, 5), (1, 2, 3), (2, 1, 1)]:
            x = normal(3, 4, 5)
            check_node("GatherElements", [x, random.integers(-x.shape[axis], x.shape[axis], shape)], axis=axis)
    check_node("GatherElements", [normal(2, 3), np.int32([[0, 1, 2, -1, 0]])], axis=1)


def test_gather_nd():
    random = np.random.default_rng(1)
    x = normal(2, 3, 3, 4)
    for batch_dims in range(3):
        for middle in [(), (5,), (2, 1)]:
            for depth in range(1, 5 - batch_dims):
                indices = random.integers(-2, 2, x.shape[:batch_dims] + middle + (depth,))
                check_node("GatherND", [x, indices], batch_dims=batch_dims)


def test_scatter_without_reduction():
    x = normal(3, 4)
    check_node("Scatter", [x, ints([[-1, 0]]), normal(1, 2)], opset=9)
    check_node("ScatterElements", [x, np.int32([[-1, 0], [2, -3]]), normal(2, 2)], axis=-1)
    check_node("ScatterND", [x, ints([[-1], [0]]), normal(2, 4)])
    check_node("ScatterND", [x > 0, ints([1, -2]), np.array(True)])
    check_node("ScatterND", [x, np.zeros((0, 2), np.int64), normal(0)])
    assert_same(run_kiln(*node_model("ScatterND", [x, np.zeros((1, 0), np.int64), -x[None]])), [-x])


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_scatter_reductions(reduction, dtype):
    random = np.random.default_rng(2)

    def values(*shape):
        return (random.uniform(1, 3, shape) * random.choice([-1, 1], shape)).astype(dtype)

    def check(operator, indices, targets, updates, rows, **settings):
        model = node_model(operator, [x, indices, updates], reduction=reduction, opset=29, **settings)
        assert_same(run_kiln(*model), [scattered(x, targets, rows, reduction)], rtol=1e-6, atol=2e-6)

    x = values(3, 2, 4)
    for axis, shape in [(0, (9, 2, 3)), (1, (2, 21, 4)), (2, (3, 1, 1)), (2, (3, 2, 0))]:
        indices, updates = random.integers(-x.shape[axis], x.shape[axis], shape), values(*shape)
        targets = [(*at[:axis], i % x.shape[axis], *at[axis + 1 :]) for at, i in np.ndenumerate(indices)]
        check("ScatterElements", indices, targets, updates, updates.flatten(), axis=axis)
    for depth in range(4):
        sizes = ints(x.shape[:depth])
        indices, updates = random.integers(-sizes, sizes, (2, 7, depth)), values(2, 7, *x.shape[depth:])
        targets = [tuple(row % sizes) for row in indices.reshape(14, depth)]
        check("ScatterND", indices, targets, updates, updates.reshape(14, *x.shape[depth:]))


@pytest.mark.parametrize(
    "reduction, group, expected",
    [
        ("mean", np.int8([127, 127, 126]), 126),
        ("mean", np.int8([-128, -128, -127]), -128),
        ("mean", ints([2**63 - 1, 2**63 - 1, 2**63 - 2]), 2**63 - 2),
        ("mean", ints([-(2**63)] * 3), -(2**63)),
        ("mean", np.uint64([2**64 - 1] * 3), 2**64 - 1),
        ("mean", np.float16([60000] * 4), 60000),
        ("mean", np.array([1, 2, 6], ml_dtypes.bfloat16), 3),
        ("mean", np.float32([3e38] * 2), 3e38),
        ("mean", np.float32([np.inf, -3e38, -3e38]), np.inf),
        ("mean", np.float32([np.inf, 1, -np.inf]), np.nan),
        ("max", np.float32([1, np.nan, 2]), np.nan),
        ("add", np.array([False, True, True]), True),
        ("mul", np.array([True, False, True]), False),
        ("max", np.array([False, True, False]), True),
        ("min", np.array([True, False, True]), False),
        ("mul", np.complex64([1j, 1j, 2]), -2),
        ("mul", np.int8([-1] * 100_001), -1),
    ],
)
def test_scatter_into_one_element(reduction, group, expected):
    inputs = [group[:1], np.zeros(len(group) - 1, np.int64), group[1:]]
    results = run_kiln(*node_model("ScatterElements", inputs, reduction=reduction, opset=29))
    assert_same(results, [np.array([expected], group.dtype)])


@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter(mode):
    starts = ints([1, 0] if mode == "linear" else [4, 13])
    for axis, shape in [(1, (2, 2, 5, 4)), (-2, (2, 3, 3, 4)), (3, (2, 3, 5, 1))]:
        for given in [starts, None]:
            inputs = [normal(2, 3, 5, 4), normal(*shape), given]
            check_node("TensorScatter", inputs, axis=axis, mode=mode, opset=24, reference=run_reference)


def test_compress_and_non_zero():
    x = normal(3, 4)
    for condition in [[True, False, True], [False, True], [False], [True, False, False, False, False]]:
        for axis in [None, 0, -1]:
            check_node("Compress", [x, np.array(condition)], axis=axis)
    for y in [x > 0, np.float32([0, -0.0, np.nan, 2]), np.zeros((2, 2, 2), np.int32), normal(0, 3)]:
        check_node("NonZero", [y])
    # The specification gives a scalar no rows, and ONNX Runtime gives it one.
    assert_same(run_kiln(*node_model("NonZero", [np.float32(2)])), [np.zeros((0, 1), np.int64)])


def test_gradients():
    x = normal(3, 10, dtype=float)
    check_node_gradients("Gather", [x, ints(-2)], axis=1)
    check_node_gradients("Gather", [x, ints([[0, -1], [0, 1]])])
    check_node_gradients("GatherElements", [x, ints([[0, -1], [0, 1]])])
    check_node_gradients("GatherND", [x, ints([[0], [-1], [4]])], batch_dims=1)
    check_node_gradients("Compress", [x, np.array([True, False, True])], axis=1)
    check_node_gradients("ScatterND", [x, ints([[0, 1], [-1, 1]]), normal(2, dtype=float)])
    check_node_gradients("TensorScatter", [x, normal(3, 2, dtype=float), ints([0, 8, 3])], axis=1, opset=24)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_gradients_of_reductions(reduction):
    x, updates = normal(3, 2, dtype=float), normal(4, 2, dtype=float)
    updates[0, 0] = 0
    indices = ints([[0, 1], [0, -1], [-3, 2], [1, 0]])
    check_node_gradients("ScatterElements", [x, indices, updates], reduction=reduction, opset=29)
    check_node_gradients("ScatterND", [x, indices[:, :1], updates], reduction=reduction, opset=29)


@pytest.mark.parametrize(
    "operator, others, settings, cause",
    [
        ("Gather", [ints(3)], {}, "index 3 is out of range"),
        ("Gather", [ints([0, -4])], {}, "index -4 is out of range"),
        ("Gather", [np.float32(0)], {}, "f32"),
        ("GatherElements", [ints([[0, 0, 0]])], {}, "larger on axis 1"),
        ("GatherElements", [ints([0])], {}, "ranks"),
        ("GatherND", [ints([[0], [0]])], {"batch_dims": 1}, "do not share"),
        ("GatherND", [ints([[0, 2]])], {}, "out of range"),
        ("ScatterElements", [ints([[-4]]), normal(1, 1)], {}, "index -4 is out of range"),
        ("ScatterElements", [ints([[3]]), normal(1, 1)], {"reduction": "mul"}, "index 3 is out of range"),
        ("ScatterElements", [ints([[0]]), normal(1, 2)], {}, "must agree"),
        ("ScatterND", [ints([[0]]), normal(1, 3)], {}, r"must be \[1, 2\]"),
        ("ScatterND", [ints([[0]]), normal(2, 1)], {"reduction": "mean"}, r"must be \[1, 2\]"),
        ("TensorScatter", [normal(3, 2), ints([0, 1, 0])], {"axis": 1}, "out of range"),
        ("TensorScatter", [normal(3, 3)], {"axis": 1, "mode": "circular"}, "does not fit"),
        ("Compress", [np.ones(4, bool)], {"axis": 0}, "out of range"),
    ],
)
def test_errors(operator, others, settings, cause):
    with pytest.raises(Failed, match=cause):
        run_kiln(*node_model(operator, [normal(3, 2), *others], opset=29, **settings))


def test_an_empty_tensor_costs_nothing_however_long_its_other_axes():
    x = np.zeros((2**40, 0), np.float32)
    indices = np.zeros(x.shape, np.int64)
    for operator, inputs, attributes in [
        ("ReverseSequence", [x, np.int64([])], {}),
        ("GatherND", [x, indices[..., None]], {"batch_dims": 1}),
        ("ScatterElements", [x, indices, x], {"axis": 1, "reduction": "mul"}),
    ]:
        assert run_kiln(*node_model(operator, inputs, **attributes))[0].shape == x.shape
