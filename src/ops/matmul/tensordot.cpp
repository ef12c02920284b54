// The operations tensordot, which is a matmul of its operands with their axes merged, and vecdot.
#include "kiln/tensordot.h"

#include <algorithm>

#include "core/same_device.h"
#include "kiln/complex.h"
#include "ops/checks.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// `x` as a matrix with the `summed` axes merged into its columns. The sizes of the others are appended to `kept`.
AnyTensor with_summed_axes_last(const AnyTensor& x, const Axes& summed, Shape& kept) {
  Axes order;
  Shape matrix = {1, 1};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::find(summed.begin(), summed.end(), axis) != summed.end()) continue;
    order.push_back(axis);
    kept.push_back(x.dim(axis));
    matrix[0] *= x.dim(axis);
  }
  for (const std::int64_t axis : summed) {
    order.push_back(axis);
    matrix[1] *= x.dim(axis);
  }
  return x.permute(order).reshape(matrix);
}

}  // namespace

AnyTensor tensordot(const AnyTensor& a, const AnyTensor& b, const Axes& axes_of_a, const Axes& axes_of_b) {
  promoted_dtype("tensordot", a.dtype(), b.dtype());
  check_same_device("tensordot", a.device(), b.device());
  const Axes first = checked_axes("tensordot", axes_of_a, a.shape());
  const Axes second = checked_axes("tensordot", axes_of_b, b.shape());
  if (!std::equal(first.begin(), first.end(), second.begin(), second.end(),
                  [&](std::int64_t i, std::int64_t j) { return a.dim(i) == b.dim(j); })) {
    fail<ShapeError>("tensordot: axes {} of {} and {} of {}: they must pair up, with equal sizes", first, a.shape(),
                     second, b.shape());
  }
  if (a.rank() + b.rank() - 2 * first.rank() > max_rank)
    fail<ShapeError>("tensordot: {} and {}: the result would have more than {} axes", a.shape(), b.shape(), max_rank);
  Shape shape;
  const AnyTensor rows = with_summed_axes_last(a, first, shape);
  const AnyTensor columns = with_summed_axes_last(b, second, shape).transpose();
  checked_count("tensordot", shape);
  return detail::matmul(rows, columns).reshape(shape);
}

AnyTensor tensordot(const AnyTensor& a, const AnyTensor& b, std::int64_t count) {
  if (count < 0) fail<ValueError>("tensordot: the count of axes is {}, but must be at least 0", count);
  if (count > std::min(a.rank(), b.rank()))
    fail<ShapeError>("tensordot: {} and {}: each needs {} axes to sum over", a.shape(), b.shape(), count);
  Axes last;
  for (std::int64_t axis = a.rank() - count; axis < a.rank(); ++axis) last.push_back(axis);
  return detail::tensordot(a, b, last, all_axes(last.rank()));
}

AnyTensor vecdot(const AnyTensor& a, const AnyTensor& b, std::int64_t axis) {
  const DType dtype = promoted_dtype("vecdot", a.dtype(), b.dtype());
  const Shape shape = checked_broadcast("vecdot", a.shape(), b.shape());
  const int from_end = checked_axis("vecdot", axis, shape) - shape.rank();
  if (-from_end > std::min(a.rank(), b.rank()) || a.dim(from_end) != b.dim(from_end))
    fail<ShapeError>("vecdot: {} and {}: both must have axis {}, with one size", a.shape(), b.shape(), axis);
  check_same_device("vecdot", a.device(), b.device());
  return in_dtype(sum(widened(a.kind() == Complex ? detail::conj(a) : a) * widened(b), from_end), dtype);
}

}  // namespace kiln::detail
