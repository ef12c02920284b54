// The inner loops of max pooling and resizing.
#pragma once

#include <cstdint>

#include "backend/pooling.h"

namespace kiln::detail::cpu {

/// The arguments of `PoolingKernels::largest`.
struct MaxPooling {
  WindowAxis down;
  WindowAxis across;
  std::int64_t planes;
  const float* input;
  float* values;
  std::int32_t* positions;
};

/// Writes the results from index `begin` up to `end`.
using LargestKernel = void (*)(const MaxPooling& pooling, std::int64_t begin, std::int64_t end);
LargestKernel largest_kernel();

struct BlendKernels {
  std::int64_t lanes;
  /// Writes the `inner` results of one point, from one [entries, inner].
  void (*point)(const Blend& blend, std::int64_t point, const float* input, float* out);
  /// For an `inner` of 1: all points of up to a vector of rows. `scratch` has a vector for each entry and point.
  void (*rows)(const Blend& blend, std::int64_t rows, const float* input, float* out, float* scratch);
};

BlendKernels blend_kernels();

}  // namespace kiln::detail::cpu
