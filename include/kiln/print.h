/// \file
/// Tensors as text. `<kiln/format.h>` adds `fmt::format` and `std::format`.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>

#include "kiln/any_tensor.h"

namespace kiln {

/// How much of a tensor is printed. A field that is left out takes the process's default. None may be negative.
struct PrintOptions {
  /// A tensor with more elements than this is summarised. Initially 1000.
  std::optional<std::int64_t> threshold = {};
  /// How many entries a summary shows at each end of an axis. Initially 3.
  std::optional<std::int64_t> edge_items = {};
  /// The number of decimals of every float, up to 1074. Initially there is none, and a float has the shortest digits
  /// that read back to the same value in its own dtype.
  std::optional<int> precision = {};

  friend bool operator==(const PrintOptions&, const PrintOptions&) = default;
};

/// Replaces the process's defaults; a field that is left out returns to its initial value. Any thread may call it at
/// any time. Throws `ValueError` for a bad option, and then changes nothing.
void set_print_options(const PrintOptions& options);

/// The process's defaults, in which `threshold` and `edge_items` always have a value.
[[nodiscard]] PrintOptions print_options();

/// The elements, shape, device and dtype of any tensor, on several lines with no final newline. It reads only the
/// elements that it shows, and ignores the locale. Throws `ValueError` for a bad option.
[[nodiscard]] std::string to_string(const AnyTensor& x, const PrintOptions& options = {});

/// Writes `to_string(x)`. The stream's precision and locale have no effect.
std::ostream& operator<<(std::ostream& stream, const AnyTensor& x);

}  // namespace kiln
