"""Arithmetic, logic and activations."""

import math

import ml_dtypes
import numpy as np
import pytest
from harness import Failed, Refused, assert_same, check_node, check_node_gradients, node_model, run_kiln

SIGNED = [np.int8, np.int16, np.int32, np.int64]
INTEGERS = [*SIGNED, np.uint8, np.uint16, np.uint32, np.uint64]
SPECIAL = np.array([-np.inf, -2.5, -1, -0.0, 0, 0.5, 1, 3, np.inf, np.nan], np.float32)


def run(operator, *inputs, opset=29, **settings):
    return run_kiln(*node_model(operator, list(inputs), opset=opset, **settings))


def extremes(dtype):
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 7, info.max - 1, info.max]
    return np.array([value for value in values if value >= info.min], dtype)


@pytest.mark.parametrize("operator", ["Add", "Sub", "Mul", "Div", "Min", "Max", "Less", "GreaterOrEqual", "Equal"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_scalar_on_either_side_is_like_any_tensor(operator, dtype):
    function = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Min": np.minimum}
    function |= {"Max": np.maximum, "Less": np.less, "GreaterOrEqual": np.greater_equal, "Equal": np.equal}
    x = SPECIAL.astype(dtype)
    for other in (dtype(0.3), dtype(-np.inf), dtype(np.nan)):
        for a, b in ((x, other), (other, x)):
            with np.errstate(all="ignore"):
                assert_same(run(operator, a, b), [function[operator](a, b)])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_quotients_and_remainders(dtype):
    a = extremes(dtype)
    b = a[a != 0]

    def table(function):
        return [np.array([[function(int(p), int(q)) % 2**64 for q in b] for p in a], np.uint64).astype(dtype)]

    def truncated(p, q):
        return abs(p) // abs(q) * (1 if (p < 0) == (q < 0) else -1)

    assert_same(run("Div", a[:, None], b), table(truncated))
    assert_same(run("Mod", a[:, None], b), table(lambda p, q: p % q))
    assert_same(run("Mod", a[:, None], b, fmod=1), table(lambda p, q: p - truncated(p, q) * q))
    assert_same(run("Sign", a), [np.sign(a)])
    assert_same(run("Abs", a), [np.abs(a)])
    with pytest.raises(Failed, match="division by zero"):
        run("Div", a, a)


def test_quotients_of_single_sizes():
    for p, q, quotient in ((7, 2, 3), (-7, 2, -3), (7, -2, -3), (-7, -2, 3), (0, 5, 0)):
        assert_same(run("Div", np.int64(p), np.int64([q])), [np.int64([quotient])])
    with pytest.raises(Failed, match="division by zero"):
        run("Div", np.int64(7), np.int64(0))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_mask_of_f32_stays_finite_beside_narrower_scores(dtype):
    scores, lowest = np.array([0, 1], dtype), np.finfo(np.float32).min
    assert_same(run("Where", np.array([True, False]), scores, lowest), [np.float32([0, lowest])])
    assert_same(run("Mul", lowest, scores), [np.float32([0, lowest])])
    for number in (np.float32(-1e4), np.float32(-np.inf)):
        assert_same(run("Min", scores, number), [np.full(2, number, dtype)])


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -0.5, -1, 0, 1, 4, 1.7])
@pytest.mark.parametrize("dtype, rtol", [(np.float16, 1e-3), (np.float32, 3e-7), (np.float64, 1e-15)])
def test_powers(rng, exponent, dtype, rtol):
    x = rng.uniform(-3, 3, (2, 9)).astype(dtype)
    for shape in ((), (1, 1, 1)):
        y = np.full(shape, exponent, dtype)
        with np.errstate(all="ignore"):
            assert_same(run("Pow", x, y, stored=[1]), [(x.astype(np.float64) ** y).astype(dtype)], rtol)


def test_powers_have_the_dtype_of_the_base():
    base = np.arange(-12, 13)[:, None]
    for dtype in (np.int32, np.int64):
        for exponent in (np.arange(8, dtype=kind) for kind in (np.float32, np.uint64, np.int8)):
            assert_same(run("Pow", base.astype(dtype), exponent), [(base ** exponent.astype(int)).astype(dtype)])
    roots = np.arange(2000)
    assert_same(run("Pow", roots**2, np.float32(0.5)), [roots])
    assert_same(run("Pow", np.array([3]), np.array([39.0])), [np.array([3**39])])
    assert_same(run("Pow", np.array([-1, 1, 2]), np.int64(-3)), [np.array([-1, 1, 0])])
    assert_same(run("Pow", np.float32([-1, -1]), np.int64(2**24 + 1)), [np.float32([-1, -1])])
    assert_same(run("Pow", np.float16([-1, 2]), np.array([2049, 3])), [np.float16([-1, 8])])


def test_clip():
    low, high = np.float32(-1), np.float32(0.7)
    x = SPECIAL[:-1]
    for bounds in ([], [low], [None, high], [low, high], [high, low]):
        check_node("Clip", [x, *bounds], rtol=0, atol=0)
        check_node("Clip", [np.arange(-4, 5), *[b if b is None else np.int64(3 * b) for b in bounds]])
    check_node("Clip", [x], opset=10, min=-1.0)
    assert_same(run("Clip", SPECIAL, low[None], high[None]), [np.clip(SPECIAL, low, high)])
    with pytest.raises(Failed, match="Clip"):
        run("Clip", x, x)


def test_sums_of_halves_are_rounded_once():
    parts = [np.float16([60000]), np.float16([60000]), np.float16([-60000])]
    assert_same(run("Sum", *parts), parts[:1])
    assert_same(run("Mean", *parts[:2]), parts[:1])


