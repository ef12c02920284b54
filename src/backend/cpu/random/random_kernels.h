// The vectorized random number generator.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/distribution.h"
#include "kiln/dtype.h"
#include "kiln/generator.h"

namespace kiln::detail::cpu {

/// Does the work of `Backend::random` on one thread.
void fill_random(Distribution distribution, const Generator::State& state, DType dtype, std::int64_t count,
                 std::byte* out);

}  // namespace kiln::detail::cpu
