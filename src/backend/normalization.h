// A layer, RMS, group or batch norm, as it is described to a back end.
#pragma once

#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail {

/// A norm of [batch, channels, positions], with a weight and a bias for each channel. The elements that share one mean
/// and one variance are called a set. A layer norm has one group and one position.
struct Normalization {
  std::int64_t sets() const { return across_batch ? groups : batch * groups; }
  std::int64_t set_size() const { return across_batch ? batch * positions : channels / groups * positions; }

  std::int64_t batch = 1;
  std::int64_t channels = 1;
  std::int64_t positions = 1;
  /// A set is one group of adjacent channels in one sample, unless `across_batch`.
  std::int64_t groups = 1;
  /// True for a batch norm, in which a set is one channel of all samples. Each channel is then a group.
  bool across_batch = false;
  /// False for an RMS norm, which takes the mean to be zero.
  bool centered = true;
  double epsilon = 0;
  DType dtype = DType::f32;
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

/// A gradient that is not wanted is null.
struct NormalizationGradients {
  float* x;
  float* weight;
  float* bias;
};

}  // namespace kiln::detail
