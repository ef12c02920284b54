"""If, Loop and Scan, and the sequences and optionals that they carry."""

import numpy as np
import onnx.parser
import pytest
from harness import Failed, assert_same, check_model, check_node, node_model, run_kiln

X = np.random.default_rng(0).normal(size=(3, 4))


def parsed(graph, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> test {graph}')


def check_with_gradients(model, inputs):
    inputs = [np.asarray(x) for x in inputs]
    check_model(model, inputs, rtol=1e-12, atol=1e-12)
    run_kiln(model, inputs, gradients=True)


@pytest.mark.parametrize("outer", [True, False])
@pytest.mark.parametrize("inner", [True, False])
def test_nested_branches_read_outer_values(outer, inner):
    model = parsed("""(bool outer, bool[1] inner, double[3, 4] x) => (y, z, w) {
        dies = Mul(x, x)
        lives = Neg(x)
        y, z = If(outer) <
            then_branch = g1 () => (a, b) {
                a = If(inner) <
                    then_branch = g2 () => (c) { c = Mul(dies, lives) },
                    else_branch = g3 () => (d) { d = Identity(dies) }>
                b = Add(a, dies)
            },
            else_branch = g4 () => (e, f) {
                e = Identity(lives)
                f = Transpose(x)
            }>
        w = Add(y, lives)
    }""")
    check_with_gradients(model, [outer, [inner], X])


def test_a_branch_that_is_not_taken_may_be_wrong():
    model = parsed("""(bool wrong) => (y) {
        y = If(wrong) <
            then_branch = g1 () => (a) <int64[2] table = {1, 2}, int64 index = {5}> { a = Gather(table, index) },
            else_branch = g2 () => (b) { b = Constant<value_int = 7>() }>
    }""")
    assert_same(run_kiln(model, [False]), [np.int64(7)])
    with pytest.raises(Failed, match=r"\(If\).*\(Gather\): index 5"):
        run_kiln(model, [True])


@pytest.mark.parametrize("count, go", [(0, True), (-1, True), (3, False), (1, True), (3, True), (100, True)])
def test_loop_with_count_and_condition(count, go):
    model = parsed("""(int64 count, bool go, double[3, 4] x) => (a, b, all, passes) <int64 last = {4}> {
        scale = Sin(x)
        a, b, all, passes = Loop(count, go, x, scale) <
            body = g (int64 i, bool c, p, q) => (bool more, next_p, next_q, double[3, 4] each, int64 pass) {
                more = Less(i, last)
                next_p = Identity(q)
                next_q = Mul(p, scale)
                each = Add(next_q, p)
                pass = Identity(i)
            }>
    }""")
    check_with_gradients(model, [count, go, X])


@pytest.mark.parametrize("count, go, passes", [("", "go", 3), ("", "", 3), ("count", "", 3)])
def test_loop_with_inputs_left_out(count, go, passes):
    model = parsed(f"""(int64 count, bool go) => (all) <int64 last = {{2}}> {{
        all = Loop("{count}", "{go}") <body = g (i, c) => (more, i) {{ more = Less(i, last) }}>
    }}""")
    assert_same(run_kiln(model, [5, True]), [np.arange(passes)])


def test_a_body_may_declare_its_counter_as_a_vector():
    model = parsed("""(int64[1] count, bool[1] go) => (all, flags) {
        all, flags = Loop(count, go) <body = g (int64[1] i, bool[1] c) => (bool[1] more, int64[1] j, bool[1] d) {
            more = Identity(c)
            j = Identity(i)
            d = Not(c)
        }>
    }""")
    check_model(model, [np.int64([3]), np.array([True])])


def test_nested_loops_with_a_growing_value():
    model = parsed("""(int64 count, double[3, 4] x) => (y) <bool go = {1}> {
        y = Loop(count, go, x) <body = g1 (int64 i, bool c, double[?, 4] grown) => (bool c1, double[?, 4] longer) {
            c1 = Identity(c)
            row = Gather(grown, i)
            part = Loop(i, go, x) <body = g2 (int64 j, bool d, double[3, 4] p) => (bool d1, double[3, 4] q) {
                d1 = Identity(d)
                q = Mul(p, row)
            }>
            longer = Concat<axis = 0>(grown, part)
        }>
    }""")
    check_with_gradients(model, [4, X])


def test_a_value_that_is_changed_in_a_loop_stays_for_its_other_readers():
    model = parsed("""(int64 count, double[3, 4] x) => (y, before, all, again) <bool go = {1}, int64[1] zero = {0}> {
        before = Neg(x)
        captured = Sin(x)
        y, all, again = Loop(count, go, before) <body = g (int64 i, bool c, double[3, 4] p) => (bool c1, q, old, r) {
            c1 = Identity(c)
            at = Unsqueeze(i, zero)
            old = Gather(p, zero)
            row = Gather(captured, i)
            q = ScatterND<reduction = "add">(p, at, row)
            r = ScatterND(captured, zero, row)
        }>
    }""")
    check_with_gradients(model, [3, X])


def test_a_sequence_that_is_changed_stays_for_its_other_readers():
    model = parsed("""(int64 count, double[3, 4] x) => (rows, more, fewer, joined) <bool go = {1}, int64 at = {-1}> {
        rows = SplitToSequence<keepdims = 0>(x)
        same = Identity(rows)
        fewer = SequenceErase(same)
        more = Loop(count, go, rows) <body = g (int64 i, bool c, s) => (bool c1, t) {
            c1 = Identity(c)
            last = SequenceAt(s, at)
            new = Sin(last)
            t = SequenceInsert(s, new, i)
        }>
        joined = ConcatFromSequence<axis = -1, new_axis = 1>(more)
    }""")
    check_with_gradients(model, [3, X])


@pytest.mark.parametrize("axes, directions", [("0, 1", "0, 1"), ("-2, -1", "1, 0")])
def test_scan(axes, directions):
    model = parsed(f"""(double[4] start, double[3, 4] x, double[4, 3] z) => (last, states, inputs) {{
        bias = Sin(start)
        last, states, inputs = Scan(start, x, z) <
            num_scan_inputs = 2, scan_input_axes = [{axes}], scan_input_directions = [{directions}],
            scan_output_axes = [{axes}], scan_output_directions = [{directions}],
            body = g (double[4] h, double[4] a, double[4] b) => (double[4] next, double[4] state, double[4] input) {{
                product = Mul(h, a)
                next = Add(product, bias)
                state = Identity(next)
                input = Sub(a, b)
            }}>
    }}""")
    check_with_gradients(model, [X[0], X, X.T * 2])


SUMS = """(double[2] start, double[?, 2] x, double[?, 2] z) => (last, sums) {
    last, sums = Scan(start, x, z) <num_scan_inputs = 2, scan_output_axes = [1],
        body = g (h, a, b) => (next, double[2] next) { next = Sum(h, a, b) }>
}"""


def test_scan_of_nothing():
    assert_same(run_kiln(parsed(SUMS), [np.ones(2), np.ones((0, 2)), np.ones((0, 2))]), [np.ones(2), np.ones((2, 0))])


def test_scan_of_a_batch():
    graph = """(int64[3] lengths, double[3, 1] start, double[3, 4, 1] x) => (last, sums) {
        last, sums = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1],
            body = g (double[1] h, double[1] a) => (double[1] next, double[1] each) {
                next = Add(h, a)
                each = Identity(next)
            }>
    }"""
    check_with_gradients(parsed(graph, opset=8), [[4, 1, 2], X[:, :1], X[..., None]])


def test_errors_in_loops():
    with pytest.raises(Failed, match="3 and 2 entries"):
        run_kiln(parsed(SUMS), [np.ones(2), np.ones((3, 2)), np.ones((2, 2))])
    for body, cause in [
        ("(i, c) => (c, n) { k = Identity(n) }", "takes 2 inputs, and is given 3"),
        ("(i, c, p) => (c) { k = Identity(n) }", "needs at least 2"),
        ("(i, c, p) => (c, p, r) { r = Range(i, n, one) }", "one shape"),
        ("(i, c, p) => (c, p, s) { s = SequenceEmpty() }", "not a tensor"),
    ]:
        model = parsed(f'(int64 n) => (y, z) <int64 one = {{1}}> {{ y, z = Loop(n, "", n) <body = g {body}> }}')
        with pytest.raises(Failed, match=cause):
            run_kiln(model, [2])


def test_sequence_positions():
    tensors = [X[:1], X[:2], X]
    for position in range(-3, 3):
        check_node("SequenceAt", [tensors, np.int32(position)])
        check_node("SequenceErase", [tensors, np.int64(position)])
    for position in [None, *map(np.int64, range(-3, 4))]:
        check_node("SequenceInsert", [tensors, -X, position])
    for operator, others in [("SequenceAt", [3]), ("SequenceErase", [-4]), ("SequenceInsert", [X, 4])]:
        with pytest.raises(Failed, match="out of range for a sequence of 3"):
            run_kiln(*node_model(operator, [tensors, *others]))
    with pytest.raises(Failed, match="out of range for a sequence of 0"):
        run_kiln(parsed("() => (y) { none = SequenceEmpty() y = SequenceErase(none) }"), [])


def test_split_to_sequence_and_back():
    for sizes in [None, np.int64(3), np.int32(9), np.int64([1, 0, 3])]:
        check_node("SplitToSequence", [X, sizes], axis=-1)
    check_node("SplitToSequence", [X, np.int64([1, 2])], keepdims=0)
    check_node("SplitToSequence", [X[:0]])
    for axis in range(-2, 2):
        for new_axis in [0, 1]:
            check_node("ConcatFromSequence", [[X, -X]], axis=axis, new_axis=new_axis)


def test_sequence_map():
    model = parsed("""(seq(double[?, 4]) xs, seq(double[4]) ys, double[4] z) => (sums, sizes) {
        outer = Neg(z)
        sums, sizes = SequenceMap(xs, ys, z) <
                body = g (double[?, 4] a, double[4] b, double[4] c) => (double[?, 4] s, int64 n) {
            p = Mul(a, outer)
            s = Sum(p, b, c)
            n = Size(a)
        }>
    }""")
    check_model(model, [[X, X[:1]], [X[1], X[2]], X[0]])
    assert_same(run_kiln(model, [[], [], X[0]]), [[], []])
    with pytest.raises(Failed, match="input 1 has 1"):
        run_kiln(model, [[X, X], [X[0]], X[0]])


def test_optionals():
    model = parsed("""(optional(double[3, 4]) maybe) => (y) {
        has = OptionalHasElement(maybe)
        y = If(has) <
            then_branch = g1 () => (a) { a = OptionalGetElement(maybe) },
            else_branch = g2 () => (b) { b = Constant<value_int = 7>() }>
    }""")
    assert_same(run_kiln(model, [X]), [X])
    assert_same(run_kiln(model, [None]), [np.int64(7)])
    with pytest.raises(Failed, match="optional is empty"):
        run_kiln(parsed("(optional(double[3, 4]) maybe) => (y) { y = OptionalGetElement(maybe) }"), [None])
