// Patterns as template arguments, whose faults are compile errors.
#pragma once

#include <cstddef>
#include <string_view>

#include "kiln/detail/pattern_rules.h"
#include "kiln/shape.h"

namespace kiln::detail {

template <std::size_t N>
struct PatternLiteral {
  consteval PatternLiteral(const char (&literal)[N]) {
    for (std::size_t i = 0; i < N; ++i) text[i] = literal[i];
  }

  char text[N] = {};
};

template <PatternLiteral Literal, PatternUse Use = PatternUse::contract>
inline constexpr ParsedPattern parsed_literal =
    parse_for(Use, std::string_view(Literal.text, sizeof(Literal.text) - 1));

/// `Column` is here for the compiler to show beside the message, which C++20 wants as a literal.
template <PatternFault Fault, std::size_t Column>
constexpr bool check_syntax() {
  using enum PatternFault;
  static_assert(Fault != bad_word, "kiln: a pattern holds names, integers, _, ... and (products), separated by spaces");
  static_assert(Fault != integer_too_large, "kiln: an integer in the pattern does not fit in 64 bits");
  static_assert(Fault != second_ellipsis, "kiln: a pattern can have only one ...");
  static_assert(Fault != unclosed_product, "kiln: a ( in the pattern is never closed");
  static_assert(Fault != unopened_product, "kiln: a ) in the pattern closes nothing");
  static_assert(Fault != empty_product, "kiln: the pattern has an empty (); write 1 for an axis of size 1");
  static_assert(Fault != bad_factor, "kiln: parentheses in a pattern can hold only names and integers");
  static_assert(Fault != too_many_words, "kiln: a pattern can have at most 64 names and integers");
  static_assert(Fault != no_arrow, "kiln: the pattern needs ->, followed by the axes of the result");
  static_assert(Fault != second_arrow, "kiln: a pattern can have only one ->");
  static_assert(Fault != misplaced_comma,
                "kiln: a comma only separates the operands of einsum; separate axes by spaces");
  static_assert(Fault != too_many_operands, "kiln: einsum takes at most 32 operands");
  static_assert(Fault != too_many_terms, "kiln: the pattern describes a tensor of more than 8 axes");
  static_assert(Fault != repeated_name, "kiln: a name occurs twice on one side of the pattern");
  static_assert(Fault != only_in_result,
                "kiln: a name or ... is only after the ->; only repeat adds axes, and only named ones");
  static_assert(Fault != only_in_input, "kiln: a name or ... is only before the ->; only reduce drops axes");
  static_assert(Fault != unnamed_axis, "kiln: _ can only stand for an axis that reduce drops; give the axis a name");
  static_assert(
      Fault != unmatched_integer,
      "kiln: an integer other than 1 is an axis that reduce drops or repeat adds; else use a name and bind it");
  static_assert(Fault != not_a_name,
                "kiln: an einsum pattern holds only names and ...; split or merge axes with rearrange");
  return Fault == none;
}

constexpr bool is_name_list(const ParsedPattern& keys) {
  for (int i = 0; i < keys.term_count; ++i) {
    if (keys.terms[i].parenthesized || keys.words[i].type != PatternWord::Type::name) return false;
  }
  return keys.fault == PatternFault::none;
}

constexpr bool has_every_key(const ParsedPattern& pattern, const ParsedPattern& keys) {
  for (int i = 0; i < keys.word_count; ++i) {
    if (pattern.find(keys.words[i].text) == ParsedPattern::absent) return false;
  }
  return true;
}

/// The number of `Keys`, once they are known to be names in a sound `Pattern` that can match a tensor of `Rank`.
template <PatternLiteral Keys, PatternLiteral Pattern, int Rank>
constexpr std::size_t checked_key_count() {
  constexpr const ParsedPattern& keys = parsed_literal<Keys>;
  constexpr const ParsedPattern& pattern = parsed_literal<Pattern>;
  if constexpr (check_syntax<pattern.fault, pattern.column>()) {
    static_assert(is_name_list(keys), "kiln: the keys are names separated by spaces, and come before the pattern");
    static_assert(!is_name_list(keys) || has_every_key(pattern, keys), "kiln: a key is not a name in the pattern");
    static_assert(pattern.input().least_rank() <= (Rank == dynamic ? max_rank : Rank),
                  "kiln: the pattern has more terms than the tensor has axes");
    static_assert(Rank <= pattern.input().least_rank() || pattern.input().admits_rank(Rank),
                  "kiln: the pattern has fewer terms than the tensor has axes; skip axes with _ or ...");
  }
  return static_cast<std::size_t>(keys.word_count);
}

/// The rank of a result whose `...` stands for `hidden` axes, which may be `dynamic`.
template <const ParsedPattern& Pattern, int Hidden>
constexpr int pattern_result_rank() {
  constexpr PatternSide result = Pattern.result();
  constexpr int hidden = result.ellipsis == PatternSide::absent ? 0 : Hidden;
  static_assert(result.least_rank() + hidden <= max_rank, "kiln: the pattern gives a result of more than 8 axes");
  return hidden == dynamic || result.least_rank() + hidden > max_rank ? dynamic : result.least_rank() + hidden;
}

}  // namespace kiln::detail
