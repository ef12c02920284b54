#include "io/common/errors.h"

namespace kiln::detail::io {
namespace {

struct Utf8Character {
  char32_t code = 0;
  /// Zero if the bytes are not UTF-8.
  std::size_t length = 0;
};

Utf8Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xC0 || lead > 0xF4) return {};
  const std::size_t length = 2U + (lead >= 0xE0 ? 1U : 0U) + (lead >= 0xF0 ? 1U : 0U);
  if (text.size() < length) return {};
  char32_t code = lead & (0x7FU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xC0U) != 0x80) return {};
    code = code << 6U | (next & 0x3FU);
  }
  constexpr char32_t least_of_length[] = {0, 0, 0x80, 0x800, 0x10000};
  if (code < least_of_length[length] || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) return {};
  return {code, length};
}

/// The controls above ASCII, and the characters that break a line or reverse its direction.
bool upsets_terminal(char32_t code) {
  return (code >= 0x80 && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

/// Moves the first character of `text`, or the first byte if that is none, to `result`.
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

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = first_character(text).length;
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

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
