// The inner loop of products of integer matrices.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

/// Adds to `sums` each of `depth` rows of `b` times its factor, wrapping around. Strides count elements.
using AddRowsKernel = void (*)(const void* factors, std::int64_t factor_stride, const void* b, std::int64_t b_stride,
                               std::int64_t depth, std::int64_t columns, void* sums);

/// For integers of 4 or 8 bytes.
AddRowsKernel add_rows_kernel(std::int64_t element_size);

}  // namespace kiln::detail::cpu
