// `qr`.
#include <algorithm>

#include "kiln/linalg/untyped.h"
#include "linalg/factorization.h"
#include "linalg/matrices.h"
#include "linalg/triangular.h"

namespace kiln::detail::matrices {
namespace {

/// With C = Q^H gQ - gR R^H, it is Q gR + (Q lower_half(C - C^H) + (1 - Q Q^H) gQ) R^-H. In a wide matrix the last
/// factor is that of the first columns, and the others have only the first term.
AnyTensor qr_gradient(const FactorStep& step) {
  const std::int64_t m = step.results[0].dim(-2);
  const std::int64_t n = step.results[1].dim(-1);
  const std::int64_t k = std::min(m, n);
  const AnyTensor q = step.results[0].narrow(-1, 0, k);
  const AnyTensor r = step.results[1].narrow(-2, 0, k);
  const AnyTensor of_q = leading_columns_gradient(step.results[0], step.gradients[0], k);
  const AnyTensor of_r = triu(step.gradients[1].narrow(-2, 0, k), 0);

  const AnyTensor projected = matmul(adjoint(q), of_q);
  const AnyTensor c = projected - matmul(of_r, adjoint(r));
  const AnyTensor turn = lower_half(c - adjoint(c));
  const AnyTensor square = r.narrow(-1, 0, k);
  if (m > k) return matmul(q, of_r) + over_adjoint_of_upper(of_q + matmul(q, turn - projected), square, false);
  return matmul(q, of_r + with_zero_columns(over_adjoint_of_upper(turn, square, q.kind() == Float), n));
}

}  // namespace

Parts<2> qr(const AnyTensor& a, const linalg::QrOptions& options) {
  const Call call("qr", Needs::any_shape, a);
  const AnyTensor matrix = call.operand(a);
  const std::int64_t inner = options.complete ? a.dim(-2) : std::min(a.dim(-2), a.dim(-1));
  KernelBatch batch(matrix);
  TensorList results = {allocated_for(a, {a.dim(-2), inner}, matrix.dtype()),
                        allocated_for(a, {inner, a.dim(-1)}, matrix.dtype())};
  linalg_kernels::qr(batch.matrices, options.complete, first_element(results[0]), first_element(results[1]),
                     batch.statuses.data());
  if (is_tracked(matrix)) results = record_factors(results, matrix, qr_gradient);
  return {call.result(results[0]), call.result(results[1])};
}

}  // namespace kiln::detail::matrices
