// The one parser of shape patterns. It neither allocates nor throws, so it serves compile time and run time alike.
//
//   pattern = side                         in a contract
//           | side ("," side)* "->" side   elsewhere
//   side    = term*
//   term    = name | integer | "_" | "..." | "(" (name | integer)+ ")"
//
// Outside contracts parentheses may also be empty, and in the last side they may hold "...".
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace kiln::detail {

/// The most words that a pattern can have: eight for each axis of the largest rank.
inline constexpr int max_pattern_words = 64;

/// The most operands that `einsum` can have.
inline constexpr int max_pattern_operands = 32;

/// What a pattern is for.
enum class PatternUse : std::uint8_t { contract, rearrange, reduce, repeat, einsum };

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
  no_arrow,
  second_arrow,
  misplaced_comma,
  too_many_operands,
  // The rest are found by pattern_rules.h.
  too_many_terms,
  repeated_name,
  only_in_result,
  only_in_input,
  unnamed_axis,
  unmatched_integer,
  not_a_name,
};

/// What lies between spaces and parentheses.
struct PatternWord {
  enum class Type : std::uint8_t { name, integer, any, ellipsis };

  std::string_view text = {};
  Type type = Type::name;
  /// Where it starts, counting from 1.
  std::size_t column = 0;
  /// Of a name: the index of the first word that spells it, under which its size is kept.
  int slot = 0;
  /// Of an integer. Empty parentheses hold a 1 with no text.
  std::int64_t value = 0;
};

/// The words from `first` up to `end`, which describe one axis or are the ellipsis.
struct PatternTerm {
  int first = 0;
  int end = 0;
  bool parenthesized = false;
};

/// The terms from `first` up to `end`, which describe one tensor.
struct PatternSide {
  static constexpr int absent = -1;

  int first = 0;
  int end = 0;
  /// The index of the term `...`, if it stands outside parentheses.
  int ellipsis = absent;

  /// The number of axes outside the ellipsis.
  constexpr int least_rank() const { return end - first - (ellipsis == absent ? 0 : 1); }

  constexpr bool admits_rank(int rank) const {
    return ellipsis == absent ? rank == least_rank() : rank >= least_rank();
  }
};

/// A pattern, or the first fault in it. It refers to the text that it was parsed from.
struct ParsedPattern {
  static constexpr int absent = PatternSide::absent;

  std::string_view text = {};
  PatternUse use = PatternUse::contract;
  PatternWord words[max_pattern_words] = {};
  PatternTerm terms[max_pattern_words] = {};
  PatternSide sides[max_pattern_operands + 1] = {};
  int word_count = 0;
  int term_count = 0;
  int side_count = 1;
  PatternFault fault = PatternFault::none;
  /// Where the fault is, counting from 1.
  std::size_t column = 0;

  /// The side that a shape is matched against: the only one of a contract, and else the first.
  constexpr const PatternSide& input() const { return sides[0]; }
  /// The side after the arrow.
  constexpr const PatternSide& result() const { return sides[side_count - 1]; }

  /// The index of the first word of `side`, and that after its last.
  constexpr int first_word(const PatternSide& side) const { return side.first == 0 ? 0 : terms[side.first - 1].end; }
  constexpr int end_word(const PatternSide& side) const { return side.end == 0 ? 0 : terms[side.end - 1].end; }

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
  static constexpr ParsedPattern parse(std::string_view text, PatternUse use = PatternUse::contract) {
    PatternParser parser(text, use);
    bool sound = true;
    while (sound && parser.skip_spaces()) sound = parser.at_separator() ? parser.read_separator() : parser.read_term();
    if (sound && !parser.is_contract() && !parser.in_result_) parser.reject(PatternFault::no_arrow, text.size());
    return parser.pattern_;
  }

 private:
  using Type = PatternWord::Type;

  constexpr PatternParser(std::string_view text, PatternUse use) : text_(text), pattern_{.text = text, .use = use} {}

  static constexpr bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
  static constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
  static constexpr bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

  /// The character `ahead` positions on; the text ends in as many spaces as are asked for.
  constexpr char peek(std::size_t ahead = 0) const { return next_ + ahead < text_.size() ? text_[next_ + ahead] : ' '; }

  constexpr bool is_contract() const { return pattern_.use == PatternUse::contract; }
  constexpr bool at_separator() const { return !is_contract() && (peek() == ',' || (peek() == '-' && peek(1) == '>')); }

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

  constexpr bool read_separator() {
    const bool is_arrow = peek() == '-';
    if (is_arrow && in_result_) return reject(PatternFault::second_arrow, next_);
    if (!is_arrow && (in_result_ || pattern_.use != PatternUse::einsum))
      return reject(PatternFault::misplaced_comma, next_);
    if (!is_arrow && pattern_.side_count == max_pattern_operands) return reject(PatternFault::too_many_operands, next_);
    next_ += is_arrow ? 2 : 1;
    in_result_ = is_arrow;
    side_has_ellipsis_ = false;
    pattern_.sides[pattern_.side_count++] = {pattern_.term_count, pattern_.term_count};
    return true;
  }

  constexpr bool read_term() {
    if (peek() == ')') return reject(PatternFault::unopened_product, next_);
    const int first = pattern_.word_count;
    const bool parenthesized = peek() == '(';
    if (!(parenthesized ? read_product() : read_word())) return false;
    PatternSide& side = pattern_.sides[pattern_.side_count - 1];
    if (!parenthesized && pattern_.words[first].type == Type::ellipsis) side.ellipsis = pattern_.term_count;
    pattern_.terms[pattern_.term_count++] = {first, pattern_.word_count, parenthesized};
    side.end = pattern_.term_count;
    return true;
  }

  constexpr bool read_product() {
    const std::size_t opening = next_++;
    const int first = pattern_.word_count;
    while (skip_spaces() && peek() != ')' && !at_separator()) {
      const std::size_t start = next_;
      if (peek() == '(') return reject(PatternFault::bad_factor, start);
      if (!read_word()) return false;
      const Type type = pattern_.words[pattern_.word_count - 1].type;
      if (type == Type::any || (type == Type::ellipsis && !in_result_)) return reject(PatternFault::bad_factor, start);
    }
    if (peek() != ')') return reject(PatternFault::unclosed_product, opening);
    if (pattern_.word_count == first) {
      if (is_contract()) return reject(PatternFault::empty_product, opening);
      if (first == max_pattern_words) return reject(PatternFault::too_many_words, opening);
      pattern_.words[pattern_.word_count++] = {.type = Type::integer, .column = opening + 1, .value = 1};
    }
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
      if (side_has_ellipsis_) return reject(PatternFault::second_ellipsis, start);
      side_has_ellipsis_ = true;
      word.type = Type::ellipsis;
      next_ += 3;
    } else {
      while (is_letter(peek()) || is_digit(peek())) ++next_;
    }
    if (!is_space(peek()) && peek() != '(' && peek() != ')' && !at_separator())
      return reject(PatternFault::bad_word, next_);
    word.column = start + 1;
    word.text = text_.substr(start, next_ - start);
    if (word.text == "_") word.type = Type::any;
    if (word.type == Type::name) word.slot = pattern_.find(word.text);
    return true;
  }

  std::string_view text_;
  std::size_t next_ = 0;
  bool in_result_ = false;
  bool side_has_ellipsis_ = false;
  ParsedPattern pattern_;
};

}  // namespace kiln::detail
