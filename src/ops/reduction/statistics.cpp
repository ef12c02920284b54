// Statistics. Squares and powers are summed in f64, where those of narrower dtypes can neither overflow nor underflow.
// Only f64 itself needs scaling.
#include "kiln/statistics.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "autodiff/graph.h"
#include "core/context.h"
#include "kiln/joining.h"
#include "kiln/products.h"
#include "ops/checks.h"
#include "ops/complex/parts.h"
#include "ops/elementwise/non_finite.h"
#include "ops/operators.h"
#include "ops/reduction/log_total.h"
#include "ops/reduction/scaling.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

constexpr double unbounded = std::numeric_limits<double>::infinity();

/// The number of values behind each result.
std::int64_t sample_size(const AnyTensor& x, const Axes& axes) {
  std::int64_t count = 1;
  for (const std::int64_t axis : axes) count *= x.dim(axis);
  return count;
}

/// A statistic of `x` that has kept its `axes`, in the dtype and shape that the caller gets.
AnyTensor finished_statistic(const AnyTensor& kept, const AnyTensor& x, const Axes& axes, bool keep) {
  AnyTensor result = in_dtype(kept, real_dtype(plain_dtype(x.dtype())));
  if (keep) return result;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::find(axes.begin(), axes.end(), axis) == axes.end()) shape.push_back(x.dim(axis));
  }
  return result.reshape(shape);
}

void check_correction(const char* operation, double correction) {
  if (!std::isfinite(correction)) fail<ValueError>("{}: the correction {} is not finite", operation, correction);
}

/// `x` in f64, shifted so that its mean along `axes` is found without losing the digits of its spread.
AnyTensor near_its_mean(const AnyTensor& x, const Axes& axes) {
  if (x.dtype() != DType::f64) return x.to(DType::f64);
  return x.size() == 0 ? x : relative_to_first(x, axes);
}

AnyTensor deviations_from_mean(const AnyTensor& x, const Axes& axes) {
  const AnyTensor values = near_its_mean(x, axes);
  return values - reduce_keeping(ReduceOp::mean, values, axes);
}

/// An untracked variance in f64, with the axes kept, of the values after `scaling`.
struct ScaledVariance {
  ScaledVariance(const char* operation, const AnyTensor& x, const Axes& axes, double correction)
      : divisor(std::max(static_cast<double>(sample_size(x, axes)) - correction, 0.0)) {
    check_correction(operation, correction);
    const NoGrad untracked;
    const auto compute = [&] {
      return reduce_keeping(ReduceOp::sum, square(deviations_from_mean(scaling.apply(x), axes)), axes) / divisor;
    };
    if (x.dtype() != DType::f64 || can_inspect(x)) value = compute();
    if (x.dtype() != DType::f64 || needed_no_scaling(value)) return;
    scaling = Scaling(spread_along(x, axes));
    value = compute();
  }

  double divisor;
  Scaling scaling;
  AnyTensor value;
};

/// Tracks the `variance` of `x`. The rule finds the deviations again, under `scaling`, so that only `x` is saved.
AnyTensor recorded_variance(AnyTensor variance, const AnyTensor& x, const Axes& axes, double divisor,
                            const Scaling& scaling) {
  if (!is_tracked(x)) return variance;
  return record(std::move(variance), {&x}, Keeps::captures,
                [input = saved(x), axes, divisor, scaling](const Backward& step) {
                  return scaling.undo(deviations_from_mean(scaling.apply(input), axes) * (step.gradient * 2 / divisor));
                });
}

/// The 2-norm in f64.
AnyTensor euclidean_norm(const AnyTensor& x, const Axes& axes) {
  const Scaling scaling = x.dtype() == DType::f64 ? Scaling(largest_magnitude(x, axes)) : Scaling();
  return scaling.undo(sqrt(reduce_keeping(ReduceOp::sum, square(scaling.apply(in_dtype(x, DType::f64))), axes)));
}

/// The p-norm in f64. Powers that could leave the range are taken of the ratio to the value whose power is largest.
AnyTensor power_norm(const AnyTensor& x, const Axes& axes, double p) {
  const AnyTensor magnitude = abs(in_dtype(x, DType::f64));
  if (std::abs(p) < 1) return pow(reduce_keeping(ReduceOp::sum, pow(magnitude, p), axes), 1 / p);
  const AnyTensor extreme = reduce_keeping(p > 0 ? ReduceOp::max : ReduceOp::min, magnitude, axes);
  const AnyTensor unit = where((extreme > 0) & is_finite(extreme), extreme, 1);
  return pow(reduce_keeping(ReduceOp::sum, pow(magnitude / unit, p), axes), 1 / p) * unit;
}

