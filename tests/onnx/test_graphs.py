"""The structure of a model: its functions, the order of its nodes, and the merging of duplicates."""

import numpy as np
import onnx.parser
import pytest
from harness import Refused, assert_same, check_model, run_kiln

X = np.float32([[1, -2, 3], [-4, 5, -6]])
IMPORTS = 'opset_import: ["" : 21, "local" : 1]'


def parsed(graph, *functions):
    definitions = "".join(f'\n<domain: "local", {IMPORTS}> {function}' for function in functions)
    return onnx.parser.parse_model(f"<ir_version: 10, {IMPORTS}> test {graph} {definitions}")


def expect(model, inputs, expected):
    check_model(model, inputs, reference=lambda *_: expected)


def leaky(x, slope):
    return np.where(x < 0, x * np.float32(slope), x)


LEAKY = "Leaky<slope: float = 0.5>(x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"


def test_attributes_by_reference_and_their_defaults():
    model = parsed(
        """(float[2, 3] x) => (given, own_default, operator_default, constant) {
            given = local.Leaky<slope = 0.25>(x)
            own_default = local.Leaky(x)
            operator_default = local.Bare(x)
            constant = local.Shift<by = float[3] {1, 2, 3}>(x)
        }""",
        LEAKY,
        "Bare<slope>(x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }",
        "Shift<by>(x) => (y) { c = Constant<value: tensor = @by>() y = Add(x, c) }",
    )
    expect(model, [X], [leaky(X, 0.25), leaky(X, 0.5), leaky(X, 0.01), X + np.float32([1, 2, 3])])


def test_nested_calls_pass_attributes_on():
    model = parsed(
        "(float[2, 3] x) => (y, z) { y = local.Twice<first = 2.0>(x) z = local.Twice(x) }",
        "Twice<first>(x) => (y) { t = local.Leaky<slope: float = @first>(x) y = local.Leaky<slope = 3.0>(t) }",
        LEAKY,
    )
    expect(model, [X], [leaky(X, 6), leaky(X, 1.5)])


def test_overloads():
    model = parsed(
        "(float[2, 3] x) => (y, z) { y = local.F(x) z = local.F(x) }",
        "F(x) => (y) { y = Neg(x) }",
        "F(x) => (y) { y = Abs(x) }",
    )
    model.functions[1].overload = model.graph.node[1].overload = "second"
    expect(model, [X], [-X, abs(X)])
    model.graph.node[1].overload = "third"
    with pytest.raises(Refused, match=r"local\.F"):
        run_kiln(model, [X])


def test_a_function_has_its_own_opset():
    model = parsed("(float[2, 3] x) => (y) { y = local.Old(x) }", "Old(x) => (y) { y = Unsqueeze<axes = [0]>(x) }")
    model.functions[0].opset_import[0].version = 11
    expect(model, [X], [X[None]])


def test_inputs_and_outputs_that_are_left_out():
    model = parsed(
        """(float[2, 3] x, float bound) => (low, high, neither, second) {
            low = local.Limit(x, bound)
            high = local.Outer(x, "", bound)
            neither = local.Outer(x)
            "", second = local.Limit(x, bound)
        }""",
        "Limit(x, a, b) => (y, z) { y = Clip(x, a, b) z = Neg(y) }",
        "Outer(x, a, b) => (y) { y = local.Limit(x, a, b) }",
    )
    expect(model, [X, np.float32(2)], [X.clip(2, None), X.clip(None, 2), X, -X.clip(2, None)])


def test_calls_within_graphs_within_functions():
    model = parsed(
        "(float[2, 3] x, int64 n) => (y, z) { y = local.Repeat<k = 2.0>(x, n) z = local.Repeat<k = 0.5>(y, n) }",
        """Repeat<k>(x, n) => (y) {
            y = Loop(n, "", x) <body = g (i, c, p) => (c, q) {
                t = local.Leaky<slope: float = @k>(p)
                q = Add(t, x)
            }>
        }""",
        LEAKY,
    )
    y = leaky(leaky(X, 2) + X, 2) + X
    expect(model, [X, 2], [y, leaky(leaky(y, 0.5) + y, 0.5) + y])


