// The inner loops of depthwise convolution. Every element that they read or write is a vector of channels, and a term
// with a factor of zero counts as zero (terms-inl.h).
#pragma once

#include <cstdint>

#include "backend/cpu/convolution/patch_kernels.h"

namespace kiln::detail::cpu {

/// This many positions share the loads of each tap's offset and weights.
inline constexpr std::int64_t windows_at_once = 8;

struct DepthwiseKernels {
  /// For each position, writes the sum over the taps of the patch times `weights`. It may write up to `windows_at_once`
  /// further vectors.
  void (*sum_windows)(const float* patch, Offsets positions, Offsets taps, const float* weights, float* sums);
  /// For each tap, adds to `sums` the sum over the positions of the patch times `outputs`.
  void (*add_window_gradients)(const float* patch, Offsets positions, Offsets taps, const float* outputs, float* sums);
};

DepthwiseKernels depthwise_kernels();

}  // namespace kiln::detail::cpu
