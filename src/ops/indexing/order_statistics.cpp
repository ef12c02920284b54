// The operations quantile, nanquantile and nanmedian. They gather from each row by its sorted order, which gives them
// their gradients, and interpolate in f64.
#include "ops/indexing/order_statistics.h"

#include <algorithm>
#include <limits>

#include "kiln/native.h"
#include "kiln/quantile.h"
#include "kiln/sorting.h"
#include "ops/checks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/point_on_line.h"
#include "ops/indexing/selection.h"
#include "ops/transfer.h"

namespace kiln::detail {
namespace {

enum class NanElements : std::uint8_t { propagate, skip };

/// `q` in f64.
AnyTensor checked_levels(const char* operation, const Operand& q, Device device) {
  if (q.tensor == nullptr) {
    check_kind_holds(operation, DType::f64, q.scalar);
    const auto level = q.scalar.as<double>();
    if (!(level >= 0 && level <= 1)) fail<ValueError>("{}: q is {}, but must be from 0 to 1", operation, level);
  } else if (const AnyTensor is_bad = !((*q.tensor >= 0) & (*q.tensor <= 1)); any(is_bad)) {
    fail<ValueError>("{}: q has {}, but must be from 0 to 1", operation,
                     q.tensor->detach().flatten().slice(argmax(is_bad).item<std::int64_t>()).item<double>());
  }
  if (q.tensor != nullptr) require_rank(operation, *q.tensor, 0, 1, "q must be a number or a vector");
  return operand_as_tensor(operation, q, DType::f64, device);
}

/// An f32 `q` such as 0.1 misses the element that it means by a rounding error. So a position that is whole, or halfway
/// between two elements, when it is rounded to f32 counts as that. Beyond 2^22, every position would.
AnyTensor snapped_positions(const AnyTensor& positions) {
  const AnyTensor exact = positions.detach();
  const AnyTensor rounded = exact.to(DType::f32).to(DType::f64);
  return positions + where((2 * rounded == floor(2 * rounded)) & (exact < 0x1p22), rounded - exact, 0);
}

/// The values at `positions`, [levels, rows], in the sorted `order` of `rows`, as f64.
AnyTensor at_sorted_positions(const char* operation, const AnyTensor& rows, const AnyTensor& order,
                              const AnyTensor& positions, QuantileMethod method) {
  const AnyTensor values = widened(rows).transpose();
  const auto at = [&](const AnyTensor& whole) {
    return gather_unchecked(values, 0, gather_unchecked(order.transpose(), 0, whole.to(DType::i64))).to(DType::f64);
  };
  const AnyTensor place = positions.detach();
  switch (method) {
    case QuantileMethod::linear:
      return point_on_line(at(floor(place)), at(ceil(place)), positions - floor(place));
    case QuantileMethod::lower:
      return at(floor(place));
    case QuantileMethod::higher:
      return at(ceil(place));
    case QuantileMethod::nearest:
      return at(round(place));
    case QuantileMethod::midpoint:
      return midpoint_of(at(floor(place)), at(ceil(place)));
  }
  fail<ValueError>("{}: {} is not a QuantileMethod", operation, static_cast<int>(method));
}

AnyTensor quantiles(const char* operation, const AnyTensor& x, const Axes* axes, bool keep, const Operand& q,
                    QuantileMethod method, NanElements nans) {
  const auto [rows, each_shape] = reduced_rows(operation, x, axes, keep);
  const AnyTensor levels = checked_levels(operation, q, x.device());
  if (levels.rank() + each_shape.rank() > max_rank) {
    fail<ShapeError>("{}: q {} of {}: a tensor has at most {} axes", operation, levels.shape(), x.shape(), max_rank);
  }
  Shape shape = levels.shape();
  for (const std::int64_t size : each_shape) shape.push_back(size);
  checked_count(operation, shape);
  const std::int64_t length = rows.dim(1);
  if (length == 0) return mean(rows, 1).reshape(each_shape).expand(shape).clone();

  // NaN is sorted to the end. A row's result is one of those if it has nothing else, or if they propagate.
  const AnyTensor order = argsort(rows.detach(), 1);
  const AnyTensor is_missing = is_nan(rows);
  const AnyTensor last = maximum(length - 1 - sum(is_missing, 1), 0).to(DType::f64);
  AnyTensor positions = levels.reshape({levels.size(), 1}) * last;
  if (q.tensor != nullptr && q.tensor->dtype() == DType::f32) positions = snapped_positions(positions);
  AnyTensor values = rows;
  if (nans == NanElements::propagate) {
    positions = where(last == length - 1, positions, length - 1);
  } else if (is_tracked(rows)) {
    values = where(is_missing, std::numeric_limits<double>::quiet_NaN(), rows);
  }
  return in_dtype(at_sorted_positions(operation, values, order, positions, method), rows.dtype()).reshape(shape);
}

}  // namespace

ReducedRows reduced_rows(const char* operation, const AnyTensor& x, const Axes* axes, bool keep) {
  const Axes reduced_axes = checked_axes_or_all(operation, axes, x.shape());
  Axes order;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool is_reduced = std::find(reduced_axes.begin(), reduced_axes.end(), axis) != reduced_axes.end();
    if (!is_reduced) order.push_back(axis);
    if (!is_reduced || keep) shape.push_back(is_reduced ? 1 : x.dim(axis));
  }
  std::int64_t length = 1;
  for (const std::int64_t axis : reduced_axes) {
    order.push_back(axis);
    length *= x.dim(axis);
  }
  return {plain(x).permute(order).reshape({count_of(shape), length}), shape};
}

AnyTensor midpoint_of(const AnyTensor& low, const AnyTensor& high) {
  const AnyTensor total = low + high;
  return where(is_inf(total), low / 2 + high / 2, total / 2);
}

AnyTensor quantile_levels(std::span<const double> q, Device device) {
  return on_device(from_span(q, {q.size()}), device);
}

AnyTensor quantile(const AnyTensor& x, const Axes* axes, bool keep, const Operand& q, const QuantileOptions& options) {
  return quantiles("quantile", x, axes, keep, q, options.method, NanElements::propagate);
}

AnyTensor nanquantile(const AnyTensor& x, const Axes* axes, bool keep, const Operand& q,
                      const QuantileOptions& options) {
  return quantiles("nanquantile", x, axes, keep, q, options.method, NanElements::skip);
}

AnyTensor nanmedian(const AnyTensor& x, const Axes* axes, bool keep) {
  return quantiles("nanmedian", x, axes, keep, 0.5, QuantileMethod::midpoint, NanElements::skip);
}

}  // namespace kiln::detail