/// The slope of the p-norm `length` of `x`. What the conditions discard is kept finite for a second derivative.
AnyTensor norm_slope(const AnyTensor& x, const AnyTensor& length, double p) {
  if (p == 0) return zeros_like(x);
  if (p == 2) return x / where(length == 0, unbounded, length);
  const AnyTensor is_flat = (x == 0) | (length == 0);
  const AnyTensor ratio = where(is_flat, 1, abs(x) / where(length == 0, 1, length));
  return where(is_flat, 0, sign(x) * pow(ratio, p - 1));
}

/// The p-norm of `x`, which is not narrower than f32, in its precision and with the reduced axes kept.
AnyTensor norm_keeping(const AnyTensor& x, const Axes& axes, double p) {
  if (x.kind() == Complex) {
    // The absolute value of an element has no second derivative at zero, where the 2-norm has one.
    if (p != 2 || axes.empty()) return norm_keeping(abs(x), axes, p);
    return norm_keeping(cat({complex_part(x, 0), complex_part(x, 1)}, axes[0]), axes, p);
  }
  if (p == 1 || x.size() == 0) return reduce_keeping(ReduceOp::sum, abs(x), axes);
  if (std::isinf(p)) return reduce_keeping(p > 0 ? ReduceOp::max : ReduceOp::min, abs(x), axes);
  AnyTensor result = unrecorded([&] {
    if (p == 0) return reduce_keeping(ReduceOp::sum, x != 0, axes).to(x.dtype());
    return in_dtype(p == 2 ? euclidean_norm(x, axes) : power_norm(x, axes, p), x.dtype());
  });
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::result, [input = saved(x), p](const Backward& step) {
    return norm_slope(input, step.result, p) * step.gradient;
  });
}

/// The checked weights of `cov` in f64, or no value if none were given.
AnyTensor observation_weights(const char* name, const AnyTensor& weights, const AnyTensor& x) {
  if (!weights.has_value()) return {};
  if (weights.size() != x.dim(-1)) {
    fail<ShapeError>("cov: {} {} for {}: there must be one for each observation", name, weights.shape(), x.shape());
  }
  AnyTensor wide = weights.to(DType::f64);
  if (reduce_all(ReduceOp::any, wide < 0).item<bool>()) {
    fail<ValueError>("cov: {} has the negative weight {}", name, scalar_of(reduce_all(ReduceOp::min, weights)));
  }
  return wide;
}

/// The covariance matrix of [variables, observations], in the dtype of arithmetic or in f64.
AnyTensor covariance_matrix(const AnyTensor& x, const AnyTensor& frequency, const AnyTensor& importance,
                            double correction) {
  const FullPrecision exact;
  const DType dtype = arithmetic_dtype(x.dtype());
  if (!frequency.has_value() && !importance.has_value()) {
    const AnyTensor deviations = in_dtype(deviations_from_mean(x, {1}), dtype);
    return matmul(deviations, deviations.transpose()) / std::max(static_cast<double>(x.dim(1)) - correction, 0.0);
  }
  const AnyTensor weights =
      !importance.has_value() ? frequency : (frequency.has_value() ? frequency * importance : importance);
  const AnyTensor total = reduce_all(ReduceOp::sum, weights);
  if (total.item<double>() == 0) fail<ValueError>("cov: the {} weights add up to zero", weights.size());
  const AnyTensor shares = weights / total;
  const AnyTensor values = near_its_mean(x, {1});
  const AnyTensor deviations = values - reduce_keeping(ReduceOp::sum, values * shares, {1});
  const AnyTensor lost = importance.has_value() ? reduce_all(ReduceOp::sum, shares * importance) / total : 1 / total;
  return matmul(in_dtype(deviations * shares, dtype), in_dtype(deviations, dtype).transpose()) /
         relu(1 - correction * lost);
}

}  // namespace

