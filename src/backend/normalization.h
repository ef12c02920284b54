// A back end's own kernels for the softmaxes and the norms.
#pragma once

#include <cstdint>

#include "backend/backend.h"

namespace kiln::detail {

/// With `e = exp(x)`: `e / sum(e)`, its logarithm, and `e / (1 + sum(e))`.
enum class SoftmaxKind : std::uint8_t { plain, log, quiet };

/// A result above this dominates its row: its probability is over 3/4, so no other element's is. The usual formula for
/// its gradient needs 1 less that probability, whose digits have been rounded away. But the gradients of a row add up
/// to zero, so it can be had from the others. Those of a quiet softmax do not, and no result of that reaches the bound.
constexpr float dominance_bound(SoftmaxKind kind) {
  if (kind == SoftmaxKind::quiet) return 2;
  return kind == SoftmaxKind::log ? -0.2876821F : 0.75F;
}

/// A norm of [batch, channels, positions], with a weight and a bias for each channel. The elements fall into sets, each
/// of which has one mean and one variance. A layer norm has one group and one position.
struct Normalization {
  std::int64_t sets() const { return across_batch ? groups : batch * groups; }
  std::int64_t set_size() const { return across_batch ? batch * positions : channels / groups * positions; }

  std::int64_t batch = 1;
  std::int64_t channels = 1;
  std::int64_t positions = 1;
  /// A set is one group of adjacent channels in one sample.
  std::int64_t groups = 1;
  /// Or in all samples. Each channel is then a group.
  bool across_batch = false;
  /// If not, the mean counts as zero.
  bool centered = true;
  double epsilon = 0;
};

struct SetStatistics {
  double mean;
  double variance;
};

/// `weight` and `bias` may be null.
struct NormalizationInputs {
  const float* x;
  const float* weight;
  const float* bias;
};

/// Null where one is not wanted.
struct NormalizationGradients {
  float* x;
  float* weight;
  float* bias;
};

/// The terms are those of `Backend`.
class NormalizationKernels {
 public:
  /// Whether the two softmax kernels take this shape. The reference does the others.
  virtual bool takes_softmax(const ReductionDims& dims) const = 0;
  virtual void softmax(SoftmaxKind kind, const ReductionDims& dims, const float* x, float* out) const = 0;
  virtual void softmax_backward(SoftmaxKind kind, const ReductionDims& dims, const float* result, const float* gradient,
                                float* out) const = 0;

  /// Also writes the statistics of each set, unless that pointer is null.
  virtual void normalize(const Normalization& norm, const NormalizationInputs& inputs, SetStatistics* statistics,
                         float* out) const = 0;
  /// It does not read the bias.
  virtual void normalize_backward(const Normalization& norm, const NormalizationInputs& inputs,
                                  const SetStatistics* statistics, const float* gradient,
                                  const NormalizationGradients& out) const = 0;

 protected:
  ~NormalizationKernels() = default;
};

}  // namespace kiln::detail
