// The operations diff and interp.
#include "kiln/series.h"

#include <limits>

#include "core/same_device.h"
#include "kiln/sorting.h"
#include "ops/checks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/point_on_line.h"
#include "ops/indexing/selection.h"

namespace kiln::detail {
namespace {

void check_samples(const AnyTensor& points, const AnyTensor& values) {
  if (points.rank() != 1 || points.shape() != values.shape() || points.size() == 0) {
    fail<ShapeError>("interp: points {} and values {}: they must be vectors of one length that is not 0",
                     points.shape(), values.shape());
  }
  check_same_device("interp", points.device(), values.device());
  const NoGrad untracked;
  if (!(all(is_finite(points)) & all(diff(points) >= 0)))
    fail<ValueError>("interp: the {} points must be finite and must not decrease; sort them", points.size());
}

/// How far `x` is on the way from `start` to `end`, which enclose it. It is 1 if they are equal.
AnyTensor share_of_way(const AnyTensor& x, const AnyTensor& start, const AnyTensor& end) {
  const AnyTensor scale = where(is_inf(end - start), 0.5, ones_like(x));
  const AnyTensor is_step = start == end;
  return where(is_step, 1, (x * scale - start * scale) / where(is_step, 1, end * scale - start * scale));
}

/// `interp` of vectors of f64.
AnyTensor piecewise_linear(const AnyTensor& x, const AnyTensor& points, const AnyTensor& values,
                           const InterpOptions& options) {
  const std::int64_t last = points.size() - 1;
  const AnyTensor after = minimum(maximum(searchsorted(points, x, {.right = true}), 1), last);
  const AnyTensor before = maximum(after - 1, 0);
  const AnyTensor start = gather_unchecked(points, 0, before);
  const AnyTensor end = gather_unchecked(points, 0, after);
  const AnyTensor is_inside = (x >= start) & (x <= end);
  // What lies outside is moved inside, so that the gradients that `where` discards stay finite.
  const AnyTensor inside = point_on_line(gather_unchecked(values, 0, before), gather_unchecked(values, 0, after),
                                         share_of_way(where(is_inside, x, start), start, end));
  const auto beyond = [&](const std::optional<double>& chosen, std::int64_t index) -> AnyTensor {
    return chosen ? full_like(values.slice(index), *chosen) : values.slice(index);
  };
  const AnyTensor outside = where(x < start, beyond(options.left, 0), beyond(options.right, last));
  return where(is_inside, inside, where(is_nan(x), std::numeric_limits<double>::quiet_NaN(), outside));
}

}  // namespace

AnyTensor diff(const AnyTensor& x, std::int64_t order, std::int64_t axis) {
  const int along = checked_axis("diff", axis, x.shape());
  if (order < 0) fail<ValueError>("diff: the order is {}, but must be at least 0", order);
  const DType dtype = plain_dtype(x.dtype());
  const std::int64_t length = x.dim(along);
  if (order == 0 || order >= length || x.size() == 0)
    return x.narrow(along, 0, order >= length ? 0 : length - order).to(dtype);
  AnyTensor result = widened(x);
  for (std::int64_t count = length - 1; count >= length - order; --count) {
    // Each element is read twice, so computing it again at every order would take exponential time.
    if (count < length - 1) result.eval();
    result = binary(x.kind() == Bool ? Op::not_equal : Op::subtract, result.narrow(along, 1, count),
                    result.narrow(along, 0, count));
  }
  return in_dtype(result, dtype);
}

AnyTensor interp(const Operand& x, const AnyTensor& points, const AnyTensor& values, const InterpOptions& options) {
  check_samples(points, values);
  DType dtype = promoted_dtype("interp", points.dtype(), values.dtype());
  if (x.tensor != nullptr) {
    require_kind("interp", *x.tensor, kinds::floats);
    dtype = promoted_dtype("interp", dtype, x.tensor->dtype());
  }
  // As in arithmetic, a number beside f32 points is an f32, so that it can equal one of them.
  const DType given = x.tensor != nullptr ? DType::f64 : arithmetic_dtype(points.dtype());
  const AnyTensor queries = in_dtype(operand_as_tensor("interp", x, given, points.device()), DType::f64);
  const AnyTensor result =
      piecewise_linear(queries.flatten(), in_dtype(points, DType::f64), in_dtype(values, DType::f64), options);
  return in_dtype(result, dtype).reshape(queries.shape());
}

}  // namespace kiln::detail
