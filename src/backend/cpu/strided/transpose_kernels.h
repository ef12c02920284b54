// The vectorized transpose of a matrix that fits in cache.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

/// Sets `to[c * to_stride + r] = from[r * from_stride + c]`. Strides count elements.
using TransposeKernel = void (*)(const void* from, std::int64_t from_stride, void* to, std::int64_t to_stride,
                                 std::int64_t rows, std::int64_t columns);
TransposeKernel transpose_kernel(std::int64_t element_size);

}  // namespace kiln::detail::cpu
