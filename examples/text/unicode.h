// What the examples need of ICU, for text in UTF-8.
#pragma once

#include <unicode/regex.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace text {

/// A regular expression in ICU's syntax.
class Pattern {
 public:
  explicit Pattern(const char* source);

  /// The parts of `input` that match, in order. Bytes that are not UTF-8 match as U+FFFD does.
  std::vector<std::string_view> matches(std::string_view input) const;
  /// Those and the parts between them, without any that are empty.
  std::vector<std::string_view> split(std::string_view input) const;

 private:
  std::shared_ptr<const icu::RegexPattern> compiled_;
};

/// A text file in UTF-8, or in the encoding that its byte order mark names, as UTF-8 whose lines end in "\n".
/// "-" is the standard input. Throws `kiln::FileError`.
std::string read_text(const std::string& path);

/// Without the white space at its ends.
std::string trimmed(std::string_view input);

/// With U+FFFD for the bytes that are not UTF-8.
std::string valid_utf8(std::string_view bytes);

/// Removes all from `bytes` but an unfinished character at the end, and returns it as `valid_utf8` would.
std::string take_whole_characters(std::string& bytes);

/// Throws if ICU reported a failure.
void check_icu(UErrorCode status);

}  // namespace text
