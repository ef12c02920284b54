// Bounding the memory that only pending results keep alive.
#pragma once

#include "fusion/expression.h"

namespace kiln::detail {

/// Must be called for each new pending result, once it has a storage. Nobody knows yet whether its inputs will outlive
/// it, so it goes on the watch list. Earlier results that have become the only holders of large inputs are evaluated.
void bound_retained_memory(Block& result, const Expression& expression);

}  // namespace kiln::detail
