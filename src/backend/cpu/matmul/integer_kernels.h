// The inner loop of integer GEMM.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

/// Adds `factors[k]` times row `k` of `b` to `sums`, for each `k` below `depth`. Overflow wraps around. Strides count
/// elements.
using AddRowsKernel = void (*)(const void* factors, std::int64_t factor_stride, const void* b, std::int64_t b_stride,
                               std::int64_t depth, std::int64_t columns, void* sums);

/// `element_size` is 4 or 8.
AddRowsKernel add_rows_kernel(std::int64_t element_size);

}  // namespace kiln::detail::cpu
