// Chooses the scales and zero points that cover a tensor's values, and checks those that a caller gives.
#include "ops/quantization/calibration.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/fail.h"
#include "core/quantization/grouping.h"
#include "core/shape/axes.h"
#include "fusion/fusion.h"
#include "kiln/sorting.h"
#include "ops/operators.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

using FloatLimits = std::numeric_limits<float>;

bool holds_everywhere(const AnyTensor& condition) { return reduce_all(ReduceOp::all, condition).item<bool>(); }

/// How far the codes of each group must reach below and above zero. Neither is negative.
struct Reach {
  AnyTensor below;
  AnyTensor above;
};

Reach full_reach(const char* operation, const GroupedValues& x, bool symmetric) {
  if (x.values.size() == 0) {
    const AnyTensor none = fusion::converted(0, x.broadcasting, DType::f32, x.values.device());
    return {none, none};
  }
  Reach reach;
  reach.above = reduce_keeping(ReduceOp::max, symmetric ? abs(x.values) : x.values, x.within);
  reach.below = symmetric ? reach.above : -reduce_keeping(ReduceOp::min, x.values, x.within);
  if (!holds_everywhere(maximum(reach.below, reach.above) <= FloatLimits::max())) throw_not_finite(operation, x.values);
  return {maximum(reach.below, 0), maximum(reach.above, 0)};
}

/// The percentile of each row, interpolated as in `numpy.percentile`. `largest` says from which end it is counted.
AnyTensor row_percentiles(const AnyTensor& rows, double percentile, bool largest) {
  const double position = static_cast<double>(rows.dim(1) - 1) * percentile / 100;
  const std::int64_t count = rows.dim(1) - static_cast<std::int64_t>(position);
  const AnyTensor outermost = topk(rows, count, 1, {.largest = largest}).values;
  const AnyTensor inner = outermost.narrow(1, count - 1, 1).to(DType::f64);
  const AnyTensor outer = outermost.narrow(1, std::max<std::int64_t>(count - 2, 0), 1).to(DType::f64);
  return (inner + (outer - inner) * (position - std::floor(position))).to(DType::f32);
}

Reach reach_at(double percentile, const GroupedValues& x, bool symmetric, const Reach& full) {
  Axes order = all_axes(x.values.rank());
  std::ranges::stable_partition(order, [&](std::int64_t axis) { return std::ranges::count(x.within, axis) == 0; });
  const AnyTensor rows = x.values.permute(order).reshape({count_of(x.groups), -1});
  const AnyTensor above = row_percentiles(symmetric ? abs(rows) : rows, percentile, true).reshape(x.broadcasting);
  const AnyTensor below = symmetric ? above : -row_percentiles(rows, percentile, false).reshape(x.broadcasting);
  // A group that is nearly all zeros would be left without a range.
  const AnyTensor has_range = maximum(below, above) > 0;
  return {where(has_range, maximum(below, 0), full.below), where(has_range, maximum(above, 0), full.above)};
}

}  // namespace

GroupedValues::GroupedValues(const char* operation, const AnyTensor& x, const Scheme& scheme)
    : values(with_layout(x, view_of(x).layout)), groups(shape_of_groups(operation, scheme, x.shape())) {
  if (const auto size = scheme.block_size()) {
    // Splitting an axis is always a view, which merging the others is not.
    Shape split = x.rank() < max_rank ? groups : Shape{count_of(groups)};
    split.push_back(*size);
    values = values.reshape(split);
    within = {split.rank() - 1};
  } else {
    const int channels = scheme.channel_axis() ? checked_axis(operation, *scheme.channel_axis(), x.shape()) : -1;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axis != channels) within.push_back(axis);
    }
  }
  values = in_dtype(values, DType::f32);
  broadcasting = values.shape();
  for (const std::int64_t axis : within) broadcasting[axis] = 1;
}

