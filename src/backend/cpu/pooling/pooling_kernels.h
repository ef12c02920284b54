// The inner loops of 2D max pooling and of interpolation (resizing), which pooling.cpp divides among threads.
//
// Max pooling reads the input in place, with vectors along the output rows. Interpolation works on one axis at a time:
// each output point is a weighted sum of a few input entries. Average pooling is not here, because it runs as a
// depthwise convolution.
#pragma once

#include <cstdint>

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

/// Computes the outputs whose row-major indices are in [begin, end).
using MaxPoolKernel = void (*)(const MaxPooling& pooling, std::int64_t begin, std::int64_t end);
MaxPoolKernel max_pool_kernel();

struct ResizeKernels {
  std::int64_t lanes;
  /// Computes the `inner` outputs of one point, from an input [entries, inner].
  void (*point)(const Resize& problem, std::int64_t point, const float* input, float* out);
  /// For `inner` equal to 1: computes all points of at most one vector of rows. `scratch` needs a vector for each entry
  /// and for each point.
  void (*rows)(const Resize& problem, std::int64_t rows, const float* input, float* out, float* scratch);
};

ResizeKernels resize_kernels();

}  // namespace kiln::detail::cpu
