#include "io/common/utf8.h"

#include <utf8proc.h>

#include <array>

namespace kiln::detail::io {

Utf8Character first_character(std::string_view text) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length =
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  if (length <= 0) return {};
  return {static_cast<char32_t>(code), static_cast<std::size_t>(length)};
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = first_character(text).length;
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

void append_utf8(std::string& text, char32_t code) {
  const auto given = static_cast<utf8proc_int32_t>(code);
  std::array<utf8proc_uint8_t, 4> bytes = {};
  const utf8proc_ssize_t length = utf8proc_encode_char(utf8proc_codepoint_valid(given) ? given : 0xFFFD, bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), static_cast<std::size_t>(length));
}

}  // namespace kiln::detail::io
