// The listing of fused programs that `KILN_PRINT_PROGRAMS` asks for.
#pragma once

#include "fusion/lowering.h"

namespace kiln::detail {

/// If the variable is set, this prints the stages of `graph` to the standard error, unless it has printed them before.
void print_if_requested(const LoweredGraph& graph);

}  // namespace kiln::detail
