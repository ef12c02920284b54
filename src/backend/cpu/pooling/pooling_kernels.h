// The inner loop of 2D max pooling, which pooling.cpp divides among threads.
//
// It reads the input in place, with vectors along the output rows. Average pooling is not here, because it runs as a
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

}  // namespace kiln::detail::cpu