AnyTensor var(const AnyTensor& x, const Axes* axes, bool keep, const VarianceOptions& options) {
  const DefaultFloatingPointMode mode;
  if (x.kind() == Complex)
    return var(complex_part(x, 0), axes, keep, options) + var(complex_part(x, 1), axes, keep, options);
  const Axes reduced_axes = checked_axes_or_all("var", axes, x.shape());
  const auto [divisor, scaling, scaled] = ScaledVariance("var", x, reduced_axes, options.correction);
  const AnyTensor variance = recorded_variance(scaling.undo(scaling.undo(scaled)), x, reduced_axes, divisor, scaling);
  return finished_statistic(variance, x, reduced_axes, keep);
}

AnyTensor stddev(const AnyTensor& x, const Axes* axes, bool keep, const VarianceOptions& options) {
  const DefaultFloatingPointMode mode;
  const Axes reduced_axes = checked_axes_or_all("stddev", axes, x.shape());
  if (x.kind() == Complex) {
    check_correction("stddev", options.correction);
    const double count = std::max(static_cast<double>(sample_size(x, reduced_axes)) - options.correction, 0.0);
    const AnyTensor deviations =
        on_each_part(x, [&](const AnyTensor& part) { return deviations_from_mean(part, reduced_axes); });
    return finished_statistic(norm_keeping(deviations, reduced_axes, 2) / std::sqrt(count), x, reduced_axes, keep);
  }
  const auto [divisor, scaling, scaled] = ScaledVariance("stddev", x, reduced_axes, options.correction);
  const AnyTensor variance = recorded_variance(scaled, scaling.apply(x), reduced_axes, divisor, {});
  const AnyTensor root =
      is_tracked(x) ? where(variance == 0, 0, sqrt(where(variance == 0, 1, variance))) : sqrt(variance);
  return finished_statistic(scaling.undo(root), x, reduced_axes, keep);
}

AnyTensor norm(const AnyTensor& x, const Axes* axes, bool keep, const NormOptions& options) {
  const DefaultFloatingPointMode mode;
  const Axes reduced_axes = checked_axes_or_all("norm", axes, x.shape());
  if (std::isnan(options.p)) fail<ValueError>("norm: p is NaN");
  if (options.p < 0 && sample_size(x, reduced_axes) == 0) {
    fail<ShapeError>("norm: axes {} of {} have no elements, and p = {} needs some", reduced_axes, x.shape(), options.p);
  }
  return finished_statistic(norm_keeping(widened(x), reduced_axes, options.p), x, reduced_axes, keep);
}

AnyTensor logsumexp(const AnyTensor& x, const Axes* axes, bool keep) {
  const Axes reduced_axes = checked_axes_or_all("logsumexp", axes, x.shape());
  const AnyTensor wide = widened(x);
  if (x.size() == 0)
    return finished_statistic(log(reduce_keeping(ReduceOp::sum, wide, reduced_axes)), x, reduced_axes, keep);
  const AnyTensor largest = unrecorded([&] { return reduce_keeping(ReduceOp::max, wide, reduced_axes); });
  // An infinity is not subtracted from itself. The total is then at least 1 unless all values are -infinity.
  const double limit =
      wide.dtype() == DType::f64 ? std::numeric_limits<double>::max() : double{std::numeric_limits<float>::max()};
  const AnyTensor excess = total_beyond_one(wide - minimum(maximum(largest, -limit), limit), reduced_axes);
  return finished_statistic(log1p(where(excess == -1, 0, excess)) + largest, x, reduced_axes, keep);
}

AnyTensor cov(const AnyTensor& x, const CovarianceOptions& options) {
  const DefaultFloatingPointMode mode;
  if (x.rank() != 1 && x.rank() != 2)
    fail<ShapeError>("cov: {} is neither [variables, observations] nor a vector", x.shape());
  check_correction("cov", options.correction);
  const AnyTensor frequency = observation_weights("fweights", options.fweights, x);
  const AnyTensor importance = observation_weights("aweights", options.aweights, x);
  const AnyTensor rows = widened(x.rank() == 1 ? x.unsqueeze(0) : x);
  checked_count("cov", {rows.dim(0), rows.dim(0)});
  // The products are summed in the dtype of arithmetic, so f32 needs scaling too.
  const Scaling scaling(spread_along(rows, {1}));
  const AnyTensor scaled = covariance_matrix(scaling.apply(rows), frequency, importance, options.correction);
  const AnyTensor matrix = in_dtype(scaling.undo_for_pairs(scaled), plain_dtype(x.dtype()));
  return x.rank() == 1 ? matrix.reshape({}) : matrix;
}

}  // namespace kiln::detail
