// The operations diff and interp.
#include "kiln/series.h"

#include <algorithm>
#include <limits>

#include "core/same_device.h"
#include "kiln/joining.h"
#include "kiln/sorting.h"
#include "ops/checks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/point_on_line.h"
#include "ops/indexing/selection.h"

namespace kiln::detail {
namespace {

/// Each query needs a dozen intermediate numbers, so `interp` takes this many at a time.
constexpr std::int64_t queries_per_block = std::int64_t{1} << 15;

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
  const AnyTensor queries = x.tensor != nullptr
                                ? plain(*x.tensor)
                                : operand_as_tensor("interp", x, arithmetic_dtype(points.dtype()), points.device());
  const AnyTensor wide_points = in_dtype(points, DType::f64).eval();
  const AnyTensor wide_values = in_dtype(values, DType::f64).eval();
  // Each block gives a gradient for all the points, so it has at least as many queries.
  TensorList blocks = detail::split(queries.flatten(), std::max(queries_per_block, points.size()), 0);
  for (AnyTensor& block : blocks)
    block = in_dtype(piecewise_linear(in_dtype(block, DType::f64), wide_points, wide_values, options), dtype).eval();
  return (blocks.size() == 1 ? blocks[0] : detail::cat(blocks, 0)).reshape(queries.shape());
}

}  // namespace kiln::detail
