// Running the compiler as a workload.
#pragma once

#include <string>
#include <vector>

#include "library.h"

namespace bench {

/// Compiles `source` at -O2, without linking, with the compiler that built the harness. The task throws if that fails.
Task compilation(const std::string& source, const std::vector<std::string>& include_folders);

}  // namespace bench