GroupParameters calibrated(const char* operation, const GroupedValues& x, const Scheme& scheme,
                           const CalibrationOptions& options) {
  const DefaultFloatingPointMode mode;
  if (!(options.percentile > 50 && options.percentile <= 100)) {
    fail<ValueError>("{}: the percentile is {}, but must be above 50 and at most 100", operation, options.percentile);
  }
  const SchemeFormat& format = SchemeFormat::of(scheme);
  Reach reach = full_reach(operation, x, format.symmetric);
  if (options.percentile < 100 && x.values.size() > 0) reach = reach_at(options.percentile, x, format.symmetric, reach);

  const int lowest = format.lowest_code;
  const int highest = format.highest_code;
  const int steps = format.symmetric ? highest : highest - lowest;
  const AnyTensor width = format.symmetric ? reach.above : reach.above + reach.below;
  const AnyTensor step = where(width <= FloatLimits::max(), width / steps, reach.above / steps + reach.below / steps);
  const AnyTensor scales = where(width == 0, 1, maximum(step, FloatLimits::denorm_min())).eval();
  const AnyTensor zero_points = format.symmetric
                                    ? zeros_like(scales)
                                    : minimum(maximum(round(reach.below / scales + lowest), lowest), highest).eval();

  // Near the ends of f32, the outermost code must not come back as infinity. The last factor gives the next lower f32.
  const AnyTensor farthest = maximum(highest - zero_points, zero_points - lowest);
  const AnyTensor largest = FloatLimits::max() / farthest * (1 - 0x1p-24F);
  return {where(scales * farthest <= FloatLimits::max(), scales, largest).eval(), zero_points};
}

GroupParameters checked_parameters(const char* operation, const GroupedValues& x, const Quantization& given) {
  const auto for_each_group = [&](const char* name, const AnyTensor& part) {
    const AnyTensor here = part.detach().to(x.values.device());
    if (part.size() == 1) return here.reshape(Shape{}).expand(x.broadcasting);
    if (part.shape() != x.groups) {
      fail<ShapeError>("{}: the {} is {}, but {} needs one for all or {} here", operation, name, part.shape(),
                       given.scheme, x.groups);
    }
    return here.reshape(x.broadcasting);
  };
  const auto first_failing = [](const AnyTensor& part, const AnyTensor& passes) {
    return scalar_of(
        part.flatten().narrow(0, reduce_all(ReduceOp::argmin, passes.to(DType::u8)).item<std::int64_t>(), 1));
  };
  const AnyTensor scales = for_each_group("scale", given.scale);
  const AnyTensor zero_points = for_each_group("zero point", given.zero_point);

  GroupParameters parameters = {scales.to(DType::f32), zero_points.to(DType::f32)};
  const AnyTensor usable = (parameters.scales > 0) & (parameters.scales <= FloatLimits::max());
  if (!holds_everywhere(usable)) {
    fail<ValueError>("{}: the scale is {}, but must be positive and finite in f32", operation,
                     first_failing(scales, usable));
  }
  const SchemeFormat& format = SchemeFormat::of(given.scheme);
  const int lowest = format.symmetric ? 0 : format.lowest_code;
  const int highest = format.symmetric ? 0 : format.highest_code;
  const AnyTensor is_code = (parameters.zero_points >= lowest) & (parameters.zero_points <= highest);
  if (!holds_everywhere(is_code)) {
    fail<ValueError>("{}: the zero point is {}, but {} needs one from {} to {}", operation,
                     first_failing(zero_points, is_code), given.scheme, lowest, highest);
  }
  if (!holds_everywhere(abs(x.values) <= FloatLimits::max())) throw_not_finite(operation, x.values);
  return parameters;
}

void throw_not_finite(const char* operation, const AnyTensor& x) {
  fail<ValueError>("{}: the tensor holds {}, and only finite f32 values have codes", operation,
                   holds_everywhere(!is_nan(x)) ? "infinity or a value beyond f32" : "NaN");
}

}  // namespace kiln::detail
