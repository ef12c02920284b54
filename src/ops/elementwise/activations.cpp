// The activation functions.
//
// Most of these multiply x by a gate that closes as x falls. Where the gate is 0 even in f64, x is held at a bound, so
// that an infinite x gives the limit and not inf * 0.
#include "kiln/activations.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/elementwise/elementwise.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

/// Beyond this, e^-|x| is 0.
constexpr double exponential_reach = 800;

AnyTensor held_within(const AnyTensor& x, double reach) { return minimum(maximum(x, -reach), reach); }

void check_activation_parameter(const char* operation, const char* name, double value) {
  if (!std::isfinite(value)) fail<ValueError>("{}: {} is {}, but must be finite", operation, name, value);
}

void check_activation_divisor(const char* operation, const char* name, double value) {
  check_activation_parameter(operation, name, value);
  if (value == 0) fail<ValueError>("{}: {} is 0, but the function divides by it", operation, name);
}

/// `slope * x` where `x` is positive, else `depth * expm1(rate * x)`.
AnyTensor exponential_linear(const AnyTensor& input, double slope, double depth, double rate) {
  return with_own_gradient(
      input, [=](const AnyTensor& x) { return expm1(minimum(x, 0) * rate) * depth + relu(x) * slope; },
      [=](const AnyTensor& g, const AnyTensor& x) {
        const AnyTensor positive = x > 0;
        return g * where(positive, slope, exp(where(positive, 0, x) * rate) * (depth * rate));
      });
}

/// What softplus exceeds relu by.
AnyTensor softplus_excess(const AnyTensor& x) { return log1p(exp(-abs(x))); }

AnyTensor hard_gate(const AnyTensor& x) { return minimum(relu(x + 3), 6) / 6; }

}  // namespace

AnyTensor leaky_relu(const AnyTensor& x, double negative_slope) {
  check_activation_parameter("leaky_relu", "negative_slope", negative_slope);
  return with_own_gradient(
      x,
      [=](const AnyTensor& v) {
        // Neither form needs a mask, so both stay in registers.
        return negative_slope == 0 ? relu(v) : minimum(v, 0) * negative_slope + relu(v);
      },
      [=](const AnyTensor& g, const AnyTensor& v) { return where(v > 0, g, g * negative_slope); });
}

AnyTensor prelu(const AnyTensor& x, const AnyTensor& weight) {
  const std::int64_t channels = x.rank() >= 2 ? x.dim(1) : 1;
  if (weight.rank() > 1 || (weight.size() != 1 && weight.size() != channels)) {
    fail<ShapeError>("prelu: weight {} for input {}: it must have one element, or be [channels], here [{}]",
                     weight.shape(), x.shape(), channels);
  }
  Shape along_channels;
  for (int axis = 1; axis < x.rank(); ++axis) along_channels.push_back(axis == 1 ? weight.size() : 1);
  const AnyTensor slopes = plain(weight).reshape(along_channels);
  AnyTensor result = unrecorded([&] { return where(x > 0, x, x * slopes); });
  if (!is_tracked(x) && !is_tracked(slopes)) return result;
  auto rule = [input = saved(x), slope = saved(slopes)](const Backward& step) {
    const AnyTensor g = widened(step.gradient);
    return step.input == 0 ? where(input > 0, g, g * slope) : g * where(input > 0, 0, input);
  };
  return record(std::move(result), {&x, &slopes}, Keeps::captures, std::move(rule), Takes::unrounded);
}

AnyTensor elu(const AnyTensor& x, double alpha) {
  check_activation_parameter("elu", "alpha", alpha);
  return exponential_linear(x, 1, alpha, 1);
}

AnyTensor selu(const AnyTensor& x) {
  constexpr double scale = 1.0507009873554805;
  constexpr double alpha = 1.6732632423543772;
  return exponential_linear(x, scale, scale * alpha, 1);
}

AnyTensor celu(const AnyTensor& x, double alpha) {
  const DefaultFloatingPointMode mode;
  check_activation_divisor("celu", "alpha", alpha);
  return exponential_linear(x, 1, alpha, 1 / alpha);
}

