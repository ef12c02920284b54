// The reductions that skip NaN. Each puts a harmless value in the place of a NaN by `where`, which also stops its
// gradient. Nothing is divided by a count of zero, so that no derivative of any order is NaN.
#include "kiln/nan_reductions.h"

#include <bit>
#include <limits>

#include "autodiff/graph.h"
#include "ops/checks.h"
#include "ops/complex/parts.h"
#include "ops/elementwise/non_finite.h"
#include "ops/operators.h"
#include "ops/reduction/scaling.h"
#include "ops/reduction/statistic.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

constexpr double no_result = std::numeric_limits<double>::quiet_NaN();

/// Which elements of a tensor are NaN, in a reduction over checked axes. Results keep those axes.
class MissingValues {
 public:
  MissingValues(const AnyTensor& x, const Axes& axes)
      : axes_(axes), is_missing_(is_nan(x)), length_(sample_size(x, axes)) {}

  /// The number of elements behind each result, and of those that are not NaN.
  std::int64_t length() const { return length_; }
  AnyTensor count() const { return length_ - reduce_keeping(ReduceOp::sum, is_missing_, axes_); }

  AnyTensor replaced(const AnyTensor& x, const Operand& value) const { return where(is_missing_, value, x); }

  /// The mean of the elements of `x` that are not missing, or 0 if `count` is. Where the sum overflows, that of scaled
  /// values takes its place.
  AnyTensor mean(const AnyTensor& x, const AnyTensor& count) const {
    const AnyTensor values = replaced(widened(x), 0);
    const AnyTensor divisor = maximum(count, 1).to(values.dtype());
    const AnyTensor total = reduce_keeping(ReduceOp::sum, values, axes_);
    if (is_known_finite(total)) return total / divisor;
    const double scale = 1 / static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(length_)));
    return where(is_finite(total), total / divisor,
                 reduce_keeping(ReduceOp::sum, values * scale, axes_) / (divisor * scale));
  }

  /// The untracked largest or smallest value, or the opposite infinity if all are missing.
  AnyTensor extreme(ReduceOp which, const AnyTensor& x) const {
    const Scalar loser = which == ReduceOp::max ? lowest_value(x.dtype()) : highest_value(x.dtype());
    return unrecorded([&] { return reduce_keeping(which, replaced(x, loser), axes_); });
  }

 private:
  Axes axes_;
  AnyTensor is_missing_;
  std::int64_t length_;
};

AnyTensor mean_without_nan(const AnyTensor& x, const Axes& axes, bool keep) {
  const MissingValues missing(x, axes);
  const AnyTensor count = missing.count();
  const auto mean_of = [&](const AnyTensor& part) {
    return finished_statistic(where(count == 0, no_result, missing.mean(part, count)), x, axes, keep);
  };
  return x.kind() == Complex ? on_each_part(x, mean_of) : mean_of(x);
}

// It has a rule of its own, or a NaN would take a share of the gradient from an infinity that it ties with.
AnyTensor extreme_without_nan(ReduceOp which, const AnyTensor& x, const Axes& axes) {
  const MissingValues missing(x, axes);
  AnyTensor result = where(missing.count() == 0, no_result, missing.extreme(which, x));
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::result, [input = saved(x), axes](const Backward& step) {
    const AnyTensor chosen = input == step.result;
    const AnyTensor ties = maximum(reduce_keeping(ReduceOp::sum, chosen, axes), 1);
    return where(chosen, step.gradient / ties.to(arithmetic_dtype(input.dtype())), 0);
  });
}

/// Whether each element is the largest, or the smallest, of those along `axes` that are not NaN.
AnyTensor is_extreme_without_nan(const char* operation, ReduceOp which, const AnyTensor& x, const Axes& axes) {
  const MissingValues missing(x, axes);
  if (any(missing.count() == 0)) {
    fail<ValueError>("{}: a slice along axes {} of {} is all NaN, so there is no index to give", operation, axes,
                     x.shape());
  }
  return x == missing.extreme(which, x);
}

/// The variance or its root. With their mean in the place of each NaN, the values have the same sum of squared
/// deviations, so `var` differs from the variance only by a factor. The values are first moved to the middle
/// of their range, so that rounding the mean costs no digits of their spread.
AnyTensor spread_without_nan(const char* operation, bool takes_root, const AnyTensor& x, const Axes* axes, bool keep,
                             double correction) {
  const DefaultFloatingPointMode mode;
  const Axes reduced_axes = checked_axes_or_all(operation, axes, x.shape());
  check_correction(operation, correction);
  const AnyTensor values = plain(x);
  const MissingValues missing(values, reduced_axes);
  const AnyTensor count = missing.count();
  AnyTensor centred = in_dtype(values, DType::f64);
  if (values.dtype() == DType::f64 && x.size() > 0)
    centred = values - (missing.extreme(ReduceOp::max, values) / 2 + missing.extreme(ReduceOp::min, values) / 2);
  const AnyTensor filled = missing.replaced(centred, missing.mean(centred, count));

  const AnyTensor divisor = count.to(DType::f64) - correction;
  const AnyTensor is_undefined = (count == 0) | (divisor <= 0);
  const AnyTensor factor = missing.length() / where(is_undefined, 1, divisor);
  const Scaling scaling =
      takes_root && values.dtype() == DType::f64 ? Scaling(largest_magnitude(filled, reduced_axes)) : Scaling();
  AnyTensor spread = detail::var(scaling.apply(filled), &reduced_axes, true, {}) * factor;
  if (takes_root) spread = scaling.undo(where(spread == 0, 0, sqrt(where(spread == 0, 1, spread))));
  return finished_statistic(where(is_undefined, no_result, spread), x, reduced_axes, keep);
}

}  // namespace

AnyTensor reduce_without_nan(const AnyTensor& x, const Axes* axes, bool keep, const char* operation,
                             ReduceOp reduction) {
  const Axes reduced_axes = checked_axes_or_all(operation, axes, x.shape());
  const bool has_identity = reduction == ReduceOp::sum || reduction == ReduceOp::prod;
  if (!has_identity && reduction != ReduceOp::mean && sample_size(x, reduced_axes) == 0) {
    fail<ShapeError>("{}: axes {} of {} have no elements to choose from", operation, reduced_axes, x.shape());
  }
  if (x.kind() == Int || x.kind() == Bool) return reduce(reduction, x, &reduced_axes, keep);
  const AnyTensor values = plain(x);
  if (has_identity) {
    return reduce(reduction, where(is_nan(values), reduction == ReduceOp::sum ? 0 : 1, values), &reduced_axes, keep);
  }
  if (reduction == ReduceOp::argmax || reduction == ReduceOp::argmin) {
    const ReduceOp which = reduction == ReduceOp::argmax ? ReduceOp::max : ReduceOp::min;
    return reduce(ReduceOp::argmax, is_extreme_without_nan(operation, which, values, reduced_axes), &reduced_axes,
                  keep);
  }
  if (reduction == ReduceOp::mean) return mean_without_nan(values, reduced_axes, keep);
  return finished_statistic(extreme_without_nan(reduction, values, reduced_axes), x, reduced_axes, keep);
}

AnyTensor nanvar(const AnyTensor& x, const Axes* axes, bool keep, const VarianceOptions& options) {
  return spread_without_nan("nanvar", false, x, axes, keep, options.correction);
}

AnyTensor nanstd(const AnyTensor& x, const Axes* axes, bool keep, const VarianceOptions& options) {
  return spread_without_nan("nanstd", true, x, axes, keep, options.correction);
}

}  // namespace kiln::detail
