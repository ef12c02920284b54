// Copying an array whose adjacent elements lie along another axis than its last.
#pragma once

#include <cstddef>

#include "backend/program.h"

namespace kiln::detail::cpu {

/// Whether reading `array` in row-major order would use one element of each cache line before moving to the next, while
/// another order would not.
bool is_transposed(const Array& array);

/// Copies such an array to row-major memory, tile by tile. Unless it `may_stream`, this takes no memory.
void copy_transposed(const Array& array, std::byte* to, bool may_stream = true);

}  // namespace kiln::detail::cpu
