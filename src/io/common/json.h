// JSON as a stream of values, so that a hostile document costs no more memory than what is kept of it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/function_ref.h"
#include "io/common/source.h"

namespace kiln::detail::io {

/// A value, or the start of one that has others within it.
struct JsonValue {
  /// A `count` is a whole number from 0 to 2^63 - 1.
  enum class Type : std::uint8_t { object, array, string, count, null, other };

  /// The key in each enclosing container, outermost first. In an array it is empty.
  std::span<const std::string> path;
  Type type;
  std::string_view text = {};
  std::int64_t count = 0;
};

/// Visits the values of `text` in order. Throws `FileError`, which calls it `what`, for bad syntax and deep nesting.
void walk_json(const Source& text, std::string_view what, FunctionRef<void(const JsonValue&)> visit);

/// Returns `text` as a JSON string. What is not UTF-8 becomes U+FFFD.
std::string json_string(std::string_view text);

}  // namespace kiln::detail::io
