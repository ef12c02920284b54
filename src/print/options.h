// Print options with the process's defaults filled in.
#pragma once

#include <cstdint>
#include <optional>

#include "kiln/print.h"

namespace kiln::detail {

struct PrintSettings {
  std::int64_t threshold = 1000;
  std::int64_t edge_items = 3;
  std::optional<int> precision = {};
};

/// The process's defaults, overridden by each field that `options` has. Throws `ValueError` for a bad one.
PrintSettings print_settings(const char* operation, const PrintOptions& options);

}  // namespace kiln::detail
