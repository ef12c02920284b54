// The inner loops, each compiled once for every Highway target. A function here returns that of the current target.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/shape/layout.h"
#include "kiln/detail/op.h"
#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// One operation over contiguous elements. `out` may be an operand of its own width.
using BlockKernel = void (*)(void* out, const void* a, const void* b, const void* c, std::int64_t count);

/// `dtype` is that of the operands, or for `where` of the last two.
BlockKernel block_kernel(Op op, DType dtype);
BlockKernel cast_kernel(DType from, DType to);

/// Copies `count` elements of a coalesced layout, from its row-major index `begin` on, to contiguous memory.
using ReadKernel = void (*)(const void* memory, const Layout& layout, std::int64_t begin, std::int64_t count, void* to);
ReadKernel read_kernel(std::int64_t element_size);

/// `to[c * to_stride + r] = from[r * from_stride + c]` for elements of one size.
using TransposeKernel = void (*)(const void* from, std::int64_t from_stride, void* to, std::int64_t to_stride,
                                 std::int64_t rows, std::int64_t columns);
TransposeKernel transpose_kernel(std::int64_t element_size);

}  // namespace kiln::detail::cpu
