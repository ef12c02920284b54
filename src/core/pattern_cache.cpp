#include "core/pattern_cache.h"

#include <array>
#include <mutex>
#include <string>

#include "core/fail.h"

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
    case PatternFault::none:
      break;
  }
  return "";
}

std::shared_ptr<const ParsedPattern> parse_owning(std::string_view text) {
  struct Owner {
    explicit Owner(std::string_view source) : copy(source), pattern(PatternParser::parse(copy)) {}

    std::string copy;
    ParsedPattern pattern;
  };
  const auto owner = std::make_shared<const Owner>(text);
  const ParsedPattern& pattern = owner->pattern;
  if (pattern.fault != PatternFault::none) {
    fail<PatternError>("pattern \"{}\", column {}: {}", text, pattern.column, describe(pattern.fault));
  }
  return {owner, &pattern};
}

struct CacheLine {
  std::mutex mutex;
  std::shared_ptr<const ParsedPattern> pattern;
};

CacheLine& line_for(std::string_view text) {
  // Never destroyed, so that contracts still work in the destructors of other statics.
  static auto& lines = *new std::array<CacheLine, pattern_cache_capacity>;
  return lines[std::hash<std::string_view>{}(text) % lines.size()];
}

}  // namespace

// The cache is direct-mapped, since a miss costs less than a microsecond. For the same reason a thread that finds its
// line busy parses for itself: nobody ever waits, not even a child of fork() that inherited a held lock.
std::shared_ptr<const ParsedPattern> cached_pattern(std::string_view text) {
  if (text.size() > longest_cached_pattern) return parse_owning(text);
  CacheLine& line = line_for(text);
  const std::unique_lock lock(line.mutex, std::try_to_lock);
  if (!lock) return parse_owning(text);
  if (!line.pattern || line.pattern->text != text) line.pattern = parse_owning(text);
  return line.pattern;
}

}  // namespace kiln::detail
