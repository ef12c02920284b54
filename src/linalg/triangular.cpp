// `solve_triangular`.
#include "linalg/triangular.h"

#include "kiln/linalg/untyped.h"
#include "linalg/matrices.h"

namespace kiln::detail::matrices {

AnyTensor system_gradient(Taken taken, const AnyTensor& solution, const AnyTensor& of_side) {
  return taken == Taken::as_is ? -matmul(of_side, adjoint(solution)) : -matmul(solution, adjoint(of_side));
}

AnyTensor substituted(const AnyTensor& a, linalg_kernels::Triangle part, Taken taken, const AnyTensor& b,
                      const Call* call) {
  KernelBatch batch(a);
  const AnyTensor sides = in_row_major(b);
  AnyTensor x = fusion::allocated(b.shape(), b.dtype(), Device::cpu());
  linalg_kernels::solve_triangular(batch.matrices, part, transpose_for(taken),
                                   {b.dim(-1), first_element(sides), first_element(x)}, batch.statuses.data());
  if (call != nullptr) {
    call->check(batch.statuses);
  } else {
    batch.fill_with_nan(x, Status::singular);
  }
  if (!is_tracked(a) && !is_tracked(b)) return x;
  return record_jointly(std::move(x), {&a, &b}, Keeps::result,
                        [part, taken, kept = saved(a)](const JointBackward& step) {
                          const AnyTensor of_side = substituted(kept, part, opposite(taken), step.gradient);
                          if (step.wants(1)) step.give(1, of_side);
                          if (!step.wants(0)) return;
                          const AnyTensor whole = system_gradient(taken, step.result, of_side);
                          const std::int64_t offset = part.unit ? 1 : 0;
                          step.give(0, part.upper ? triu(whole, offset) : tril(whole, -offset));
                        });
}

AnyTensor over_adjoint_of_upper(const AnyTensor& x, const AnyTensor& u, bool ends_in_zeros) {
  const std::int64_t k = u.dim(-1);
  if (!ends_in_zeros || k == 0) return adjoint(substituted(u, upper_part, Taken::as_is, adjoint(x)));
  const AnyTensor leading = u.narrow(-2, 0, k - 1).narrow(-1, 0, k - 1);
  return with_zero_columns(over_adjoint_of_upper(x.narrow(-1, 0, k - 1), leading, false), k);
}

AnyTensor solve_triangular(const AnyTensor& a, const AnyTensor& b, linalg::Triangle triangle,
                           const linalg::TriangularOptions& options) {
  const Call call("solve_triangular", Needs::square, a, &b);
  const linalg_kernels::Triangle part = {.upper = triangle == linalg::Triangle::upper, .unit = options.unit_diagonal};
  return call.solve(a, b, [&](const AnyTensor& matrix, const AnyTensor& sides) {
    return substituted(matrix, part, Taken::as_is, sides, &call);
  });
}

}  // namespace kiln::detail::matrices
