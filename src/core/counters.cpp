#include "core/counters.h"

namespace kiln::detail {

Counters& counters() {
  constinit thread_local Counters instance;
  return instance;
}

}  // namespace kiln::detail
