// `eigh`, `eigvalsh`, `eig` and `eigvals`.
#include <algorithm>
#include <complex>
#include <numeric>

#include "kiln/indexing.h"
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

/// `values`, in the order of the untracked `model`, which has the same ones but for rounding.
AnyTensor in_order_of(const AnyTensor& model, const AnyTensor& values) {
  using Number = std::complex<double>;
  const auto on_host = [](const AnyTensor& x) { return in_row_major(x.detach().to(Device::cpu()), DType::c128); };
  const AnyTensor wanted = on_host(model);
  const AnyTensor given = on_host(values);
  const AnyTensor order = fusion::allocated(values.shape(), DType::i64, Device::cpu());
  const std::int64_t n = values.dim(-1);
  for (std::int64_t start = 0; start < order.size(); start += n) {
    const Number* next = first_element<const Number>(wanted) + start;
    const Number* own = first_element<const Number>(given) + start;
    std::int64_t* places = first_element<std::int64_t>(order) + start;
    std::iota(places, places + n, 0);
    for (std::int64_t* place = places; place != places + n; ++place, ++next) {
      const auto distance = [&](std::int64_t i) { return std::abs(own[i] - *next); };
      std::iter_swap(place, std::ranges::min_element(place, places + n, {}, distance));
    }
  }
  return detail::gather(values, -1, order.to(values.device()));
}

}  // namespace

Parts<2> eigh(const AnyTensor& a) { return eigenpairs("eigh", a, Symmetry::hermitian, Wants::vectors); }

AnyTensor eigvalsh(const AnyTensor& a) { return eigenpairs("eigvalsh", a, Symmetry::hermitian, Wants::values)[0]; }

Parts<2> eig(const AnyTensor& a) { return eigenpairs("eig", a, Symmetry::none, Wants::vectors); }

// A gradient needs the vectors, and with those LAPACK may find the values in another order. The rows of a Jacobian
// would then not belong to the values of an untracked call.
AnyTensor eigvals(const AnyTensor& a) {
  const auto compute = [&] { return eigenpairs("eigvals", a, Symmetry::none, Wants::values)[0]; };
  return is_tracked(a) ? in_order_of(unrecorded(compute), compute()) : compute();
}

}  // namespace kiln::detail::matrices
