#include "linalg/call.h"

#include <algorithm>

#include "core/same_device.h"
#include "core/shape/indices_at.h"
#include "linalg/matrices.h"
#include "ops/checks.h"

namespace kiln::detail::matrices {

Call::Call(const char* operation, Needs needs, const AnyTensor& a, const AnyTensor* b)
    : operation_(operation), shape_(a.shape()), device_(a.device()), dtype_(plain_dtype(a.dtype())) {
  require_kind(operation, a, kinds::inexact);
  if (a.rank() < 2) fail<ShapeError>("{}: {} has fewer than two axes", operation, shape_);
  if (needs == Needs::square && a.dim(-2) != a.dim(-1)) {
    fail<ShapeError>("{}: {}: the matrix must be square", operation, shape_);
  }
  if (b == nullptr) return;
  require_kind(operation, *b, kinds::inexact);
  check_same_device(operation, device_, b->device());
  dtype_ = promoted_dtype(operation, a.dtype(), b->dtype());
  has_vector_ = b->rank() == 1;
  if (b->rank() == 0 || b->dim(has_vector_ ? 0 : -2) != a.dim(-2)) {
    fail<ShapeError>("{0}: {1} and {2}: the right-hand side must be [{3}] or [..., {3}, columns]", operation, shape_,
                     b->shape(), a.dim(-2));
  }
  if (!has_vector_ && !broadcast_shapes(batch_of(shape_), batch_of(b->shape()))) {
    fail<ShapeError>("{}: {} and {}: the batch axes do not broadcast", operation, shape_, b->shape());
  }
}

AnyTensor Call::operand(const AnyTensor& x) const {
  return in_dtype(device_ == Device::cpu() ? x : plain(x).to(Device::cpu()), arithmetic_dtype(dtype_));
}

AnyTensor Call::right_side(const AnyTensor& b) const { return has_vector_ ? operand(b).unsqueeze(1) : operand(b); }

AnyTensor Call::result(AnyTensor x) const {
  if (is_half(dtype_) && x.kind() == Float) x = x.to(dtype_);
  return device_ == Device::cpu() ? std::move(x) : x.to(device_);
}

AnyTensor Call::result_by_column(AnyTensor x) const { return result(has_vector_ ? x.squeeze(-1) : std::move(x)); }

void Call::check(const Statuses& statuses) const {
  const auto failed = std::find_if(statuses.begin(), statuses.end(),
                                   [](Status status) { return status != Status::ok && status != Status::not_finite; });
  if (failed == statuses.end()) return;
  const std::int64_t position = failed - statuses.begin();
  if (*failed == Status::singular) refuse(position, "is singular");
  refuse(position, *failed == Status::indefinite ? "is not positive definite" : "did not converge");
}

void Call::refuse(std::int64_t position, const char* reason) const {
  if (shape_.rank() == 2) fail<ValueError>("{}: {}: the matrix {}", operation_, shape_, reason);
  fail<ValueError>("{}: {}: the matrix at {} {}", operation_, shape_, indices_at(position, batch_of(shape_)), reason);
}

AnyTensor Call::solve(const AnyTensor& a, const AnyTensor& b,
                      FunctionRef<AnyTensor(const AnyTensor&, const AnyTensor&)> solver) const {
  const AnyTensor matrices = operand(a);
  const AnyTensor sides = right_side(b);
  const Shape own = batch_of(shape_);
  if (own == batch_of(sides.shape())) return result_by_column(solver(matrices, sides));

  const Shape batch = broadcast_shapes(own, batch_of(sides.shape())).value_or(own);
  const std::int64_t n = a.dim(-1);
  const int added = batch.rank() - own.rank();
  const AnyTensor expanded = sides.expand(with_sizes(batch, {n, sides.dim(-1)}));
  Axes order;
  Axes repeated;
  Shape distinct;
  std::int64_t columns = sides.dim(-1);
  for (int axis = 0; axis < batch.rank(); ++axis) {
    if (axis < added || own[axis - added] != batch[axis]) {
      repeated.push_back(axis);
      columns *= batch[axis];
    } else {
      order.push_back(axis);
      distinct.push_back(batch[axis]);
    }
  }
  order.push_back(batch.rank());
  for (const std::int64_t axis : repeated) order.push_back(axis);
  order.push_back(batch.rank() + 1);
  Axes back = order;
  for (int axis = 0; axis < order.rank(); ++axis) back[order[axis]] = axis;

  const AnyTensor side_by_side = expanded.permute(order);
  const AnyTensor x =
      solver(matrices.reshape(with_sizes(distinct, {n, n})), side_by_side.reshape(with_sizes(distinct, {n, columns})));
  return result_by_column(x.reshape(side_by_side.shape()).permute(back).clone());
}

double Call::result_epsilon() const { return epsilon_of(dtype_); }

}  // namespace kiln::detail::matrices
