// The one parser of shape patterns. It neither allocates nor throws, so it serves compile time and run time alike.
//
//   pattern = term*
//   term    = name | integer | "_" | "..." | "(" (name | integer)+ ")"
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace kiln::detail {

/// The most words that a pattern can have: eight for each axis of the largest rank.
inline constexpr int max_pattern_words = 64;

enum class PatternFault : std::uint8_t {
  none,
  bad_word,
  integer_too_large,
  second_ellipsis,
  unclosed_product,
  unopened_product,
  empty_product,
  bad_factor,
  too_many_words,
};

/// What lies between spaces and parentheses.
struct PatternWord {
  enum class Type : std::uint8_t { name, integer, any, ellipsis };

  std::string_view text = {};
  Type type = Type::name;
  /// Of a name: the index of the first word that spells it, under which its size is kept.
  int slot = 0;
  /// Of an integer.
  std::int64_t value = 0;
};

/// The words from `first` up to `end`, which describe one axis or are the ellipsis.
struct PatternTerm {
  int first = 0;
  int end = 0;
  bool parenthesized = false;
};

/// A pattern, or the first fault in it. It refers to the text that it was parsed from.
struct ParsedPattern {
  static constexpr int absent = -1;

  std::string_view text = {};
  PatternWord words[max_pattern_words] = {};
  PatternTerm terms[max_pattern_words] = {};
  int word_count = 0;
  int term_count = 0;
  /// The index of the term `...`.
  int ellipsis = absent;
  PatternFault fault = PatternFault::none;
  /// Where the fault is, counting from 1.
  std::size_t column = 0;

  /// The number of axes outside the ellipsis.
  constexpr int least_rank() const { return ellipsis == absent ? term_count : term_count - 1; }

  constexpr bool admits_rank(int rank) const { return ellipsis == absent ? rank == term_count : rank >= least_rank(); }

  /// The slot of `name`, or `absent`.
  constexpr int find(std::string_view name) const {
    for (int i = 0; i < word_count; ++i) {
      if (words[i].type == PatternWord::Type::name && words[i].text == name) return i;
    }
    return absent;
  }
};

// It scans by index because GCC 12 under UBSan cannot evaluate string_view::find on a template argument.
class PatternParser {
 public:
  static constexpr ParsedPattern parse(std::string_view text) {
    PatternParser parser(text);
    while (parser.skip_spaces() && parser.read_term()) {
    }
    return parser.pattern_;
  }

 private:
  using Type = PatternWord::Type;

  constexpr explicit PatternParser(std::string_view text) : text_(text), pattern_{.text = text} {}

  static constexpr bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
  static constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
  static constexpr bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

  /// The character `ahead` places on; the text ends in as many spaces as are asked for.
  constexpr char peek(std::size_t ahead = 0) const { return next_ + ahead < text_.size() ? text_[next_ + ahead] : ' '; }

  /// Whether anything is left.
  constexpr bool skip_spaces() {
    while (next_ < text_.size() && is_space(peek())) ++next_;
    return next_ < text_.size();
  }

  // Each of the following returns false once it has met a fault.

  constexpr bool reject(PatternFault fault, std::size_t position) {
    pattern_.fault = fault;
    pattern_.column = position + 1;
    return false;
  }

  constexpr bool read_term() {
    if (peek() == ')') return reject(PatternFault::unopened_product, next_);
    const std::size_t start = next_;
    const int first = pattern_.word_count;
    const bool parenthesized = peek() == '(';
    if (!(parenthesized ? read_product() : read_word())) return false;
    if (pattern_.words[first].type == Type::ellipsis) {
      if (pattern_.ellipsis != ParsedPattern::absent) return reject(PatternFault::second_ellipsis, start);
      pattern_.ellipsis = pattern_.term_count;
    }
    pattern_.terms[pattern_.term_count++] = {first, pattern_.word_count, parenthesized};
    return true;
  }

  constexpr bool read_product() {
    const std::size_t opening = next_++;
    const int first = pattern_.word_count;
    while (skip_spaces() && peek() != ')') {
      const std::size_t start = next_;
      if (peek() == '(') return reject(PatternFault::bad_factor, start);
      if (!read_word()) return false;
      const Type type = pattern_.words[pattern_.word_count - 1].type;
      if (type != Type::name && type != Type::integer) return reject(PatternFault::bad_factor, start);
    }
    if (peek() != ')') return reject(PatternFault::unclosed_product, opening);
    if (pattern_.word_count == first) return reject(PatternFault::empty_product, opening);
    ++next_;
    return true;
  }

  constexpr bool read_word() {
    const std::size_t start = next_;
    if (pattern_.word_count == max_pattern_words) return reject(PatternFault::too_many_words, start);
    PatternWord& word = pattern_.words[pattern_.word_count++];
    if (is_digit(peek())) {
      word.type = Type::integer;
      for (; is_digit(peek()); ++next_) {
        const int digit = peek() - '0';
        if (word.value > (INT64_MAX - digit) / 10) return reject(PatternFault::integer_too_large, start);
        word.value = word.value * 10 + digit;
      }
    } else if (peek() == '.' && peek(1) == '.' && peek(2) == '.') {
      word.type = Type::ellipsis;
      next_ += 3;
    } else {
      while (is_letter(peek()) || is_digit(peek())) ++next_;
    }
    if (!is_space(peek()) && peek() != '(' && peek() != ')') return reject(PatternFault::bad_word, next_);
    word.text = text_.substr(start, next_ - start);
    if (word.text == "_") word.type = Type::any;
    if (word.type == Type::name) word.slot = pattern_.find(word.text);
    return true;
  }

  std::string_view text_;
  std::size_t next_ = 0;
  ParsedPattern pattern_;
};

}  // namespace kiln::detail
