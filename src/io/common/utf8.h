// Decoding and encoding UTF-8, through utf8proc.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace kiln::detail::io {

struct Utf8Character {
  char32_t code = 0;
  /// The number of its bytes, or 0 if they are not UTF-8.
  std::size_t length = 0;
};

/// `text` must not be empty.
Utf8Character first_character(std::string_view text);

bool is_utf8(std::string_view text);

/// Appends U+FFFD if `code` is a surrogate or beyond Unicode.
void append_utf8(std::string& text, char32_t code);

}  // namespace kiln::detail::io
