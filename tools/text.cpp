#include "text.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace kiln::command {
namespace {

struct Character {
  std::int32_t code;
  std::size_t length;
  /// If the text is not valid here, `code` is one stray byte.
  bool valid = true;
};

Character first_character(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(bytes, std::ssize(text), &code);
  return length > 0 ? Character{code, static_cast<std::size_t>(length)} : Character{bytes[0], 1, false};
}

/// Whether the character is one of the few, such as the Arabic number sign, that count as formatting but are drawn.
bool is_visible_format(const utf8proc_property_t& character) {
  return character.category == UTF8PROC_CATEGORY_CF && character.boundclass == UTF8PROC_BOUNDCLASS_PREPEND;
}

/// Whether a terminal would act on the character or might show nothing for it. That is so for controls, for formatting
/// such as bidirectional overrides and zero-width characters, and for line separators.
bool is_hidden(std::int32_t code) {
  const utf8proc_property_t& character = *utf8proc_get_property(code);
  switch (character.category) {
    case UTF8PROC_CATEGORY_CC:
    case UTF8PROC_CATEGORY_ZL:
    case UTF8PROC_CATEGORY_ZP:
      return true;
    case UTF8PROC_CATEGORY_CF:
      return !is_visible_format(character);
    case UTF8PROC_CATEGORY_CN:
      // These codes are reserved for invisible characters. Any other may be an emoji or a letter newer than utf8proc.
      return code == 0x2065 || (code >= 0xE0000 && code <= 0xE0FFF);
    default:
      return false;
  }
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
      result += fmt::format("\\x{:02x}", code);
    } else if (is_hidden(code)) {
      result += fmt::format("\\u{{{:x}}}", code);
    } else {
      result += text.substr(0, length);
    }
    text.remove_prefix(length);
  }
  return result;
}

/// Terminals follow `wcwidth`, which differs from utf8proc for the spacing vowel signs of Indic scripts, and for the
/// vowel and the final consonant of a decomposed Korean syllable.
std::size_t columns_of(std::int32_t code) {
  const utf8proc_property_t& character = *utf8proc_get_property(code);
  if (character.category == UTF8PROC_CATEGORY_MC || is_visible_format(character)) return 1;
  if (character.boundclass == UTF8PROC_BOUNDCLASS_V || character.boundclass == UTF8PROC_BOUNDCLASS_T) return 0;
  return static_cast<std::size_t>(utf8proc_charwidth(code));
}

/// Levenshtein's distance, blind to the case of ASCII letters.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto lower = [](char c) { return std::tolower(static_cast<unsigned char>(c)); };
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char c : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t replaced = diagonal + (lower(c) == lower(b[j]) ? 0 : 1);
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

std::string time_text(double seconds) { return fmt::format("{:.3f} ms", 1000 * seconds); }

std::string brief_list(const std::vector<std::string>& names) {
  constexpr std::size_t most = 8;
  std::string list;
  for (std::size_t i = 0; i < std::min(names.size(), most); ++i)
    list.append(i == 0 ? "" : ", ").append(escaped(names[i]));
  if (names.size() > most) list += fmt::format(" and {} more", grouped(names.size() - most));
  return list;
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
