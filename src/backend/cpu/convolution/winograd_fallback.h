// Direct convolution of single output positions, for those whose Winograd result fails the accuracy check.
#pragma once

#include <cstdint>

#include "backend/cpu/convolution/direct.h"
#include "backend/cpu/convolution/patch.h"

namespace kiln::detail::cpu {

/// Each thread has one. It fills its patch for a region only when the first position of that region is requested.
class WinogradFallback {
 public:
  WinogradFallback(const DirectProblem& problem, const float* input, float* out)
      : shape_(problem), input_(input), out_(out), patch_(problem, problem.input_channels, 1) {}

  void move_to(const OutputRegion& region, std::int64_t group);

  /// Recomputes `channels` output channels from `channel` on, whose filters are `panel`. `positions` are row-major
  /// indices within the region.
  void compute(Offsets positions, const float* panel, std::int64_t channel, std::int64_t channels);

 private:
  DirectKernels<float> kernels_ = direct_kernels<float>(Bf16Dot::none);
  const DirectProblem& shape_;
  const float* input_;
  float* out_;
  Patch<float> patch_;
  OutputRegion region_ = {};
  std::int64_t group_ = 0;
  /// The patch's data, or null if the patch has not been filled for this region yet.
  const float* elements_ = nullptr;
  PoolVector<std::int64_t> in_patch_;
};

}  // namespace kiln::detail::cpu
