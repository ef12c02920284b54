// The compiler's first step: from a program to the vector code of its loop's body.
#pragma once

#include <cstddef>

#include "backend/cpu/jit/vector_code.h"
#include "backend/cpu/loop.h"

namespace kiln::detail::cpu::jit {

/// The code ends with all of its stores, so an output may be an input. It is empty if it would have more than
/// `max_nodes`.
VectorCode vectorize(const LoopForm& form, std::size_t max_nodes);

}  // namespace kiln::detail::cpu::jit
