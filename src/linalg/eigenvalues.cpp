// `eigh`, `eigvalsh`, `eig` and `eigvals`.
#include "kiln/linalg/untyped.h"
#include "linalg/factorization.h"
#include "linalg/matrices.h"
#include "linalg/solve.h"

namespace kiln::detail::matrices {
namespace {

/// diag(gL) + M, where M[i, j] is `numerator(gV)[i, j] / conj(L[j] - L[i])` off the diagonal.
AnyTensor in_eigenbasis(const FactorStep& step, FunctionRef<AnyTensor(const AnyTensor&)> numerator) {
  const TensorList terms =
      step.quotients([&](const TensorList& gradients) { return TensorList{off_diagonal(numerator(gradients[1]))}; },
                     [](const AnyTensor& values) { return TensorList{gaps_between(conjugate(values))}; },
                     [&] { return TensorList{sums_of_pairs(column_norms(step.gradients[1]))}; });
  return plus_diagonal(terms[0], step.gradients[0]);
}

/// Only the skew part of V^H gV counts, since V stays unitary.
AnyTensor eigh_gradient(const FactorStep& step) {
  const AnyTensor& v = step.results[1];
  if (step.has_only_values()) return matmul(v * as_row(step.gradients[0]), adjoint(v));
  const AnyTensor middle = in_eigenbasis(step, [&](const AnyTensor& of_v) {
    const AnyTensor along = matmul(adjoint(v), of_v);
    return (along - adjoint(along)) / 2;
  });
  return matmul(matmul(v, middle), adjoint(v));
}

/// The part of gV that would change the length of a vector does not count.
AnyTensor eig_gradient(const FactorStep& step) {
  const AnyTensor& v = step.results[1];
  const AnyTensor middle = in_eigenbasis(step, [&](const AnyTensor& of_v) {
    return matmul(adjoint(v), of_v - v * sum(real(conjugate(v) * of_v), -2, keepdim));
  });
  return solved(v, factored(v), Taken::adjoint, matmul(middle, adjoint(v)));
}

enum class Symmetry : bool { none, hermitian };
enum class Wants : bool { values, vectors };

Parts<2> eigenpairs(const char* operation, const AnyTensor& a, Symmetry symmetry, Wants wants) {
  const Call call(operation, Needs::square, a);
  const AnyTensor matrix = call.operand(a);
  const bool is_hermitian = symmetry == Symmetry::hermitian;
  const DType dtype = is_hermitian ? matrix.dtype() : complex_dtype(matrix.dtype());
  KernelBatch batch(matrix);
  TensorList results = {allocated_for(a, {a.dim(-1)}, is_hermitian ? real_dtype(dtype) : dtype), AnyTensor()};
  if (wants == Wants::vectors || is_tracked(matrix)) results[1] = fusion::allocated(a.shape(), dtype, Device::cpu());
  const auto kernel = is_hermitian ? linalg_kernels::eigh : linalg_kernels::eig;
  kernel(batch.matrices, first_element(results[0]), first_element(results[1]), batch.statuses.data());
  call.check(batch.statuses);
  if (is_tracked(matrix)) {
    const Ties ties = ties_among(results[0], is_hermitian ? call.result_epsilon() : epsilon_of(dtype));
    results = record_factors(results, matrix, is_hermitian ? eigh_gradient : eig_gradient, ties);
  }
  return {call.result(results[0]), wants == Wants::vectors ? call.result(results[1]) : AnyTensor()};
}

}  // namespace

Parts<2> eigh(const AnyTensor& a) { return eigenpairs("eigh", a, Symmetry::hermitian, Wants::vectors); }

AnyTensor eigvalsh(const AnyTensor& a) { return eigenpairs("eigvalsh", a, Symmetry::hermitian, Wants::values)[0]; }

Parts<2> eig(const AnyTensor& a) { return eigenpairs("eig", a, Symmetry::none, Wants::vectors); }

AnyTensor eigvals(const AnyTensor& a) { return eigenpairs("eigvals", a, Symmetry::none, Wants::values)[0]; }

}  // namespace kiln::detail::matrices
