"""Products of matrices, and the determinant."""

import itertools

import numpy as np
import pytest
from harness import Failed, check_node, check_node_gradients, node_model, run_kiln

random = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def gives(expected):
    return lambda model, inputs: [expected]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_matmul(dtype):
    for a, b in [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 1, 5, 3), (4, 3, 2)), ((2, 5, 3), (3,)), ((2, 0), (0, 3))]:
        x, y = (5 * normal(*a)).astype(dtype), (5 * normal(*b)).astype(dtype)
        check_node("MatMul", [x, y], atol=1e-4, reference=gives(x @ y))


def test_gemm():
    biases = [None, (), (4,), (1,), (2, 1), (2, 4)]
    for flip_a, flip_b, bias, (alpha, beta) in itertools.product((0, 1), (0, 1), biases, [(1.0, 1.0), (0.5, -2.0)]):
        a, b = normal(*(2, 3)[:: 1 - 2 * flip_a]), normal(*(3, 4)[:: 1 - 2 * flip_b])
        c = None if bias is None else normal(*bias)
        check_node("Gemm", [a, b, c], transA=flip_a, transB=flip_b, alpha=alpha, beta=beta)


def test_gemm_ignores_a_bias_with_no_share():
    a, b = normal(2, 3), normal(3, 4)
    check_node("Gemm", [a, b, np.full(4, np.nan, np.float32)], beta=0.0, reference=gives(a @ b))


def test_gemm_of_integers():
    a, b, c = np.array([[3, 2**40 + 1]]), np.array([[1], [2**20 + 1]]), np.array([[5]])
    check_node("Gemm", [a, b, c], reference=gives(a @ b + c))
    check_node("Gemm", [a[:, :1], b[:1], c], alpha=0.5, beta=0.5, reference=gives(np.array([[4]])))


@pytest.mark.parametrize("operator", ["Gemm", "com.microsoft.FusedMatMul"])
def test_a_product_of_halves_is_scaled_before_it_is_rounded(operator):
    a = np.float16([[200, 200]])
    check_node(operator, [a, a], alpha=0.125, transB=1, reference=gives(np.float16([[10000]])))


def test_matmul_of_columns_and_rows():
    for a, b in [((3, 1), (1, 4)), ((2, 1, 3, 1), (5, 1, 4)), ((1,), (1, 4)), ((3, 1), (1,))]:
        check_node("MatMul", [normal(*a), normal(*b)])


def test_fused_matmul():
    for flags in itertools.product((0, 1), repeat=4):
        attributes = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
        check_node("com.microsoft.FusedMatMul", [normal(3, 3, 3, 3), normal(3, 3, 3, 3)], alpha=0.25, **attributes)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("aB", [(2, 3)]),
        ("b i i -> b", [(2, 3, 3)]),
        ("...ij,...j", [(5, 2, 3), (1, 3)]),
        ("i...,i->...", [(2, 3, 4), (2,)]),
        (",i->i", [(), (3,)]),
        ("i,", [(3,), ()]),
        ("ab,bc,cA->Aa", [(2, 3), (3, 4), (4, 5)]),
        ("ij->", [(0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [normal(*shape) for shape in shapes]
    check_node("Einsum", operands, equation=equation, reference=gives(np.einsum(equation, *operands)))


def test_det():
    for shape in [(1, 1), (2, 2), (3, 7, 7), (2, 3, 4, 4), (0, 3, 3), (2, 0, 0)]:
        x = normal(*shape)
        check_node("Det", [x], reference=gives(np.linalg.det(x.astype(np.float64)).astype(np.float32)))
    check_node("Det", [np.array([[np.nan, 0], [0, 0]])], reference=gives(np.float64("nan")))


def test_gradients():
    singular = np.array([[[0.0, 1, 2], [0, 3, 5], [0, 4, 1]], np.outer([1, 2, 4], [1, 2, 8]), np.zeros((3, 3))])
    check_node_gradients("Det", [np.concatenate([normal(2, 3, 3, dtype=float), singular])])
    x, weights, bias = normal(4, 3, dtype=float), normal(3, 3, 2, dtype=float), normal(3, 2, dtype=float)
    check_node_gradients("GroupedMatMul", [x, weights, np.array([[2, 0], [0, 0], [2, 2], [0, 2]]), bias], opset=29)
    check_node_gradients("Gemm", [x, bias, bias[:1]], alpha=2.0, beta=3.0)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "message"),
    [
        ("Gemm", [normal(1, 3), normal(3, 4), normal(2, 4)], {}, "expand"),
        ("Gemm", [normal(1, 3), normal(3)], {}, "must be a matrix"),
        ("Einsum", [normal(2)], {"equation": "(i)"}, "only letters"),
        ("Det", [normal(2, 3)], {}, "M, M"),
        ("GroupedMatMul", [normal(1, 2), normal(2, 2, 2), np.array([[-1]])], {}, "out of range"),
    ],
)
def test_errors(operator, inputs, attributes, message):
    with pytest.raises(Failed, match=message):
        run_kiln(*node_model(operator, inputs, opset=29, **attributes))
