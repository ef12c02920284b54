// `cholesky` and `cholesky_solve`.
#include "kiln/linalg/untyped.h"
#include "linalg/matrices.h"
#include "linalg/triangular.h"

namespace kiln::detail::matrices {
namespace {

/// L^-H M L^-1 / 2, where M is the Hermitian matrix that has the lower triangle of L^H gL.
AnyTensor cholesky_gradient(const Backward& step) {
  const AnyTensor& l = step.result;
  const AnyTensor half = lower_half(matmul(adjoint(l), tril(step.gradient, 0)));
  const AnyTensor left = substituted(l, lower_part, Taken::adjoint, half);
  const AnyTensor both = substituted(l, lower_part, Taken::adjoint, adjoint(left));
  return (both + adjoint(both)) / 2;
}

}  // namespace

AnyTensor cholesky(const AnyTensor& a) {
  const Call call("cholesky", Needs::square, a);
  const AnyTensor matrix = call.operand(a);
  KernelBatch batch(matrix);
  AnyTensor l = fusion::allocated(matrix.shape(), matrix.dtype(), Device::cpu());
  linalg_kernels::cholesky(batch.matrices, first_element(l), batch.statuses.data());
  call.check(batch.statuses);
  if (is_tracked(matrix)) l = record(std::move(l), {&matrix}, Keeps::result, cholesky_gradient);
  return call.result(std::move(l));
}

AnyTensor cholesky_solve(const AnyTensor& l, const AnyTensor& b) {
  const Call call("cholesky_solve", Needs::square, l, &b);
  return call.solve(l, b, [&](const AnyTensor& factor, const AnyTensor& sides) {
    return substituted(factor, lower_part, Taken::adjoint, substituted(factor, lower_part, Taken::as_is, sides, &call));
  });
}

}  // namespace kiln::detail::matrices