AnyTensor gelu(const AnyTensor& x, const GeluOptions& options) {
  return unary(options.approximate == GeluApproximation::tanh ? Op::tanh_gelu : Op::gelu, x);
}

AnyTensor silu(const AnyTensor& x) {
  return with_own_gradient(
      x, [](const AnyTensor& v) { return sigmoid(v) * maximum(v, -exponential_reach); },
      [](const AnyTensor& g, const AnyTensor& v) {
        const AnyTensor gate = sigmoid(v);
        return (held_within(v, exponential_reach) * (1 - gate) + 1) * gate * g;
      });
}

// With e = exp(x) and n = e (e + 2), the gate tanh(log(1 + e)) is n / (n + 2).
AnyTensor mish(const AnyTensor& x) {
  constexpr double fully_open = 24;
  return with_own_gradient(
      x,
      [=](const AnyTensor& v) {
        const AnyTensor e = exp(minimum(v, fully_open));
        const AnyTensor n = (e + 2) * e;
        return n / (n + 2) * maximum(v, -exponential_reach);
      },
      [=](const AnyTensor& g, const AnyTensor& v) {
        const AnyTensor held = minimum(maximum(v, -exponential_reach), fully_open);
        const AnyTensor e = exp(held);
        const AnyTensor n = (e + 2) * e;
        const AnyTensor whole = n + 2;
        return ((e + 1) / whole * e * held * 4 + n) / whole * g;
      });
}

AnyTensor log_sigmoid(const AnyTensor& x) {
  return with_own_gradient(
      x, [](const AnyTensor& v) { return minimum(v, 0) - softplus_excess(v); },
      [](const AnyTensor& g, const AnyTensor& v) { return g * sigmoid(-v); });
}

AnyTensor hard_sigmoid(const AnyTensor& x) {
  return with_own_gradient(x, hard_gate,
                           [](const AnyTensor& g, const AnyTensor& v) { return where(abs(v) < 3, g / 6, 0); });
}

AnyTensor hard_swish(const AnyTensor& x) {
  return with_own_gradient(
      x, [](const AnyTensor& v) { return hard_gate(v) * maximum(v, -3); },
      [](const AnyTensor& g, const AnyTensor& v) {
        const AnyTensor saturated = abs(v) >= 3;
        return where(v <= -3, 0, where(saturated, g, g * (where(saturated, 0, v) / 3 + 0.5)));
      });
}

AnyTensor softplus(const AnyTensor& x, const SoftplusOptions& options) {
  const DefaultFloatingPointMode mode;
  check_activation_divisor("softplus", "beta", options.beta);
  if (std::isnan(options.threshold)) fail<ValueError>("softplus: threshold is nan, but must be a number");
  return with_own_gradient(
      x,
      [options](const AnyTensor& v) {
        const AnyTensor scaled = v * options.beta;
        const AnyTensor hinge = options.beta > 0 ? relu(v) : minimum(v, 0);
        return where(scaled > options.threshold, v, softplus_excess(scaled) * (1 / options.beta) + hinge);
      },
      [options](const AnyTensor& g, const AnyTensor& v) {
        const AnyTensor scaled = v * options.beta;
        return where(scaled > options.threshold, g, g * sigmoid(scaled));
      });
}

AnyTensor softsign(const AnyTensor& x) {
  return with_own_gradient(
      x,
      [](const AnyTensor& v) {
        const AnyTensor held = held_within(v, 0x1p60);
        return held / (abs(held) + 1);
      },
      [](const AnyTensor& g, const AnyTensor& v) { return g * square(1 / (abs(v) + 1)); });
}

AnyTensor glu(const AnyTensor& x, std::int64_t axis) {
  const int along = checked_axis("glu", axis, x.shape());
  if (x.dim(along) % 2 != 0)
    fail<ShapeError>("glu: axis {} of {} has an odd size, so it has no halves", axis, x.shape());
  const std::int64_t half = x.dim(along) / 2;
  return in_dtype(widened(x.narrow(along, 0, half)) * sigmoid(widened(x.narrow(along, half, half))),
                  plain_dtype(x.dtype()));
}

}  // namespace kiln::detail
