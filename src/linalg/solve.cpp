// `solve` and `inv`.
#include "linalg/solve.h"

#include "kiln/linalg/untyped.h"
#include "linalg/matrices.h"

namespace kiln::detail::matrices {
namespace {

PackedLu room_for_lu(const AnyTensor& a) {
  return {fusion::allocated(a.shape(), a.dtype(), Device::cpu()),
          allocated_for(a, {std::min(a.dim(-2), a.dim(-1))}, DType::i32),
          {}};
}

/// Factors and solves in one pass. The factors are written out only if `kept` has tensors for them.
AnyTensor solved_at_once(const Call& call, const AnyTensor& a, const AnyTensor& b, const PackedLu& kept = {}) {
  KernelBatch batch(a);
  const AnyTensor sides = in_row_major(b);
  AnyTensor x = fusion::allocated(b.shape(), b.dtype(), Device::cpu());
  linalg_kernels::solve(batch.matrices, {b.dim(-1), first_element(sides), first_element(x)},
                        first_element(kept.factors), first_element<std::int32_t>(kept.pivots), batch.statuses.data());
  call.check(batch.statuses);
  return x;
}

AnyTensor record_solution(AnyTensor x, const AnyTensor& a, const PackedLu& packed, Taken taken, const AnyTensor& b) {
  if (!is_tracked(a) && !is_tracked(b)) return x;
  // The rule reads only the factors. It needs `a` for its node, should it be differentiated.
  return record_jointly(std::move(x), {&a, &b}, Keeps::result,
                        [packed, taken, kept = is_tracked(a) ? saved(a) : packed.factors](const JointBackward& step) {
                          const AnyTensor of_side = solved(kept, packed, opposite(taken), step.gradient);
                          if (step.wants(0)) step.give(0, system_gradient(taken, step.result, of_side));
                          if (step.wants(1)) step.give(1, of_side);
                        });
}

}  // namespace

PackedLu factored(const AnyTensor& a) {
  KernelBatch batch(a);
  PackedLu packed = room_for_lu(a);
  linalg_kernels::lu(batch.matrices, first_element(packed.factors), first_element<std::int32_t>(packed.pivots),
                     batch.statuses.data());
  packed.statuses = std::move(batch.statuses);
  return packed;
}

AnyTensor solved(const AnyTensor& a, const PackedLu& packed, Taken taken, const AnyTensor& b) {
  const KernelBatch batch(packed.factors);
  const AnyTensor sides = in_row_major(b);
  AnyTensor x = fusion::allocated(b.shape(), b.dtype(), Device::cpu());
  linalg_kernels::solve_lu(batch.matrices, first_element<const std::int32_t>(packed.pivots), transpose_for(taken),
                           {b.dim(-1), first_element(sides), first_element(x)});
  return record_solution(std::move(x), a, packed, taken, b);
}

AnyTensor inverted(const Call& call, const AnyTensor& a) {
  AnyTensor inverse = solved_at_once(call, a, identity_like(a));
  if (!is_tracked(a)) return inverse;
  return record(std::move(inverse), {&a}, Keeps::result, [](const Backward& step) {
    const AnyTensor back = adjoint(step.result);
    return -matmul(back, matmul(step.gradient, back));
  });
}

AnyTensor solve(const AnyTensor& a, const AnyTensor& b) {
  const Call call("solve", Needs::square, a, &b);
  return call.solve(a, b, [&](const AnyTensor& matrix, const AnyTensor& sides) {
    const PackedLu kept = is_tracked(matrix) || is_tracked(sides) ? room_for_lu(matrix) : PackedLu();
    return record_solution(solved_at_once(call, matrix, sides, kept), matrix, kept, Taken::as_is, sides);
  });
}

AnyTensor inv(const AnyTensor& a) {
  const Call call("inv", Needs::square, a);
  return call.result(inverted(call, call.operand(a)));
}

}  // namespace kiln::detail::matrices
