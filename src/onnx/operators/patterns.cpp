// The operators that passes/patterns.cpp puts in place of what exporters write. No shape is known at load, so each
// checks its operands, and runs the nodes that it replaces unless Kiln's operation means the same.
#include <algorithm>

#include "kiln/activations.h"
#include "kiln/arithmetic.h"
#include "kiln/normalization.h"
#include "onnx/operators/families.h"
#include "onnx/operators/matched_attention.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

Outputs run_original(const Call& c) { return Outputs(c.run(c.node().graph("original"), {})); }

Outputs run_gelu_pattern(const Call& c) {
  if (c[0].kind() != Float) return run_original(c);
  return gelu(c[0], {.approximate = c.attributes.flag("tanh") ? GeluApproximation::tanh : GeluApproximation::none});
}

bool are_last_axes(std::span<const std::int64_t> axes, std::int64_t rank) {
  const std::int64_t first = rank - std::ssize(axes);
  for (std::int64_t axis = first; axis < rank; ++axis) {
    if (std::ranges::count(axes, axis) + std::ranges::count(axes, axis - rank) != 1) return false;
  }
  return first >= 0;
}

template <bool IsCentered>
Outputs run_norm_pattern(const Call& c) {
  const AnyTensor x = c[0];
  const std::span<const std::int64_t> axes = c.attributes.integers("axes");
  if (x.kind() != Float || x.size() == 0 || !are_last_axes(axes, x.rank())) return run_original(c);
  // A weight or a bias of another shape is applied afterwards.
  const auto fitting = [&](std::size_t index) {
    const AnyTensor p = c.optional(index);
    const bool fits = p.has_value() && p.dtype() == x.dtype() && p.rank() == std::ssize(axes) &&
                      std::equal(p.shape().begin(), p.shape().end(), x.shape().end() - p.rank());
    return fits ? p : AnyTensor();
  };
  const AnyTensor weight = fitting(1);
  const bool weight_follows = c.has(1) && !weight.has_value();
  const AnyTensor bias = weight_follows ? AnyTensor() : fitting(2);
  const auto epsilon = c.attributes.value("epsilon").tensor.item<double>();
  AnyTensor y = IsCentered ? layer_norm(x, weight, bias, {.epsilon = epsilon, .trailing_axes = std::ssize(axes)})
                           : rms_norm(x, weight, {.epsilon = epsilon, .trailing_axes = std::ssize(axes)});
  if (weight_follows) y = y * c[1];
  return c.has(2) && !bias.has_value() ? y + c[2] : y;
}

Outputs run_attention_pattern(const Call& c) {
  const AnyTensor y = matched_attention(c);
  return y.has_value() ? Outputs(y) : run_original(c);
}

constexpr Operator pattern_rows[] = {
    {"kiln.Attention", 1, run_attention_pattern},
    {"kiln.Gelu", 1, run_gelu_pattern},
    {"kiln.LayerNorm", 1, run_norm_pattern<true>},
    {"kiln.RmsNorm", 1, run_norm_pattern<false>},
};

}  // namespace

Family pattern_operators() { return pattern_rows; }

}  // namespace kiln::onnx
