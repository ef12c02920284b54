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

}  // namespace kiln::detail::cpu
