// Activation functions.
#include "kiln/activations.h"

#include <limits>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/dtype_info.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

Outputs run_leaky_relu(const Call& c) { return leaky_relu(c[0], c.attributes.number("alpha", 0.01F)); }

// Kiln's prelu has a slope for each channel, and these broadcast from the last axis.
Outputs run_prelu(const Call& c) {
  const AnyTensor x = c[0];
  return where(x > 0, x, x * c[1]);
}

Outputs run_elu(const Call& c) { return elu(c[0], c.attributes.number("alpha", 1)); }

Outputs run_selu(const Call& c) {
  const AnyTensor x = c[0];
  const AnyTensor y = elu(widened_half(x), c.attributes.number("alpha", 1.6732632F));
  return with_dtype(y * c.attributes.number("gamma", 1.050701F), result_dtype_for(x));
}

Outputs run_celu(const Call& c) { return celu(c[0], c.attributes.number("alpha", 1)); }

Outputs run_hard_sigmoid(const Call& c) {
  const AnyTensor x = c[0];
  const AnyTensor line = widened_half(x) * c.attributes.number("alpha", 0.2F) + c.attributes.number("beta", 0.5F);
  return with_dtype(clamp(line, 0, 1), result_dtype_for(x));
}

Outputs run_softplus(const Call& c) { return softplus(c[0], {.threshold = std::numeric_limits<double>::infinity()}); }

Outputs run_shrink(const Call& c) {
  const AnyTensor input = c[0];
  const AnyTensor x = input.kind() == Int ? input.to(DType::f64) : input;
  const float bias = c.attributes.number("bias", 0);
  const float threshold = c.attributes.number("lambd", 0.5F);
  if (input.kind() == Int && bias == 0) return where((input < -threshold) | (input > threshold), input, 0);
  return with_dtype(where(x < -threshold, x + bias, where(x > threshold, x - bias, 0)), result_dtype_for(input));
}

Outputs run_thresholded_relu(const Call& c) {
  const AnyTensor x = c[0];
  return where(x > c.attributes.number("alpha", 1), x, 0);
}

GeluOptions gelu_options(const Attributes& attributes) {
  return {attributes.choice<GeluApproximation>("approximate", "none",
                                               {{"none", GeluApproximation::none}, {"tanh", GeluApproximation::tanh}})};
}

Outputs run_gelu(const Call& c) { return gelu(c[0], gelu_options(c.attributes)); }

Outputs run_fast_gelu(const Call& c) { return gelu(c.has(1) ? c[0] + c[1] : c[0], {GeluApproximation::tanh}); }

AnyTensor swish_of(const AnyTensor& x, float alpha) {
  if (alpha == 1) return silu(x);
  const AnyTensor wide = widened_half(x);
  return with_dtype(sigmoid(wide * alpha) * wide, result_dtype_for(x));
}

Outputs run_swish(const Call& c) { return swish_of(c[0], c.attributes.number("alpha", 1)); }

Outputs run_quick_gelu(const Call& c) { return swish_of(c[0], c.attributes.number("alpha", 1.702F)); }

/// The second input times `gate`, which is the activation of the first.
AnyTensor gated_value(const Call& c, const AnyTensor& gate) {
  const AnyTensor value = c[1];
  if (gate.shape() != value.shape())
    fail<ShapeError>("the gate {} and the value {} must have the same shape", gate.shape(), value.shape());
  return with_dtype(gate * value, result_type(result_dtype_for(c[0]), result_dtype_for(value)));
}

Outputs run_geglu(const Call& c) { return gated_value(c, gelu(widened_half(c[0]), gelu_options(c.attributes))); }

Outputs run_swiglu(const Call& c) {
  return gated_value(c, swish_of(widened_half(c[0]), c.attributes.number("alpha", 1)));
}

}  // namespace

Family activation_operators() {
  static constexpr Operator rows[] = {
      elementwise_row("Relu", 6, [](const Call& c) -> Outputs { return relu(c[0]); }),
      elementwise_row("LeakyRelu", 6, run_leaky_relu, "alpha"),
      elementwise_row("PRelu", 7, run_prelu),
      elementwise_row("Elu", 6, run_elu, "alpha"),
      elementwise_row("Selu", 6, run_selu, "alpha gamma"),
      elementwise_row("Celu", 12, run_celu, "alpha"),
      elementwise_row("Gelu", 20, run_gelu, "approximate", refusal_by<gelu_options>),
      elementwise_row("Sigmoid", 6, [](const Call& c) -> Outputs { return sigmoid(c[0]); }),
      elementwise_row("HardSigmoid", 6, run_hard_sigmoid, "alpha beta"),
      elementwise_row("HardSwish", 14, [](const Call& c) -> Outputs { return hard_swish(c[0]); }),
      elementwise_row("Swish", 24, run_swish, "alpha"),
      elementwise_row("Mish", 18, [](const Call& c) -> Outputs { return mish(c[0]); }),
      elementwise_row("Softplus", 1, run_softplus),
      elementwise_row("Softsign", 1, [](const Call& c) -> Outputs { return softsign(c[0]); }),
      elementwise_row("Shrink", 9, run_shrink, "bias lambd"),
      elementwise_row("ThresholdedRelu", 10, run_thresholded_relu, "alpha"),
      elementwise_row("GeGLU", 29, run_geglu, "approximate", refusal_by<gelu_options>),
      elementwise_row("SwiGLU", 28, run_swiglu, "alpha"),
      elementwise_row("com.microsoft.Gelu", 1, run_gelu),
      elementwise_row("com.microsoft.FastGelu", 1, run_fast_gelu),
      elementwise_row("com.microsoft.BiasGelu", 1, [](const Call& c) -> Outputs { return gelu(c[0] + c[1]); }),
      elementwise_row("com.microsoft.QuickGelu", 1, run_quick_gelu, "alpha"),
  };
  return rows;
}

}  // namespace kiln::onnx
