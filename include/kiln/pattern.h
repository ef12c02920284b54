/// \file
/// Patterns that describe shapes: `"b ... (h p) (w p) 3"`.
///
/// A pattern is a list of terms, each a name, an integer, `_` for any one axis, `...` for any number of axes (once at
/// most), or a product of names and integers in parentheses. A name has one size wherever it occurs.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/detail/pattern_parser.h"
#include "kiln/detail/pool.h"
#include "kiln/shape.h"

namespace kiln {

/// A name and its size: `{"rows", 28}`.
struct NamedSize {
  NamedSize(std::string_view label, detail::Size value) : name(label), size(value) {}

  std::string name;
  std::int64_t size;
};

/// The sizes that are known before matching: `{{"p", 4}, {"c", 3}}`. A pattern ignores the names that it lacks. It is a
/// `std::vector` with Kiln's allocator.
using Bindings = detail::PoolVector<NamedSize>;

class ShapeMatch;

namespace detail {

class PatternArgument;

struct PatternSolution {
  /// By slot.
  std::int64_t sizes[max_pattern_words] = {};
  Shape ellipsis;
};

/// Throws `ContractError` unless `shape` matches.
PatternSolution solve(const ParsedPattern& pattern, const Shape& shape, const Bindings& bindings,
                      const std::source_location& caller);

}  // namespace detail

/// A parsed pattern. It is immutable, cheap to copy, and safe to share between threads.
class ShapePattern {
 public:
  /// Throws `PatternError`, with the column, for bad syntax. Recent results are cached.
  [[nodiscard]] static ShapePattern parse(std::string_view text);

  // With no move operations, there is no empty state.
  ShapePattern(const ShapePattern&) = default;
  ShapePattern& operator=(const ShapePattern&) = default;
  ~ShapePattern() = default;

  /// Finds the size of every name. Throws `ContractError` if the shape does not fit, or leaves a size open.
  ShapeMatch match(const Shape& shape, const Bindings& bindings = {},
                   const std::source_location& caller = std::source_location::current()) const;

  /// Whether `match` would succeed.
  [[nodiscard]] bool matches(const Shape& shape, const Bindings& bindings = {}) const;

  /// Whether the two print alike.
  friend bool operator==(const ShapePattern& a, const ShapePattern& b);
  friend std::string to_string(const ShapePattern& pattern);

 private:
  friend class ShapeMatch;
  friend class detail::PatternArgument;

  explicit ShapePattern(std::shared_ptr<const detail::ParsedPattern> parsed) : parsed_(std::move(parsed)) {}

  std::shared_ptr<const detail::ParsedPattern> parsed_;
};

/// The terms, one space apart.
std::string to_string(const ShapePattern& pattern);
std::ostream& operator<<(std::ostream& stream, const ShapePattern& pattern);

/// The sizes that a shape gives to the names of a pattern.
class ShapeMatch {
 public:
  /// Throws `PatternError` for a name that the pattern lacks.
  [[nodiscard]] std::int64_t operator[](std::string_view name) const;

  /// The axes that `...` stands for; none if the pattern has no `...`.
  [[nodiscard]] Shape ellipsis() const { return solution_.ellipsis; }

 private:
  friend class ShapePattern;

  ShapeMatch(const ShapePattern& pattern, const detail::PatternSolution& solution)
      : pattern_(pattern), solution_(solution) {}

  ShapePattern pattern_;
  detail::PatternSolution solution_;
};

namespace detail {

/// A `ShapePattern` or the text of one, for the length of one call.
class PatternArgument {
 public:
  PatternArgument(const ShapePattern& pattern) : pattern_(&pattern) {}
  template <class Text>
    requires std::convertible_to<const Text&, std::string_view>
  PatternArgument(const Text& text) : text_(text) {}

  /// Matches `shape`, and writes the size of each of the `count` keys to `sizes`.
  void unpack(const Shape& shape, const Bindings& bindings, const std::string_view* keys, std::size_t count,
              std::int64_t* sizes, const std::source_location& caller) const;

 private:
  const ShapePattern* pattern_ = nullptr;
  std::string_view text_;
};

}  // namespace detail

}  // namespace kiln
