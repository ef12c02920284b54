"""Exported norms, GELU and attention are replaced by Kiln's operations, but only where those mean the same."""

import itertools
import math

import numpy as np
import pytest
from harness import DEVICE, Failed, assert_same, make_model, run_kiln
from onnx import TensorProto, helper

random = np.random.default_rng(0)
LOWEST = float(np.finfo(np.float32).min)


def normal(*shape):
    return random.standard_normal(shape)


class Graph:
    """`g.Add(x, 1.0)` adds a node. A float or a list is a constant, and an array is an input."""

    def __init__(self, dtype, opset):
        self.dtype, self.opset = dtype, opset
        self.nodes, self.inputs, self.constants = [], {}, {}

    def value(self, x):
        if isinstance(x, str):
            return x
        name = f"x{len(self.inputs) + len(self.constants)}"
        array = np.asarray(x)
        known = self.inputs if isinstance(x, np.ndarray) else self.constants
        known[name] = array.astype(self.dtype) if array.dtype == float else array
        return name

    def __getattr__(self, operator):
        def add(*inputs, **attributes):
            if operator == "ReduceMean" and self.opset >= 18:
                inputs += (attributes.pop("axes"),)
            name = f"y{len(self.nodes)}"
            self.nodes.append(helper.make_node(operator, [self.value(x) for x in inputs], [name], **attributes))
            return name

        return add


@pytest.fixture
def steps(tmp_path):
    """Checks that the optimizations change no result of a graph, and gives the types of the nodes that ran."""

    def run(build, *arguments, dtype=np.float32, opset=17, gradients=False, **settings):
        g = Graph(dtype, opset)
        outputs = build(g, *arguments, **settings)
        model = make_model(g.nodes, g.inputs, [outputs] if isinstance(outputs, str) else outputs, g.constants, opset)
        inputs = list(g.inputs.values())
        actual = run_kiln(model, inputs, steps=tmp_path / "steps", gradients=gradients)
        tolerance = 200 * np.finfo(dtype).eps if dtype != np.float16 else 0.02
        assert_same(actual, run_kiln(model, inputs, optimize=False), tolerance, tolerance)
        return set((tmp_path / "steps").read_text().split())

    return run


def norm(g, x, centered=True, axes=(-1,), exponent=2.0, epsilon=1e-3, form="divide", mean_axes=None, keepdims=1):
    x = g.value(x)
    if centered:
        x = g.Sub(x, g.ReduceMean(x, axes=list(mean_axes or axes)))
    square = g.Pow(x, exponent) if exponent else g.Mul(x, x)
    total = g.Add(g.ReduceMean(square, axes=list(axes), keepdims=keepdims), epsilon)
    if form == "power":
        return g.Mul(g.Pow(total, -0.5), x)
    root = g.Sqrt(total)
    if form == "divide":
        return g.Div(x, root)
    return g.Mul(x, g.Reciprocal(root) if form == "reciprocal" else g.Div(1.0, root))


@pytest.mark.parametrize(("centered", "name"), [(True, "kiln.LayerNorm"), (False, "kiln.RmsNorm")])
def test_norms(steps, centered, name):
    def affine(g, weight, bias=None, **settings):
        y = g.Mul(normal(*weight), norm(g, normal(2, 3, 8), centered, **settings))
        return g.Add(y, normal(*bias)) if bias else y

    for form, exponent, opset in itertools.product(["divide", "reciprocal", "one", "power"], [2.0, None], [13, 18]):
        assert steps(affine, (8,), exponent=exponent, form=form, opset=opset) == {name}
    for axes, weight, bias in itertools.product([(2,), (-1, 1)], [(8,), (3, 8), (2, 1, 8)], [(8,), (4, 1, 1, 1)]):
        assert steps(affine, weight, bias, axes=axes) == ({name} if centered else {name, "Add"})
    assert name in steps(affine, (8,), (8,), dtype=np.float64, gradients=True)


@pytest.mark.parametrize(
    "change", [{"axes": (1,)}, {"exponent": 4.0}, {"epsilon": 0.0}, {"epsilon": normal(4) ** 2}, {"keepdims": 0}]
)
def test_near_misses_of_norms(steps, change):
    assert "Sqrt" in steps(norm, normal(4, 4, 4), **change)


def test_a_mean_over_other_axes_is_kept(steps):
    assert steps(norm, normal(4, 4), mean_axes=(0,)) == {"ReduceMean", "Sub", "kiln.RmsNorm"}


