// The direct sums of single windows of a correlation, for the outputs that Winograd's method cannot be trusted with.
#pragma once

#include <cstdint>

#include "backend/cpu/convolution/correlation.h"

namespace kiln::detail::cpu {

/// One thread's. It copies a box's part of the input only once a window of that box is asked for.
class DirectOutputs {
 public:
  DirectOutputs(const Correlation& correlation, const float* input, const Weights<float>& weights, float* out)
      : shape_(correlation),
        input_(input),
        weights_(weights),
        out_(out),
        patch_(correlation.sweep, correlation.input_channels, 1) {}

  void move_to(const Box& box, std::int64_t group);

  /// Writes up to a vector of the group's output `channels` from `channel` on, for the `windows` with these row-major
  /// positions in the box.
  void compute(Offsets windows, std::int64_t channel, std::int64_t channels);

 private:
  DirectKernels<float> kernels_ = direct_kernels<float>();
  const Correlation& shape_;
  const float* input_;
  const Weights<float>& weights_;
  float* out_;
  Patch<float> patch_;
  Box box_ = {};
  std::int64_t group_ = 0;
  /// Null until the patch holds the box.
  const float* elements_ = nullptr;
  PoolVector<std::int64_t> in_patch_;
};

}  // namespace kiln::detail::cpu