@pytest.mark.parametrize("operator", ["Sum", "Mean", "Min", "Max"])
def test_any_number_of_inputs(rng, operator):
    inputs = [rng.standard_normal(shape, np.float32) for shape in ((3,), (), (2, 1), (4, 1, 1))]
    for count in range(1, 5):
        check_node(operator, inputs[:count])


def test_special_values():
    assert_same(run("Sign", SPECIAL), [np.sign(SPECIAL)])
    for negative in (0, 1):
        for positive in (0, 1):
            check_node("IsInf", [SPECIAL], detect_negative=negative, detect_positive=positive)


def test_where_broadcasts_all_three():
    condition = np.array([[True], [False]])
    for dtype in (np.float32, np.float16, np.int64, bool):
        for a, b in ((np.arange(3), 7), (7, np.arange(3)), (0, 7)):
            a, b = np.asarray(a).astype(dtype), np.asarray(b).astype(dtype)
            assert_same(run("Where", condition, a, b), [np.where(condition, a, b)])
    assert_same(run("Where", condition, np.float16([1]), np.float16(-np.inf)), [np.float16([[1], [-np.inf]])])


def gelu(x):
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def tanh_gelu(x):
    return x / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


ACTIVATIONS = [
    ("LeakyRelu", {"alpha": 1.5}, lambda x: np.where(x > 0, x, 1.5 * x)),
    ("Elu", {"alpha": 0.75}, lambda x: np.where(x > 0, x, 0.75 * np.expm1(x))),
    ("Selu", {"alpha": 2.0, "gamma": 3.0}, lambda x: 3 * np.where(x > 0, x, 2 * np.expm1(x))),
    ("Celu", {"alpha": 2.0}, lambda x: np.where(x > 0, x, 2 * np.expm1(x / 2))),
    ("Gelu", {}, gelu),
    ("Gelu", {"approximate": "tanh"}, tanh_gelu),
    ("HardSigmoid", {"alpha": 0.25, "beta": 0.375}, lambda x: np.clip(x / 4 + 0.375, 0, 1)),
    ("HardSwish", {}, lambda x: x * np.clip((x + 3) / 6, 0, 1)),
    ("Swish", {}, lambda x: x / (1 + np.exp(-x))),
    ("Swish", {"alpha": -0.5}, lambda x: x / (1 + np.exp(x / 2))),
    ("Mish", {}, lambda x: x * np.tanh(np.logaddexp(x, 0))),
    ("Softplus", {}, lambda x: np.logaddexp(x, 0)),
    ("Softsign", {}, lambda x: x / (1 + abs(x))),
    ("Shrink", {"bias": 0.5, "lambd": 1.5}, lambda x: np.where(abs(x) > 1.5, x - 0.5 * np.sign(x), 0)),
    ("ThresholdedRelu", {"alpha": -0.5}, lambda x: np.where(x > -0.5, x, 0)),
    ("com.microsoft.Gelu", {}, gelu),
    ("com.microsoft.FastGelu", {}, tanh_gelu),
    ("com.microsoft.QuickGelu", {"alpha": 1.75}, lambda x: x / (1 + np.exp(-1.75 * x))),
]


@pytest.mark.parametrize("operator, attributes, function", ACTIVATIONS, ids=[row[0] for row in ACTIVATIONS])
def test_activations(rng, operator, attributes, function):
    values = np.append(rng.uniform(-4, 4, 30), [0, 21])
    for dtype, rtol in ((ml_dtypes.bfloat16, 8e-3), (np.float16, 1e-3), (np.float32, 5e-6), (np.float64, 1e-13)):
        x = values.astype(dtype)
        assert_same(run(operator, x, **attributes), [function(x.astype(np.float64)).astype(dtype)], rtol)
    check_node_gradients(operator, [values[:6]], opset=29, **attributes)


def test_activations_of_two_inputs(rng):
    x = rng.standard_normal((2, 3, 4), np.float32)
    for shape in ((), (4,), (3, 1), (2, 3, 4)):
        check_node("PRelu", [x, rng.standard_normal(shape, np.float32)])
    check_node("com.microsoft.BiasGelu", [x, x[0, 0]])
    check_node("com.microsoft.FastGelu", [x, x[0, 0]])
    check_node("com.microsoft.QuickGelu", [x])
    for operator in ("GeGLU", "SwiGLU"):
        with pytest.raises(Failed, match="same shape"):
            run(operator, x, x[0])


def test_activations_of_integers():
    x = np.arange(-5, 6, dtype=np.int32)
    check_node("Shrink", [x], bias=1.5, lambd=2.5)
    assert_same(run("Shrink", extremes(np.int64), lambd=1.5), [extremes(np.int64) * [1, 1, 1, 1, 0, 0, 0, 1, 1, 1, 1]])
    assert_same(run("PRelu", x, np.int32([3])), [np.where(x < 0, 3 * x, x)])
    assert_same(run("Relu", x), [np.maximum(x, 0)])


@pytest.mark.parametrize(
    "operator", ["Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Mean", "Clip", "PRelu"]
)
def test_gradients_reach_a_scalar_too(rng, operator):
    x = rng.uniform(0.5, 3, (2, 3)) * (-1 if operator == "PRelu" else 1)
    check_node_gradients(operator, [x, np.array(2.0)], opset=29)


def test_unknown_choices_are_refused_at_load():
    with pytest.raises(Refused, match="Gelu.*approximate"):
        run("Gelu", SPECIAL, approximate="sigmoid")
    with pytest.raises(Refused, match="BitShift.*direction"):
        run("BitShift", np.uint8(1), np.uint8(1), direction="UP")
