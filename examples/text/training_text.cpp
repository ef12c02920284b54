#include "text/training_text.h"

#include <fmt/core.h>
#include <kiln/kiln.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <filesystem>

#include "text/unicode.h"

using namespace kiln;

namespace text {

std::string read_training_text(const std::string& path) {
  std::error_code unknown;  // A pipe has no size.
  if (std::filesystem::file_size(path, unknown) > 1U << 30 && !unknown) {
    throw FileError(fmt::format("{} is larger than 1 GiB; give a part of it, which is more than enough", path));
  }
  std::string text = read_text(path);
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
  const auto size = static_cast<std::int64_t>(text.size());
  std::int64_t line = 1;
  for (std::int64_t i = 0; i < size;) {
    UChar32 character = 0;
    U8_NEXT(bytes, i, size, character);
    line += character == '\n' ? 1 : 0;
    if (character > 0) continue;
    throw FileError(fmt::format("{} is not UTF-8 text: line {} has {}. Convert it, as with `iconv -f {} -t UTF-8`",
                                path, line, character == 0 ? "a zero byte" : "bytes of another encoding",
                                character == 0 ? "UTF-16LE" : "WINDOWS-1252"));
  }
  if (text.find_first_not_of(" \t\n\v\f") == std::string::npos) throw FileError(fmt::format("{} holds no text", path));
  return text;
}

std::vector<std::string_view> excerpts(std::string_view text, std::int64_t bytes) {
  if (std::ssize(text) <= bytes) return {text};
  constexpr std::int64_t passage = 8192;
  // A cut is before a word if one begins soon, and else before a character.
  const auto cut_from = [&](std::int64_t i) {
    const std::size_t space = text.substr(std::min(i, std::ssize(text)), 64).find_first_of(" \n");
    if (i > 0 && space != std::string_view::npos) return i + static_cast<std::int64_t>(space);
    while (i < std::ssize(text) && U8_IS_TRAIL(text[i])) ++i;
    return i;
  };
  const std::int64_t count = std::max<std::int64_t>(bytes / passage, 1);
  std::vector<std::string_view> parts;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t place = std::ssize(text) / count * i;
    const std::int64_t start = cut_from(place);
    parts.push_back(text.substr(start, cut_from(place + passage) - start));
  }
  return parts;
}

Tensor<2, Int> windows(const Tokens& document, std::int64_t length) {
  const std::int64_t targets = std::ssize(document) - 1;
  if (targets < 1) throw ValueError("the text has too few tokens to train on");
  length = std::min(length, targets);
  const Tensor<1, Int> starts = minimum(arange((targets + length - 1) / length) * length, targets - length);
  return take(to_tensor(document), 0, (starts.unsqueeze(1) + arange(length + 1)).flatten()).reshape({-1, length + 1});
}

}  // namespace text
