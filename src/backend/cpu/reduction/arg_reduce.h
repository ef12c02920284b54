// The reductions that give an index: argmax and argmin.
#pragma once

#include <cstddef>

#include "backend/backend.h"
#include "backend/cpu/elementwise/bound_loop.h"

namespace kiln::detail::cpu {

/// Writes, as i64, the index along the reduced axis of the first NaN, or else of the first largest or smallest value.
/// `dims` describes the values from the index `first` on.
void arg_reduce(bool largest, const BoundLoop& loop, BufferAddresses buffers, std::int64_t first,
                const ReductionDims& dims, std::byte* out);

}  // namespace kiln::detail::cpu
