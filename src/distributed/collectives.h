// The collectives, for ranks that are known to agree.
#pragma once

#include "kiln/distributed.h"

namespace kiln::detail {

AnyTensor agreed_all_reduce(const Communicator& group, const char* operation, const AnyTensor& x, Reduction reduction);

}  // namespace kiln::detail
