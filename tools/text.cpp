#include "text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <clocale>
#include <cwchar>
#include <numeric>
#include <utility>

namespace kiln::command {
namespace {

struct Character {
  char32_t code;
  std::size_t length;
  /// If not, `code` is one stray byte.
  bool valid = true;
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const Character stray{lead, 1, false};
  const std::size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC0 || lead > 0xF4 || text.size() < length) return stray;

  char32_t code = lead & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return stray;
    code = code << 6 | static_cast<char32_t>(next & 0x3F);
  }
  constexpr std::array<char32_t, 3> least = {0x80, 0x800, 0x10000};
  if (code < least[length - 2] || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) return stray;
  return {code, length};
}

/// C1 controls, the soft hyphen, bidirectional marks and overrides, line separators, zero-width characters and tags.
bool is_hidden(char32_t code) {
  constexpr std::pair<char32_t, char32_t> ranges[] = {{0x80, 0x9F},     {0xAD, 0xAD},     {0x61C, 0x61C},
                                                      {0x200B, 0x200F}, {0x2028, 0x202E}, {0x2060, 0x206F},
                                                      {0xFEFF, 0xFEFF}, {0xFFF9, 0xFFFB}, {0xE0000, 0xE007F}};
  return std::ranges::any_of(ranges, [&](const auto& range) { return range.first <= code && code <= range.second; });
}

std::string with_escapes(std::string_view text, std::string_view backslash) {
  std::string result;
  while (!text.empty()) {
    const auto [code, length, valid] = first_character(text);
    if (code == '\\') {
      result += backslash;
    } else if (code == '\n' || code == '\r' || code == '\t') {
      result += code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
    } else if (!valid || code < 0x20 || code == 0x7F) {
      result += fmt::format("\\x{:02x}", std::uint32_t{code});
    } else if (is_hidden(code)) {
      result += fmt::format("\\u{{{:x}}}", std::uint32_t{code});
    } else {
      result += text.substr(0, length);
    }
    text.remove_prefix(length);
  }
  return result;
}

/// Output is UTF-8 whatever the user's locale, so it is measured as that.
std::size_t columns_of(char32_t code) {
  if (code < 0x80) return 1;
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = uselocale(utf8);
  const int width = wcwidth(static_cast<wchar_t>(code));
  uselocale(previous);
  return width < 0 ? 1 : static_cast<std::size_t>(width);
}

/// Levenshtein's distance, blind to the case of ASCII letters.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto folded = [](char c) { return std::tolower(static_cast<unsigned char>(c)); };
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char c : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t replaced = diagonal + (folded(c) == folded(b[j]) ? 0 : 1);
      diagonal = std::exchange(row[j + 1], std::min({replaced, row[j] + 1, row[j + 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const Character next = first_character(text);
    if (!next.valid) return false;
    text.remove_prefix(next.length);
  }
  return true;
}

std::string printable(std::string_view text) { return with_escapes(text, "\\"); }

std::string escaped(std::string_view name) { return with_escapes(name, "\\\\"); }

std::string lower_case(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return text;
}

std::size_t display_width(std::string_view text) {
  std::size_t width = 0;
  while (!text.empty()) {
    const Character next = first_character(text);
    width += columns_of(next.code);
    text.remove_prefix(next.length);
  }
  return width;
}

std::string shortened(std::string_view text, std::size_t width) {
  if (display_width(text) <= width) return std::string(text);
  std::size_t end = 0;
  for (std::size_t used = 3;;) {
    const Character next = first_character(text.substr(end));
    used += columns_of(next.code);
    if (used > width) return fmt::format("{}...", text.substr(0, end));
    end += next.length;
  }
}

std::string grouped(std::uint64_t count) {
  return count < 1000 ? fmt::to_string(count) : fmt::format("{},{:03}", grouped(count / 1000), count % 1000);
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", grouped(count), noun, count == 1 ? "" : "s");
}

std::string byte_text(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; amount >= 1023.95; ++prefix) amount /= 1024;
  return fmt::format("{:.1f} {}iB", amount, *prefix);
}

const std::string* nearest_name(std::string_view wanted, const std::vector<std::string>& names) {
  if (wanted.empty() || wanted.size() > 256) return nullptr;
  const std::string* nearest = nullptr;
  std::size_t least = wanted.size() / 3 + 2;
  for (const std::string& name : names) {
    // A name without its prefix or its ending is as near as one with two slips.
    std::size_t distance = wanted.size() > 2 && name.find(wanted) != std::string::npos ? 2 : least;
    if (name.size() < wanted.size() + least) distance = std::min(distance, edit_distance(wanted, name));
    if (distance < least && distance < wanted.size()) {
      least = distance;
      nearest = &name;
    }
  }
  return nearest;
}

}  // namespace kiln::command
