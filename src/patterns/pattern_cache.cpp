// Parses patterns at run time, caches the results, and words the errors.
#include "patterns/pattern_cache.h"

#include <array>
#include <mutex>
#include <string>

#include "core/fail.h"
#include "core/memory/allocator.h"
#include "kiln/detail/pattern_rules.h"

namespace kiln::detail {
namespace {

const char* describe(PatternFault fault) {
  switch (fault) {
    case PatternFault::bad_word:
      return "a pattern holds names, integers, _, ... and (products), separated by spaces";
    case PatternFault::integer_too_large:
      return "this integer does not fit in 64 bits";
    case PatternFault::second_ellipsis:
      return "a pattern can have only one ...";
    case PatternFault::unclosed_product:
      return "this ( is never closed";
    case PatternFault::unopened_product:
      return "this ) closes nothing";
    case PatternFault::empty_product:
      return "the parentheses are empty; write 1 for an axis of size 1";
    case PatternFault::bad_factor:
      return "parentheses can hold only names and integers";
    case PatternFault::too_many_words:
      return "a pattern can have at most 64 names and integers";
    case PatternFault::no_arrow:
      return "the pattern needs ->, followed by the axes of the result";
    case PatternFault::second_arrow:
      return "a pattern can have only one ->";
    case PatternFault::misplaced_comma:
      return "a comma only separates the operands of einsum; separate axes by spaces";
    case PatternFault::too_many_operands:
      return "einsum takes at most 32 operands";
    case PatternFault::too_many_terms:
      return "a tensor has at most 8 axes";
    case PatternFault::repeated_name:
      return "this name occurs twice on one side";
    case PatternFault::only_in_result:
      return "this is only after the ->";
    case PatternFault::only_in_input:
      return "this is only before the ->; only reduce drops axes";
    case PatternFault::unnamed_axis:
      return "_ can only stand for an axis that reduce drops; give the axis a name";
    case PatternFault::unmatched_integer:
      return "an integer other than 1 is an axis that reduce drops or repeat adds; else use a name and bind it";
    case PatternFault::not_a_name:
      return "an einsum pattern holds only names and ...; split or merge axes with rearrange";
    case PatternFault::none:
      break;
  }
  return "";
}

const char* advice_for(const ParsedPattern& pattern) {
  const bool is_new = pattern.fault == PatternFault::only_in_result;
  if (pattern.use != PatternUse::einsum) return is_new ? "; only repeat adds axes, and only named ones" : "";
  return is_new || pattern.fault == PatternFault::bad_word ? einsum_spelling : "";
}

std::shared_ptr<const ParsedPattern> parse_owning(std::string_view text, PatternUse use) {
  struct Owner {
    Owner(std::string_view source, PatternUse purpose) : copy(source), pattern(parse_for(purpose, copy)) {}

    std::string copy;
    ParsedPattern pattern;
  };
  const auto owner = share_new<const Owner>(text, use);
  const ParsedPattern& pattern = owner->pattern;
  if (pattern.fault != PatternFault::none) {
    fail<PatternError>("{}{}pattern \"{}\", column {}: {}{}", name_of(use), use == PatternUse::contract ? "" : ": ",
                       text, pattern.column, describe(pattern.fault), advice_for(pattern));
  }
  return {owner, &pattern};
}

struct CacheLine {
  std::mutex mutex;
  std::shared_ptr<const ParsedPattern> pattern;
};

CacheLine& line_for(std::string_view text, PatternUse use) {
  // Never destroyed, so that contracts still work in the destructors of other statics.
  static auto& lines = *or_memory_error([] { return new std::array<CacheLine, pattern_cache_capacity>; });
  return lines[(std::hash<std::string_view>{}(text) + static_cast<std::size_t>(use)) % lines.size()];
}

}  // namespace

const char* name_of(PatternUse use) {
  constexpr std::array names = {"", "rearrange", "reduce", "repeat", "einsum"};
  return names[static_cast<std::size_t>(use)];
}

// The cache is direct-mapped, since a miss costs less than a microsecond. For the same reason a thread that finds its
// line busy parses for itself: nobody ever waits, not even a child of fork() that inherited a held lock.
std::shared_ptr<const ParsedPattern> cached_pattern(std::string_view text, PatternUse use) {
  if (text.size() > longest_cached_pattern) return parse_owning(text, use);
  CacheLine& line = line_for(text, use);
  const std::unique_lock lock(line.mutex, std::try_to_lock);
  if (!lock) return parse_owning(text, use);
  if (!line.pattern || line.pattern->text != text || line.pattern->use != use) line.pattern = parse_owning(text, use);
  return line.pattern;
}

}  // namespace kiln::detail
