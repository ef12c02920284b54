// The public ShapePattern and ShapeMatch.
#include "kiln/pattern.h"

#include <span>

#include "core/fail.h"
#include "patterns/pattern_cache.h"
#include "patterns/pattern_solver.h"

namespace kiln {

namespace detail {
namespace {

/// The error's column refers to the keys as `unpack` takes them: in one string, a space apart.
void check_keys(const ParsedPattern& pattern, std::span<const std::string_view> keys) {
  std::size_t column = 1;
  for (const std::string_view key : keys) {
    if (pattern.find(key) == ParsedPattern::absent) {
      std::string list(keys.front());
      for (const std::string_view other : keys.subspan(1)) list.append(" ").append(other);
      fail<PatternError>(R"(keys "{}", column {}: "{}" is not a name in pattern "{}")", list, column, key,
                         pattern.text);
    }
    column += key.size() + 1;
  }
}

}  // namespace

void PatternArgument::unpack(const Shape& shape, const Bindings& bindings, const std::string_view* keys,
                             std::size_t count, std::int64_t* sizes, const std::source_location& caller) const {
  const auto parsed = pattern_ != nullptr ? pattern_->parsed_ : cached_pattern(text_);
  check_keys(*parsed, {keys, count});
  const PatternSolution solution = solve(*parsed, shape, bindings, caller);
  for (std::size_t i = 0; i < count; ++i) sizes[i] = solution.sizes[parsed->find(keys[i])];
}

}  // namespace detail

ShapePattern ShapePattern::parse(std::string_view text) { return ShapePattern(detail::cached_pattern(text)); }

ShapeMatch ShapePattern::match(const Shape& shape, const Bindings& bindings, const std::source_location& caller) const {
  return {*this, detail::solve(*parsed_, shape, bindings, caller)};
}

bool ShapePattern::matches(const Shape& shape, const Bindings& bindings) const {
  return detail::PatternSolver(*parsed_, shape).run(bindings);
}

bool operator==(const ShapePattern& a, const ShapePattern& b) { return to_string(a) == to_string(b); }

std::string to_string(const ShapePattern& pattern) {
  const detail::ParsedPattern& parsed = *pattern.parsed_;
  std::string text;
  for (int term = 0; term < parsed.term_count; ++term) {
    if (term > 0) text += ' ';
    text += detail::term_text(parsed, parsed.terms[term]);
  }
  return text;
}

std::ostream& operator<<(std::ostream& stream, const ShapePattern& pattern) {
  return detail::write_text(stream, to_string(pattern));
}

std::int64_t ShapeMatch::operator[](std::string_view name) const {
  const detail::ParsedPattern& parsed = *pattern_.parsed_;
  const int slot = parsed.find(name);
  if (slot == detail::ParsedPattern::absent) {
    detail::fail<PatternError>(R"(ShapeMatch: "{}" is not a name in pattern "{}")", name, parsed.text);
  }
  return solution_.sizes[slot];
}

}  // namespace kiln
