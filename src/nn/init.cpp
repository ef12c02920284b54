#include "kiln/nn/init.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "fusion/fusion.h"
#include "kiln/random.h"
#include "ops/operators.h"
#include "platform/floating_point_mode.h"

namespace kiln::nn::init {
namespace {

/// Checks the weight, and returns how to draw for it. An f16 or bf16 weight is rounded once, from f32.
RandomOptions draws_for(const char* operation, const AnyTensor& weight) {
  detail::float_operand(operation, weight);
  return {.dtype = detail::arithmetic_dtype(weight.dtype()), .device = weight.device()};
}

void overwrite(const AnyTensor& weight, const AnyTensor& values) {
  const NoGrad writing;
  weight.assign(values);
  detail::fusion::keep(weight);
}

/// An empty weight has no values, so any fan will do for it.
double fan_of(const char* operation, const AnyTensor& weight, Fan fan) {
  if (weight.rank() < 2)
    detail::fail<ShapeError>("{}: the weight {} has no fans: it must be [out, in, kernel...]", operation,
                             weight.shape());
  if (weight.size() == 0) return 1;
  const std::int64_t count = weight.size() / weight.dim(fan == Fan::in ? 0 : 1);
  return static_cast<double>(count);
}

double xavier_deviation(const char* operation, const AnyTensor& weight, double gain) {
  const detail::DefaultFloatingPointMode mode;
  return gain * std::sqrt(2 / (fan_of(operation, weight, Fan::in) + fan_of(operation, weight, Fan::out)));
}

double kaiming_deviation(const char* operation, const AnyTensor& weight, const KaimingOptions& options) {
  const detail::DefaultFloatingPointMode mode;
  const double slope = options.negative_slope;
  return std::sqrt(2 / ((1 + slope * slope) * fan_of(operation, weight, options.fan)));
}

void uniform_with_deviation(const AnyTensor& weight, double deviation) {
  const detail::DefaultFloatingPointMode mode;
  const double bound = std::sqrt(3.0) * deviation;
  uniform(weight, -bound, bound);
}

}  // namespace

void constant(const AnyTensor& weight, double value) {
  const NoGrad writing;
  detail::float_operand("constant", weight).fill(value);
}

void uniform(const AnyTensor& weight, double low, double high) {
  const detail::DefaultFloatingPointMode mode;
  if (!(low <= high) || !std::isfinite(high - low))
    detail::fail<ValueError>("uniform: from {} to {} is not a finite range", low, high);
  overwrite(weight, detail::rand(weight.shape(), draws_for("uniform", weight)) * (high - low) + low);
}

void normal(const AnyTensor& weight, double mean, double deviation) {
  if (!(deviation >= 0) || !std::isfinite(deviation) || !std::isfinite(mean)) {
    detail::fail<ValueError>("normal: the mean {} and the deviation {} must be finite, and the second not negative",
                             mean, deviation);
  }
  overwrite(weight, detail::randn(weight.shape(), draws_for("normal", weight)) * deviation + mean);
}

void xavier_uniform(const AnyTensor& weight, double gain) {
  uniform_with_deviation(weight, xavier_deviation("xavier_uniform", weight, gain));
}

void xavier_normal(const AnyTensor& weight, double gain) {
  normal(weight, 0, xavier_deviation("xavier_normal", weight, gain));
}

void kaiming_uniform(const AnyTensor& weight, const KaimingOptions& options) {
  uniform_with_deviation(weight, kaiming_deviation("kaiming_uniform", weight, options));
}

void kaiming_normal(const AnyTensor& weight, const KaimingOptions& options) {
  normal(weight, 0, kaiming_deviation("kaiming_normal", weight, options));
}

}  // namespace kiln::nn::init
