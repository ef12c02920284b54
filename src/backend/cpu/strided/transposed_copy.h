// Copies a permuted array, whose contiguous axis is not its last, to row-major order.
#pragma once

#include <cstddef>

#include "backend/program.h"

namespace kiln::detail::cpu {

/// Whether `array` gains from a tiled copy: reading it in row-major order would use only one element of each cache line
/// at a time, but another order would not.
bool is_transposed(const Array& array);

/// Copies such an array to row-major memory, tile by tile. If `may_stream`, a large result is written with non-temporal
/// stores, which needs a buffer. Otherwise this function allocates nothing.
void copy_transposed(const Array& array, std::byte* to, bool may_stream = true);

}  // namespace kiln::detail::cpu
