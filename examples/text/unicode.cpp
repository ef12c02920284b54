#include "text/unicode.h"

#include <fmt/core.h>
#include <kiln/error.h>
#include <unicode/ucnv.h>

#include <cstdint>
#include <stdexcept>
#include <utility>

#include "models/config.h"

namespace text {

void check_icu(UErrorCode status) {
  if (U_FAILURE(status)) throw std::runtime_error(fmt::format("ICU failed with {}", u_errorName(status)));
}

Pattern::Pattern(const char* source) {
  UErrorCode status = U_ZERO_ERROR;
  compiled_.reset(icu::RegexPattern::compile(icu::UnicodeString::fromUTF8(source), 0, status));
  if (U_FAILURE(status)) {
    throw kiln::ValueError(fmt::format("ICU refuses the regular expression {}: {}", source, u_errorName(status)));
  }
}

std::vector<std::string_view> Pattern::matches(std::string_view input) const {
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUTextPointer bytes(
      utext_openUTF8(nullptr, input.data(), static_cast<std::int64_t>(input.size()), &status));
  const std::unique_ptr<icu::RegexMatcher> matcher(compiled_->matcher(status));
  check_icu(status);
  matcher->reset(bytes.getAlias()).setStackLimit(0, status);  // A word may be of any length.
  std::vector<std::string_view> found;
  while (matcher->find(status)) {
    found.emplace_back(input.begin() + matcher->start64(status), input.begin() + matcher->end64(status));
  }
  check_icu(status);
  return found;
}

std::vector<std::string_view> Pattern::split(std::string_view input) const {
  std::vector<std::string_view> parts;
  const char* done = input.data();
  const auto cut_at = [&](const char* end) {
    if (end != done) parts.emplace_back(std::exchange(done, end), end);
  };
  for (const std::string_view match : matches(input)) {
    cut_at(match.data());
    cut_at(match.data() + match.size());
  }
  cut_at(input.data() + input.size());
  return parts;
}

std::string read_text(const std::string& path) {
  std::string bytes = models::read_file(path == "-" ? "/dev/stdin" : path);
  if (bytes.size() > 1 << 30) throw kiln::FileError(fmt::format("{} is larger than 1 GiB", path));
  const auto size = static_cast<std::int32_t>(bytes.size());
  UErrorCode status = U_ZERO_ERROR;
  const char* encoding = ucnv_detectUnicodeSignature(bytes.data(), size, nullptr, &status);
  if (encoding != nullptr && std::string_view(encoding) != "UTF-7") {  // Whose mark is plain text: "+/v8".
    const icu::UnicodeString decoded(bytes.data(), size, encoding);
    bytes.clear();
    decoded.tempSubString(1).toUTF8String(bytes);
  }

  std::string result;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] != '\r' || bytes[i + 1] != '\n') result += bytes[i] == '\r' ? '\n' : bytes[i];
  }
  return result;
}

std::string trimmed(std::string_view input) {
  const std::vector<std::string_view> words = Pattern(R"([^\s\x1c-\x1f]+)").matches(input);  // As Python has it.
  if (words.empty()) return "";
  const std::ptrdiff_t first = words.front().data() - input.data();
  return {input.begin() + first, input.begin() + (words.back().data() - input.data()) + std::ssize(words.back())};
}

std::string valid_utf8(std::string_view bytes) {
  std::string result;
  icu::UnicodeString::fromUTF8(bytes).toUTF8String(result);
  return result;
}

std::string take_whole_characters(std::string& bytes) {
  std::ptrdiff_t whole = std::ssize(bytes);
  U8_TRUNCATE_IF_INCOMPLETE(bytes.data(), 0, whole);
  std::string result = valid_utf8({bytes.begin(), bytes.begin() + whole});
  bytes.erase(bytes.begin(), bytes.begin() + whole);
  return result;
}

}  // namespace text
