// Direct convolution of single output positions, for those whose Winograd result fails the accuracy check.
#pragma once

#include <cstdint>

#include "backend/cpu/convolution/direct.h"

namespace kiln::detail::cpu {

/// Each thread has one. It fills its patch for a region only when the first position of that region is requested.
class WinogradFallback {
 public:
  WinogradFallback(const DirectProblem& problem, const float* input, const FilterMatrix<float>& weights, float* out)
      : shape_(problem), input_(input), weights_(weights), out_(out), patch_(problem.axes, problem.input_channels, 1) {}

  void move_to(const OutputRegion& region, std::int64_t group);

  /// Recomputes `channels` of the group's output channels, at most one vector, starting at `channel`. `positions` are
  /// row-major indices within the region.
  void compute(Offsets positions, std::int64_t channel, std::int64_t channels);

 private:
  DirectKernels<float> kernels_ = direct_kernels<float>();
  const DirectProblem& shape_;
  const float* input_;
  const FilterMatrix<float>& weights_;
  float* out_;
  Patch<float> patch_;
  OutputRegion region_ = {};
  std::int64_t group_ = 0;
  /// The patch's data, or null if the patch has not been filled for this region yet.
  const float* elements_ = nullptr;
  PoolVector<std::int64_t> in_patch_;
};

}  // namespace kiln::detail::cpu
