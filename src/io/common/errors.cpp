#include "io/common/errors.h"

#include "io/common/utf8.h"

namespace kiln::detail::io {
namespace {

/// Whether the character is a control above ASCII, or breaks a line or reverses its direction.
bool upsets_terminal(char32_t code) {
  return (code >= 0x80 && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

/// Moves the first character of `text` to `result`, or the first byte if `text` does not start with valid UTF-8.
void move_escaped(std::string_view& text, std::string& result) {
  const auto [code, length] = first_character(text);
  if (length == 0 || code < 0x20 || code == 0x7F) {
    result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
  } else if (upsets_terminal(code)) {
    result += fmt::format("\\u{:04x}", static_cast<unsigned>(code));
  } else {
    result += text.substr(0, length);
  }
  text.remove_prefix(length == 0 ? 1 : length);
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string result;
  while (!text.empty()) move_escaped(text, result);
  return result;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t longest = 200;
  std::string result = "\"";
  while (!text.empty() && result.size() <= longest) {
    if (text.front() == '"' || text.front() == '\\') result += '\\';
    move_escaped(text, result);
  }
  return result + (text.empty() ? "\"" : "\"...");
}

}  // namespace kiln::detail::io
