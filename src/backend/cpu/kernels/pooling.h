// The inner loop of max pooling.
#pragma once

#include <cstdint>

#include "backend/windows.h"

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

}  // namespace kiln::detail::cpu
