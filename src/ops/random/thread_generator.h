// Lets a thread draw from a generator of its own where no generator is named.
#pragma once

#include "kiln/generator.h"

namespace kiln::detail {

/// Unless this is null, `default_generator()` returns it. It is no part of the `Context`, whose copies outlive a scope.
inline constinit thread_local Generator* thread_generator = nullptr;

}  // namespace kiln::detail
