// Matching a shape against a pattern.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kiln/pattern.h"

namespace kiln::detail {

/// "(h p)".
std::string term_text(const ParsedPattern& pattern, const PatternTerm& term);

/// One attempt to find the size of every name in a pattern's input. It sweeps over the terms, settling each that has at
/// most one unknown name, until a sweep settles none; so the order of the terms never decides whether a shape matches.
class PatternSolver {
 public:
  /// Both must outlive the solver.
  PatternSolver(const ParsedPattern& pattern, const Shape& shape);

  /// Whether the shape matches.
  bool run(const Bindings& bindings);

  /// The sizes, after a match. A name that is only in the result, and is not bound, has a negative size.
  const PatternSolution& solution() const { return solution_; }
  /// After a failed match, a message with the shape, the pattern, what went wrong and the sizes known by then.
  std::string explanation() const;

 private:
  enum class Step : std::uint8_t { settled, postponed, failed };

  bool bind(const Bindings& bindings);
  bool check_shape();
  bool sweep_terms();
  Step settle(int term);
  int axis_of(int term) const;
  bool reject(std::string reason);
  Step reject_term(int term, std::string_view reason);

  const ParsedPattern& pattern_;
  const PatternSide& side_;
  const Shape& shape_;
  PatternSolution solution_;
  std::string reason_;
};

}  // namespace kiln::detail
