// Finds the size of each name in a pattern from a shape.
#include "patterns/pattern_solver.h"

#include <fmt/core.h>

#include <algorithm>
#include <bitset>
#include <cmath>
#include <optional>
#include <span>
#include <utility>

#include "patterns/broken_contract.h"

namespace kiln::detail {
namespace {

using Type = PatternWord::Type;

constexpr std::int64_t unknown = -1;

/// A product of sizes, or nothing once it exceeds every size that an axis can have.
using Product = std::optional<std::int64_t>;

Product multiply(Product product, std::int64_t factor) {
  if (factor == 0) return 0;
  if (!product || *product > INT64_MAX / factor) return std::nullopt;
  return *product * factor;
}

std::string product_text(Product product) { return product ? std::to_string(*product) : "2^63 or more"; }

/// The size whose `degree`th power is `value`, or `unknown`.
std::int64_t exact_root(std::int64_t value, int degree) {
  if (degree == 1) return value;
  // A root is below 2^32, so the error of pow is far too small to change the nearest integer.
  const std::int64_t root = std::llround(std::pow(static_cast<double>(value), 1.0 / degree));
  Product power = 1;
  for (int i = 0; i < degree; ++i) power = multiply(power, root);
  return power == value ? root : unknown;
}

std::span<const PatternWord> words_of(const ParsedPattern& pattern, const PatternTerm& term) {
  return {pattern.words + term.first, pattern.words + term.end};
}

/// A term as `known` times one unknown name to the power `degree`, times any further unknowns.
struct Factoring {
  Product known = 1;
  const PatternWord* name = nullptr;
  int degree = 0;
  bool has_further_unknowns = false;
};

Factoring factorize(std::span<const PatternWord> words, const PatternSolution& solution) {
  Factoring factoring;
  for (const PatternWord& word : words) {
    const std::int64_t size = word.type == Type::integer ? word.value : solution.sizes[word.slot];
    if (size != unknown) {
      factoring.known = multiply(factoring.known, size);
    } else if (factoring.name == nullptr || factoring.name->slot == word.slot) {
      factoring.name = &word;
      ++factoring.degree;
    } else {
      factoring.has_further_unknowns = true;
    }
  }
  return factoring;
}

}  // namespace

std::string term_text(const ParsedPattern& pattern, const PatternTerm& term) {
  std::string text;
  for (const PatternWord& word : words_of(pattern, term)) text.append(text.empty() ? "" : " ").append(word.text);
  return term.parenthesized ? fmt::format("({})", text) : text;
}

PatternSolver::PatternSolver(const ParsedPattern& pattern, const Shape& shape)
    : pattern_(pattern), side_(pattern.input()), shape_(shape) {
  std::fill_n(solution_.sizes, pattern.word_count, unknown);
}

bool PatternSolver::run(const Bindings& bindings) {
  if (!bind(bindings) || !check_shape() || !sweep_terms()) return false;
  const int hidden_axes = shape_.rank() - side_.least_rank();
  for (int i = 0; i < hidden_axes; ++i) solution_.ellipsis.push_back(shape_[side_.ellipsis + i]);
  return true;
}

std::string PatternSolver::explanation() const {
  std::string known;
  for (int slot = 0; slot < pattern_.word_count; ++slot) {
    if (solution_.sizes[slot] == unknown) continue;
    known += fmt::format("{}{}={}", known.empty() ? "" : ", ", pattern_.words[slot].text, solution_.sizes[slot]);
  }
  return fmt::format("Shape {} does not match pattern \"{}\": {}; known sizes [{}]", to_string(shape_), pattern_.text,
                     reason_, known);
}

bool PatternSolver::bind(const Bindings& bindings) {
  for (const auto& [name, size] : bindings) {
    const int slot = pattern_.find(name);
    if (slot == ParsedPattern::absent) continue;
    if (size < 0) return reject(fmt::format("{} is bound to the negative size {}", name, size));
    std::int64_t& bound = solution_.sizes[slot];
    if (bound != unknown && bound != size) return reject(fmt::format("{} is bound to {} and to {}", name, bound, size));
    bound = size;
  }
  return true;
}

bool PatternSolver::check_shape() {
  const int rank = shape_.rank();
  for (int axis = 0; axis < rank; ++axis) {
    if (shape_[axis] < 0) return reject(fmt::format("axis {} has a negative size", axis));
  }
  if (side_.admits_rank(rank)) return true;

  const int needed = side_.least_rank();
  if (rank > needed) return reject(fmt::format("the rank is {}, not {}, so axis {} has no term", rank, needed, needed));
  const bool has_ellipsis = side_.ellipsis != ParsedPattern::absent;
  const PatternTerm& unmatched = pattern_.terms[has_ellipsis && side_.ellipsis <= rank ? rank + 1 : rank];
  return reject(fmt::format("the rank is {}, not {}{}, so term {} has no axis", rank, needed,
                            has_ellipsis ? " or more" : "", term_text(pattern_, unmatched)));
}

bool PatternSolver::sweep_terms() {
  std::bitset<max_rank + 1> settled;
  for (;;) {
    const auto settled_before = settled;
    int stuck = ParsedPattern::absent;
    for (int term = 0; term < side_.end; ++term) {
      const auto bit = static_cast<std::size_t>(term);
      if (settled[bit]) continue;
      const Step step = settle(term);
      if (step == Step::failed) return false;
      if (step == Step::postponed && stuck == ParsedPattern::absent) stuck = term;
      settled[bit] = step == Step::settled;
    }
    if (stuck == ParsedPattern::absent) return true;
    if (settled != settled_before) continue;

    const Factoring factoring = factorize(words_of(pattern_, pattern_.terms[stuck]), solution_);
    reject_term(stuck, fmt::format("{} cannot be solved beside {}", factoring.name->text,
                                   factoring.known == 0 ? "a zero factor" : "another unknown"));
    return false;
  }
}

PatternSolver::Step PatternSolver::settle(int term) {
  const auto words = words_of(pattern_, pattern_.terms[term]);
  if (words.front().type == Type::any || words.front().type == Type::ellipsis) return Step::settled;

  const std::int64_t size = shape_[axis_of(term)];
  const auto [known, name, degree, has_further_unknowns] = factorize(words, solution_);
  if (name == nullptr || known == 0) {
    if (known != size) return reject_term(term, fmt::format("the term is {}", product_text(known)));
    return name == nullptr ? Step::settled : Step::postponed;
  }
  if (size != 0 && (!known || size % *known != 0)) {
    return reject_term(term, fmt::format("that is not divisible by {}", product_text(known)));
  }
  if (has_further_unknowns) return Step::postponed;

  const std::int64_t quotient = known ? size / *known : 0;
  const std::int64_t root = exact_root(quotient, degree);
  if (root == unknown) {
    return reject_term(term, fmt::format("{}^{} = {} has no whole solution", name->text, degree, quotient));
  }
  solution_.sizes[name->slot] = root;
  return Step::settled;
}

int PatternSolver::axis_of(int term) const {
  const bool after_ellipsis = side_.ellipsis != ParsedPattern::absent && term > side_.ellipsis;
  return after_ellipsis ? shape_.rank() - (side_.end - term) : term;
}

bool PatternSolver::reject(std::string reason) {
  reason_ = std::move(reason);
  return false;
}

PatternSolver::Step PatternSolver::reject_term(int term, std::string_view reason) {
  const int axis = axis_of(term);
  reason_ = fmt::format("for term {}, axis {} has size {}, but {}", term_text(pattern_, pattern_.terms[term]), axis,
                        shape_[axis], reason);
  return Step::failed;
}

PatternSolution solve(const ParsedPattern& pattern, const Shape& shape, const Bindings& bindings,
                      const std::source_location& caller) {
  PatternSolver solver(pattern, shape);
  if (!solver.run(bindings)) throw_broken_contract(solver.explanation(), caller);
  return solver.solution();
}

}  // namespace kiln::detail