def gelu(g, x, form, order=0, half=0.5, root=2**0.5, other=None):
    x = g.value(x)
    slope = math.sqrt(2 / math.pi)
    curves = {
        "divide": lambda: g.Erf(g.Div(other or x, root)),
        "multiply": lambda: g.Erf(g.Mul(math.sqrt(0.5), x)),
        "power": lambda: g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), slope)),
        "cube": lambda: g.Tanh(g.Mul(slope, g.Add(x, g.Mul(0.044715, g.Mul(x, g.Mul(x, x)))))),
        "factored": lambda: g.Tanh(g.Mul(g.Mul(x, slope), g.Add(1.0, g.Mul(g.Mul(0.044715, x), x)))),
    }
    a, b, c = np.roll(np.array([x, g.Add(curves[form](), 1.0), half], object), order)
    return g.Mul(g.Mul(a, b), c)


@pytest.mark.parametrize("form", ["divide", "multiply", "power", "cube", "factored"])
def test_gelu(steps, form):
    for order, dtype in itertools.product(range(3), [np.float16, np.float32, np.float64]):
        ran = steps(gelu, 3 * normal(9), form, order, dtype=dtype, gradients=dtype == np.float64)
        assert ran == {"kiln.Gelu"}


def test_near_misses_of_gelu(steps):
    for change in [{"half": 0.49999997}, {"half": [[0.5]]}, {"root": 1.4142}]:
        assert "Erf" in steps(gelu, normal(9), "divide", **change)
    assert "Erf" in steps(lambda g: gelu(g, normal(9), "divide", other=g.value(normal(9))))
    assert "Erf" in steps(gelu, normal(9), "divide", root=float(np.float32(math.sqrt(2))), dtype=np.float64)


def test_a_pattern_in_a_branch(steps):
    def build(g):
        x = g.value(normal(9))
        result = helper.make_empty_tensor_value_info(gelu(g, x, "divide"))
        branch = helper.make_graph(g.nodes, "branch", [], [result])
        g.nodes = [helper.make_node("If", [g.value(np.array(True))], ["y"], then_branch=branch, else_branch=branch)]
        return "y"

    assert steps(build) == {"If", "kiln.Gelu"}


def attention(g, scale="after", mask=None, guard=False, axis=3, cast=None, q=None, k=None, v=None, also=None):
    q, k, v = (normal(2, 4, n, 4) if x is None else x for x, n in [(q, 3), (k, 5), (v, 5)])
    if scale == "merged":
        k = g.Reshape(g.Transpose(g.Reshape(k, [8, 5, 4]), perm=[0, 2, 1]), [2, 4, 4, 5])
    else:
        k = g.Transpose(k, perm=[0, 1, 3, 2])
    if scale in ("before", "merged"):
        q, k = g.Mul(np.array([0.7]), q), g.Mul(k, 0.7)
    scores = g.MatMul(q, k)
    if scale == "after" or not isinstance(scale, str):
        scores = g.Div(scores, 2.0 if scale == "after" else scale[0])
    weights = g.Softmax(mask(g, scores) if mask else scores, **({} if axis is None else {"axis": axis}))
    if guard:
        weights = g.Where(g.IsNaN(weights), 0.0, weights)
    for to in cast or []:
        weights = g.Cast(weights, to=to)
    y = g.MatMul(weights, v)
    return [y, weights] if also else y


def is_fused(ran):
    return "kiln.Attention" in ran and "Softmax" not in ran


def added(mask):
    return lambda g, scores: g.Add(mask, scores)


def filled(hidden, fill):
    return lambda g, scores: g.Where(hidden, fill, scores)


def expanded_to_scores(g, scores):
    return g.Where(g.Expand(PADDING, g.Shape(scores)), LOWEST, scores)


def causal_and_padded(padding):
    return lambda g, scores: g.Add(g.Where(~FUTURE, scores, LOWEST), np.where(padding, LOWEST, 0))


FUTURE = np.triu(np.ones((3, 5), bool), 3)
PADDING = np.arange(5) >= np.array([4, 2]).reshape(2, 1, 1, 1)
BLIND = np.broadcast_to([[False], [True], [False]], (3, 5))
on_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="other devices run the original nodes")


