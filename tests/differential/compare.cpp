// A float may differ from libtorch's f64 by a few roundings of its own size plus that of a typical element, and of
// whatever cancelled on the way to it.
#include "differential/compare.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "differential/samples.h"
#include "kiln/interop/aten.h"

namespace kiln::differential {
namespace {

struct Precision {
  /// The relative error allowed: a few times the spacing of values near 1. That is more for f64, where libtorch's own
  /// error counts too, and less for the halves, which are computed in f32.
  double relative;
  /// The same for the spacing of the subnormal values.
  double absolute;
};

Precision precision_of(DType dtype) {
  switch (dtype) {
    case DType::f64:
      return {64 * 0x1p-52, 64 * 0x1p-1074};
    case DType::f16:
      return {2 * 0x1p-10, 2 * 0x1p-24};
    case DType::bf16:
      return {2 * 0x1p-7, 2 * 0x1p-133};
    default:
      return {8 * 0x1p-23, 8 * 0x1p-149};
  }
}

/// The median magnitude of some of the elements that are finite and not zero, or else that of the inputs.
double typical_magnitude(const at::Tensor& x) {
  const at::Tensor some = x.flatten().slice(0, 0, std::nullopt, x.numel() / 256 | 1).abs();
  const at::Tensor counted = some.masked_select((some > 0) & some.isfinite());
  return counted.numel() > 0 ? counted.median().item<double>() : 1;
}

std::string element_text(const at::Tensor& x, std::int64_t position) {
  const at::Tensor element = x.flatten()[position];
  return x.is_floating_point() ? fmt::format("{}", element.item<double>())
                               : fmt::format("{}", element.item<std::int64_t>());
}

Indices indices_of(std::int64_t position, const Shape& shape) {
  Indices index(shape);
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

}  // namespace

std::string difference(const AnyTensor& actual, const Expectation& expected) {
  const Shape shape = expected.elements.sizes();
  if (actual.shape() != shape)
    return fmt::format("the shape is {}, not {}", to_string(actual.shape()), to_string(shape));
  if (actual.dtype() != expected.dtype) {
    return fmt::format("the dtype is {}, not {}", to_string(actual.dtype()), to_string(expected.dtype));
  }
  const bool floats = actual.kind() == Float;
  const at::ScalarType wide = floats ? at::kDouble : at::kLong;
  const at::Tensor ours = to_aten(actual.detach(), {.immutable = true}).to(wide);
  const at::Tensor theirs = expected.elements.to(wide);
  const at::Tensor rounded = rounded_to(theirs, expected.dtype);
  if (ours.equal(rounded)) return {};

  at::Tensor wrong = ours != rounded;
  if (expected.where.defined()) wrong &= expected.where;
  if (floats) wrong &= ~(ours.isnan() & theirs.isnan());
  const auto all_right = [&] { return !wrong.any().item<bool>(); };
  if (all_right()) return {};

  const at::Tensor error = (ours - theirs).abs().to(at::kDouble);
  at::Tensor allowed = at::zeros({}, at::kDouble);
  if (floats && expected.tolerance > 0) {
    const Precision own = precision_of(expected.dtype);
    const Precision passed = precision_of(expected.precision);
    const double relative = expected.tolerance * std::max(own.relative, passed.relative);
    const double absolute = expected.tolerance * std::max(own.absolute, passed.absolute);
    // 16-bit floats are computed in f32, so their neighbours' magnitudes reach them only through its roundings.
    const double of_typical = expected.sums_rounded_terms
                                  ? relative
                                  : std::min(relative, expected.tolerance * precision_of(DType::f32).relative);
    allowed = theirs.abs().nan_to_num_(0, 0).mul_(relative).add_(of_typical * typical_magnitude(theirs) + absolute);
    wrong &= ~(error <= allowed);
    if (all_right()) return {};
    if (expected.conditioning) allowed += relative * expected.conditioning();
    wrong &= ~(error <= allowed);
    if (all_right()) return {};
  }

  const double infinity = std::numeric_limits<double>::infinity();
  const at::Tensor excess = (error / (allowed + 0x1p-200)).nan_to_num(infinity).masked_fill(~wrong, -1);
  const auto worst = excess.argmax().item<std::int64_t>();
  return fmt::format("{} of {} elements differ; the worst, at {}, is {} and not {} (within {:.3g})",
                     wrong.sum().item<std::int64_t>(), actual.size(), to_string(indices_of(worst, shape)),
                     element_text(ours, worst), element_text(floats ? theirs : rounded, worst),
                     allowed.expand_as(ours).flatten()[worst].item<double>());
}

}  // namespace kiln::differential