@pytest.mark.parametrize("choice", [True, False])
def test_a_graph_as_an_attribute_reads_the_values_of_the_caller(choice):
    model = parsed(
        """(bool c, float[2, 3] x) => (y) {
            t = Neg(x)
            y = local.Choose<first = g () => (a) { a = Add(t, t) }>(c, x)
        }""",
        """Choose<first>(c, x) => (y) {
            t = Abs(x)
            y = If(c) <then_branch: graph = @first, else_branch = g () => (b) { b = Identity(t) }>
        }""",
    )
    expect(model, [choice, X], [-2 * X if choice else abs(X)])


def test_a_function_that_calls_itself_is_refused():
    model = parsed(
        "(float[2, 3] x) => (y) { y = local.F(x) }", "F(x) => (y) { y = local.G(x) }", "G(x) => (y) { y = local.F(x) }"
    )
    with pytest.raises(Refused, match="calls itself"):
        run_kiln(model, [X])


def test_nodes_in_any_order():
    model = parsed(
        """(bool c, float[2, 3] x) => (y) {
            y = Sub(chosen, x)
            chosen = If(c) <
                then_branch = g1 () => (a) { a = Mul(inner, late) inner = Neg(x) },
                else_branch = g2 () => (b) { b = Identity(x) }>
            late = local.Backwards(shifted)
            shifted = Add(x, one)
            one = Constant<value_float = 1.0>()
        }""",
        "Backwards(x) => (y) { y = Add(t, t) t = Abs(x) }",
    )
    random = np.random.default_rng(0)
    for _ in range(8):
        expect(model, [True, X], [-X * 2 * abs(X + 1) - X])
        nodes = [model.graph.node.pop() for _ in range(5)]
        model.graph.node.extend(nodes[i] for i in random.permutation(5))


def test_a_cycle_through_a_branch_is_refused():
    model = parsed("""(bool c) => (y) {
        y = Not(z)
        z = If(c) <then_branch = g1 () => (a) { a = Not(y) }, else_branch = g2 () => (b) { b = Not(c) }>
    }""")
    with pytest.raises(Refused, match="cycle"):
        run_kiln(model, [True])


def test_outputs_may_be_inputs_constants_and_each_other():
    model = parsed("""(float[2, 3] x) => (x, same, a, b, c, d) <int64[1] c = {7}> {
        same = Identity(x)
        a = Neg(x)
        b = Neg(same)
        d = Constant<value_ints = [7]>()
    }""")
    expect(model, [X], [X, X, -X, -X, np.int64([7]), np.int64([7])])


def test_what_only_looks_alike_is_not_merged():
    model = parsed("""(float[2, 3] x) => (a, b, c, d, e, f, g, h, i, j) <
            float zero = {0.0}, float minus_zero = {-0.0}, float[1] vector = {0.0},
            int64 g = {9007199254740992}, int64 h = {9007199254740993}, int32 i = {1}, int64 j = {1}> {
        a = Div(x, zero)
        b = Div(x, minus_zero)
        c = Shape(zero)
        d = Shape(vector)
        e, rest = Split<num_outputs = 2, axis = 0>(x)
        f, other = Split<num_outputs = 2, axis = 1>(x)
    }""")
    numbers = [np.int64(2**53), np.int64(2**53 + 1), np.int32(1), np.int64(1)]
    expect(model, [X], [X * np.inf, X * -np.inf, np.int64([]), np.int64([1]), X[:1], X[:, :2], *numbers])


def test_random_nodes_are_neither_merged_nor_folded():
    draw = "If(go) <then_branch = g () => (r) { r = RandomUniformLike(x) }, else_branch = g () => (x) {}>"
    model = parsed(f"""(float[2, 3] x) => (a, b, c, d, passes) <bool go = {{1}}, int64 n = {{2}}> {{
        a = RandomUniformLike(x)
        b = RandomUniformLike(x)
        c = {draw}
        d = {draw}
        passes = Loop(n, go) <body = g (i, more) => (more, r) {{ r = RandomUniform<shape = [2, 3]>() }}>
    }}""")
    *draws, passes = run_kiln(model, [X])
    assert len({draw.tobytes() for draw in [*draws, *passes]}) == 6


def test_an_input_with_a_default_is_not_folded():
    model = parsed("(int64[1] n) => (y) <int64[1] n = {2}, int64[1] two = {2}> { y = Mul(n, two) }")
    assert_same(run_kiln(model, [None]), [np.int64([4])])
    assert_same(run_kiln(model, [np.int64([5])]), [np.int64([10])])
