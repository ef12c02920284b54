// The scales of the rounding errors of the softmaxes, the norms and attention.
//
// A sum whose terms cancel has an error that is relative to the sum of their magnitudes, and not to itself. Each
// function here gives that sum in f64 on the CPU, for each element of the result and then of each input's gradient.
// `gradient` is that of the result.
#pragma once

#include "kiln/attention.h"
#include "support/reference.h"

namespace kiln::test {

/// The error of a norm or of attention, as a share of these sums. A term is rounded a few times, and so is a sum at
/// each of its levels.
inline constexpr double summation_tolerance = 16 * f32_epsilon;

TestInputs softmax_terms(const Tensor<dynamic>& x, const Tensor<dynamic>& gradient, int axis);
TestInputs log_softmax_terms(const Tensor<dynamic>& x, const Tensor<dynamic>& gradient, int axis);
TestInputs quiet_softmax_terms(const Tensor<dynamic>& x, const Tensor<dynamic>& gradient, int axis);

struct NormLayout {
  /// The axes over which the statistics are taken.
  Axes axes;
  /// Whether the mean is subtracted, as it is by all but `rms_norm`.
  bool centered = true;
  double epsilon = 1e-5;
};

/// `inputs` are the input, the weight and perhaps a bias. The last two have the input's rank and broadcast to it.
TestInputs norm_terms(const TestInputs& inputs, const Tensor<dynamic>& gradient, const NormLayout& layout);

/// `inputs` are the queries, keys and values, with or without an axis of heads, and perhaps an additive mask. The mask
/// of `options` is a `Bool` one.
TestInputs attention_terms(const TestInputs& inputs, const Tensor<dynamic>& gradient, const AttentionOptions& options);

}  // namespace kiln::test