@on_cpu
@pytest.mark.parametrize("scale", ["none", "after", "before", "merged"])
def test_attention(steps, scale):
    masks = [None, added(normal(4, 3, 5)), added(np.where(PADDING, LOWEST, 0)), added(np.where(FUTURE, -np.inf, 0))]
    masks += [added(np.where(BLIND, LOWEST, 0)), filled(FUTURE, -np.inf), filled(PADDING, -1e4), expanded_to_scores]
    for mask, guard in itertools.product([*masks, causal_and_padded(PADDING)], (False, True)):
        assert is_fused(steps(attention, scale, mask, guard))


@on_cpu
@pytest.mark.parametrize("penalty", [0.0, -3.0, -1e4, LOWEST, -np.inf])
def test_masks_of_many_queries(steps, penalty):
    hidden = normal(70, 5) > 0
    hidden[:, 2] = False
    mask = np.where(hidden, penalty, 0)
    assert is_fused(steps(attention, mask=added(mask), q=normal(2, 4, 70, 4)))
    assert is_fused(steps(attention, mask=added(mask + np.eye(70, 5)), q=normal(2, 4, 70, 4)))
    # These scores are large enough to outweigh a penalty of 10,000.
    keys = np.broadcast_to([[1.0], [2], [-1], [3], [4]], (2, 4, 5, 4))
    assert is_fused(steps(attention, mask=added(mask), q=np.full((2, 4, 70, 4), 4096.0), k=keys))


@on_cpu
def test_attention_in_other_forms(steps):
    assert is_fused(steps(attention, axis=None, cast=[TensorProto.FLOAT]))
    assert is_fused(steps(attention, cast=[TensorProto.FLOAT, TensorProto.FLOAT16], dtype=np.float16))
    assert is_fused(steps(attention, k=normal(2, 1, 5, 4), v=normal(1, 4, 5, 2), opset=11))
    assert is_fused(steps(lambda g: attention(g, q=g.Mul(normal(2, 4, 3, 4), normal(4)))))
    assert is_fused(steps(attention, mask=added(np.where(BLIND, -np.inf, 0)), guard=True))


@pytest.mark.parametrize("scale", ["after", "merged"])
@pytest.mark.parametrize("shape", [(2, 2, 1, 5, 4), (2, 1, 2, 5, 4), (1, 2, 2, 5, 4), (2, 2, 2, 1, 4)])
def test_repeated_heads(steps, scale, shape):
    def repeated(g):
        return g.Reshape(g.Expand(normal(*shape), [2, 2, 2, 5, 4]), [2, 4, 5, 4])

    assert "kiln.Attention" in steps(lambda g: attention(g, scale, k=repeated(g), v=repeated(g)))
    assert "kiln.Attention" in steps(lambda g: attention(g, scale, k=repeated(g)))
    steps(lambda g: attention(g, scale, k=repeated(g), v=repeated(g)), dtype=np.float64, gradients=True)


@pytest.mark.parametrize(
    "change",
    [
        {"axis": 2},
        {"also": True},
        {"scale": [normal(4, 1, 1)]},
        {"scale": [0.0]},
        {"cast": [TensorProto.FLOAT16, TensorProto.FLOAT]},
        {"mask": added(normal(2, 1, 1, 3, 5))},
        {"mask": added(np.where(BLIND, -np.inf, 0))},
        {"mask": filled(BLIND, -np.inf)},
        {"mask": filled(BLIND, LOWEST)},
        {"mask": filled(FUTURE, -5.0)},
        {"mask": filled(FUTURE, -1e4), "q": np.full((2, 4, 3, 4), -1e4), "k": np.ones((2, 4, 5, 4))},
        {"mask": causal_and_padded(np.arange(5) < 3)},
        {"guard": True, "q": np.full((2, 4, 3, 4), np.nan)},
        {"q": normal(2, 1, 3, 4)},
        {"q": normal(2, 4, 0, 4)},
    ],
)
def test_near_misses_of_attention(steps, change):
    assert "Softmax" in steps(attention, **change)


def test_an_old_softmax_takes_all_the_axes_after_the_first(steps):
    assert "Softmax" in steps(attention, axis=None, opset=11)


def test_heads_that_matmul_cannot_broadcast_are_an_error(steps):
    with pytest.raises(Failed, match="do not broadcast"):
        steps(attention, k=normal(2, 2, 5, 4), v=normal(2, 2, 5, 4))


@pytest.mark.parametrize("mask", [added(normal(3, 5)), filled(FUTURE, -1e9)])
def test_gradients_of_attention(steps, mask):
    steps(attention, "before", mask, guard=True, dtype=np.float64, gradients=True)
    steps(attention, [np.array(2.0)], mask, dtype=np.float64, gradients=True)
