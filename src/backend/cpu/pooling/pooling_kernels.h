// The inner loops of 2D max pooling, which pooling.cpp divides among threads. Each finds the first largest element or
// NaN of a window. Small square windows take convolution/bands.h instead, and average pooling is a depthwise
// convolution.
#pragma once

#include <cstdint>

#include "backend/cpu/convolution/patch_kernels.h"
#include "backend/pooling.h"

namespace kiln::detail::cpu {

/// The arguments of max pooling. `positions` receives the index of each maximum within its plane, unless it is null.
struct MaxPooling {
  ConvolutionAxis down;
  ConvolutionAxis across;
  std::int64_t planes;
  const float* input;
  float* values;
  std::int32_t* positions;
};

/// Windows in a `VectorPatch` that is padded with minus infinity.
struct VectorWindows {
  const float* patch;
  Offsets positions;
  Offsets taps;
  /// Both get a vector for each position, and up to `max_windows_at_once` more. `indices` may be null.
  float* values;
  float* indices;
  /// An element's index in its plane is the sum of an entry for its position and one for its tap. `least_indices` has
  /// that of the first element of each window that is not padding.
  const std::int32_t* position_indices;
  const std::int32_t* tap_indices;
  const std::int32_t* least_indices;
};

inline constexpr std::int64_t max_windows_at_once = 4;

struct MaxPoolKernels {
  /// Computes the outputs whose row-major indices are in [begin, end). It reads row-major planes in place, with vectors
  /// along the output rows.
  void (*along_rows)(const MaxPooling& pooling, std::int64_t begin, std::int64_t end);
  /// The same for windows that are whole planes.
  void (*of_planes)(const MaxPooling& pooling, std::int64_t begin, std::int64_t end);
  /// The bits of each index are stored as those of a float.
  void (*across_planes)(const VectorWindows& windows);
};

MaxPoolKernels max_pool_kernels();

}  // namespace kiln::detail::cpu
