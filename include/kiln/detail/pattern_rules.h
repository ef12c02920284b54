// What each operation asks of a pattern beyond its syntax. Like the parser, it serves compile time and run time alike.
#pragma once

#include <string_view>

#include "kiln/detail/pattern_parser.h"
#include "kiln/shape.h"

namespace kiln::detail {

/// Whether a word from `first` up to `end` is spelled as `word`.
constexpr bool occurs_among(const ParsedPattern& pattern, const PatternWord& word, int first, int end) {
  for (int i = first; i < end; ++i) {
    if (pattern.words[i].text == word.text) return true;
  }
  return false;
}

constexpr PatternFault einsum_word_fault(const ParsedPattern& pattern, int index) {
  using enum PatternFault;
  const PatternWord& word = pattern.words[index];
  const int result = pattern.first_word(pattern.result());
  if (word.type == PatternWord::Type::ellipsis) return none;
  if (word.type != PatternWord::Type::name) return not_a_name;
  if (index < result) return none;
  if (word.slot >= result) return only_in_result;
  return occurs_among(pattern, word, result, index) ? repeated_name : none;
}

/// For `rearrange`, `reduce` and `repeat`.
constexpr PatternFault rearrangement_word_fault(const ParsedPattern& pattern, int index) {
  using enum PatternFault;
  const PatternWord& word = pattern.words[index];
  const int result = pattern.first_word(pattern.result());
  const bool in_result = index >= result;
  const bool may_be_alone = pattern.use == (in_result ? PatternUse::repeat : PatternUse::reduce);
  if (word.type == PatternWord::Type::integer) return word.value == 1 || may_be_alone ? none : unmatched_integer;
  if (word.type == PatternWord::Type::any) return may_be_alone && !in_result ? none : unnamed_axis;
  if (occurs_among(pattern, word, in_result ? result : 0, index)) return repeated_name;
  if (!in_result) return may_be_alone || occurs_among(pattern, word, result, pattern.word_count) ? none : only_in_input;
  const bool is_added = may_be_alone && word.type == PatternWord::Type::name;
  return is_added || occurs_among(pattern, word, 0, result) ? none : only_in_result;
}

/// The pattern, or its first fault for `use`.
constexpr ParsedPattern parse_for(PatternUse use, std::string_view text) {
  ParsedPattern pattern = PatternParser::parse(text, use);
  if (use == PatternUse::contract) return pattern;
  const auto report = [&](PatternFault fault, int word) {
    if (pattern.fault != PatternFault::none || fault == PatternFault::none) return;
    pattern.fault = fault;
    pattern.column = pattern.words[word].column;
  };
  if (pattern.fault != PatternFault::none) return pattern;

  for (int i = 0; i < pattern.word_count; ++i) {
    report(use == PatternUse::einsum ? einsum_word_fault(pattern, i) : rearrangement_word_fault(pattern, i), i);
  }
  for (int i = 0; i < pattern.term_count && use == PatternUse::einsum; ++i) {
    if (pattern.terms[i].parenthesized) report(PatternFault::not_a_name, pattern.terms[i].first);
  }
  for (int i = 0; i < pattern.side_count; ++i) {
    const PatternSide& side = pattern.sides[i];
    if (side.least_rank() > max_rank) report(PatternFault::too_many_terms, pattern.terms[side.end - 1].first);
  }
  return pattern;
}

}  // namespace kiln::detail
