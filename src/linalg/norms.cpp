// `matrix_norm` and `cond`.
#include <cmath>
#include <limits>

#include "core/fail.h"
#include "kiln/statistics.h"
#include "linalg/matrices.h"
#include "linalg/solve.h"
#include "linalg/svd.h"

namespace kiln::detail::matrices {
namespace {

void check_order(const Call& call, linalg::NormOrder order) {
  const double size = std::abs(order.number);
  if (order.name || size == 1 || size == 2 || std::isinf(size)) return;
  fail<ValueError>("{}: the order is {}, but must be frobenius, nuclear, or 1, 2 or infinity with either sign",
                   call.name(), order.number);
}

AnyTensor norm_of_order(const Call& call, const AnyTensor& a, linalg::NormOrder order) {
  if (order.name == linalg::frobenius) return norm(a, {-2, -1});
  if (order.name == linalg::nuclear) return sum(singular_values(call, a), -1);
  const double size = std::abs(order.number);
  const AnyTensor candidates = size == 2 ? singular_values(call, a) : sum(abs(a), size == 1 ? -2 : -1);
  if (order.number > 0) return largest_of(candidates);
  if (candidates.dim(-1) == 0) {
    fail<ShapeError>("{}: {} is empty, and so has no norm of order {}", call.name(), a.shape(), order.number);
  }
  return min(candidates, -1);
}

/// Whether each matrix is singular, as `solve` judges that.
AnyTensor singular_mask(const PackedLu& packed) {
  AnyTensor mask = allocated_for(packed.factors, {}, DType::boolean);
  bool* next = first_element<bool>(mask);
  for (const Status status : packed.statuses) *next++ = status == Status::singular;
  return mask;
}

}  // namespace

AnyTensor matrix_norm(const AnyTensor& a, linalg::NormOrder order) {
  const Call call("matrix_norm", Needs::any_shape, a);
  check_order(call, order);
  return call.result(norm_of_order(call, call.operand(a), order));
}

AnyTensor cond(const AnyTensor& a, linalg::NormOrder order) {
  const bool is_spectral = !order.name && std::abs(order.number) == 2;
  const Call call("cond", is_spectral ? Needs::any_shape : Needs::square, a);
  check_order(call, order);
  if (a.dim(-2) == 0 || a.dim(-1) == 0) fail<ShapeError>("cond: {}: an empty matrix has no condition", a.shape());
  const AnyTensor matrix = call.operand(a);
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (is_spectral) {
    const AnyTensor s = singular_values(call, matrix);
    const AnyTensor top = order.number > 0 ? max(s, -1) : min(s, -1);
    const AnyTensor bottom = order.number > 0 ? min(s, -1) : max(s, -1);
    return call.result(where(bottom == 0, infinity, top / bottom));
  }
  const PackedLu packed = factored(matrix);
  const AnyTensor inverse = solved(matrix, packed, Taken::as_is, identity_like(matrix));
  const AnyTensor product = norm_of_order(call, matrix, order) * norm_of_order(call, inverse, order);
  return call.result(where(singular_mask(packed), infinity, product));
}

}  // namespace kiln::detail::matrices
