// `svd` and `svdvals`.
#include "linalg/svd.h"

#include <algorithm>

#include "linalg/factorization.h"
#include "linalg/matrices.h"

namespace kiln::detail::matrices {
namespace {

/// With J = U^H gU - gU^H U, and K the same for V, the gradient is U (diag(gs) + M) V^H, where
///
///   M[i, j] = (J + K)[i, j] / 2 / (s[j] - s[i]) + (J - K)[i, j] / 2 / (s[j] + s[i]).
///
/// The first term turns U and V together, and the second against each other. U V^H has only the second, and so never
/// divides by a difference. A tall matrix adds (1 - U U^H) gU / s V^H, and a wide one the same for V.
AnyTensor svd_gradient(const FactorStep& step) {
  const std::int64_t k = step.results[0].dim(-1);
  const AnyTensor& whole_u = step.results[1];
  const AnyTensor whole_v = adjoint(step.results[2]);
  const AnyTensor u = whole_u.narrow(-1, 0, k);
  const AnyTensor v = whole_v.narrow(-1, 0, k);
  if (step.has_only_values()) return matmul(u * as_row(step.gradients[0]), adjoint(v));
  const bool is_tall = u.dim(-2) > k;
  const bool is_wide = v.dim(-2) > k;

  const auto numerators = [&](const TensorList& gradients) {
    const AnyTensor of_u = leading_columns_gradient(whole_u, gradients[1], k);
    const AnyTensor of_v = leading_columns_gradient(whole_v, adjoint(gradients[2]), k);
    const AnyTensor along_u = matmul(adjoint(u), of_u);
    const AnyTensor along_v = matmul(adjoint(v), of_v);
    const AnyTensor turn_u = (along_u - adjoint(along_u)) / 2;
    const AnyTensor turn_v = (along_v - adjoint(along_v)) / 2;
    TensorList terms = {off_diagonal(turn_u + turn_v), turn_u - turn_v};
    if (is_tall) terms.push_back(of_u - matmul(u, along_u));
    if (is_wide) terms.push_back(of_v - matmul(v, along_v));
    return terms;
  };
  const auto denominators = [](const AnyTensor& s) { return TensorList{gaps_between(s), sums_of_pairs(s), as_row(s)}; };
  const auto magnitudes = [&] {
    const AnyTensor norms = column_norms(leading_columns_gradient(whole_u, step.gradients[1], k)) +
                            column_norms(leading_columns_gradient(whole_v, adjoint(step.gradients[2]), k));
    return TensorList{sums_of_pairs(norms), sums_of_pairs(norms), as_row(norms)};
  };
  const TensorList terms = step.quotients(numerators, denominators, magnitudes);

  const AnyTensor middle = plus_diagonal(terms[0] + terms[1], step.gradients[0]);
  if (is_wide) return matmul(u, matmul(middle, adjoint(v)) + adjoint(terms[2]));
  return matmul(is_tall ? matmul(u, middle) + terms[2] : matmul(u, middle), adjoint(v));
}

}  // namespace

Parts<3> decomposed(const Call& call, const AnyTensor& a, bool full) {
  const std::int64_t m = a.dim(-2);
  const std::int64_t n = a.dim(-1);
  const std::int64_t k = std::min(m, n);
  KernelBatch batch(a);
  const AnyTensor u = allocated_for(a, {m, full ? m : k}, a.dtype());
  const AnyTensor s = allocated_for(a, {k}, real_dtype(a.dtype()));
  const AnyTensor vh = allocated_for(a, {full ? n : k, n}, a.dtype());
  linalg_kernels::svd(batch.matrices, full, first_element(u), first_element(s), first_element(vh),
                      batch.statuses.data());
  call.check(batch.statuses);
  if (!is_tracked(a)) return {u, s, vh};
  const TensorList tracked =
      record_factors({s, u, vh}, a, svd_gradient, ties_among(s, call.result_epsilon(), /*singular=*/true));
  return {tracked[1], tracked[0], tracked[2]};
}

AnyTensor singular_values(const Call& call, const AnyTensor& a) {
  if (is_tracked(a)) return decomposed(call, a)[1];
  KernelBatch batch(a);
  AnyTensor s = allocated_for(a, {std::min(a.dim(-2), a.dim(-1))}, real_dtype(a.dtype()));
  linalg_kernels::svd(batch.matrices, false, nullptr, first_element(s), nullptr, batch.statuses.data());
  call.check(batch.statuses);
  return s;
}

Parts<3> svd(const AnyTensor& a, const linalg::SvdOptions& options) {
  const Call call("svd", Needs::any_shape, a);
  Parts<3> parts = decomposed(call, call.operand(a), options.full_matrices);
  for (AnyTensor& part : parts) part = call.result(std::move(part));
  return parts;
}

AnyTensor svdvals(const AnyTensor& a) {
  const Call call("svdvals", Needs::any_shape, a);
  return call.result(singular_values(call, call.operand(a)));
}

}  // namespace kiln::detail::matrices
