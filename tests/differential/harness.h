// Kiln against libtorch, one line for each operation. In a file <family>_test.cpp, in namespace kiln::differential:
//
//   // clang-format off
//   const Table example_lines("Example", {
//     {"add", {values(n, 3), values(3)}, NUMERIC(a + b), ATEN(a + b)},
//     {"log", {values(n, 3).positive()}, FLOAT(log(a)), ATEN(at::log(a))},
//     {"gather", {values(3, n), indices(2, n).below(n)}, ANY_KIND(gather(a, 1, i)), ATEN(at::gather(a, 1, i))},
//     {"where", {mask(n), values(n), values()}, NUMERIC(where(m, a, b)), ATEN(at::where(m, a, b))},
//     {"sort", {values(3, n).ties()}, NUMERIC(sort(a, 1)), ATEN(at::sort(a, true, 1)), {.exact = true}},
//     {"flip", {values(n, 3)}, ANY_KIND(a.flip(0)), ATEN(a.flip(0)), {.view = true}},
//   });
//   // clang-format on
//
// Inputs. The `values` are a, b, c, d, e in order, and have the dtype under test. The `indices` are i and j, and the
// `mask` is m. All have dynamic rank. Write sizes with `n` (or `n + 2`, `2 * n`): the harness sets it to 0, to 1, to a
// few, and so that the largest input or result passes the thresholds for fusion and for threads.
//
// Expressions. The macro on Kiln's side says which kinds the values take: FLOAT, NUMERIC (Float and Int), INTEGER,
// BITWISE (Int and Bool), LOGICAL or ANY_KIND. An expression gives a tensor, a bool, a tuple, a range of tensors or a
// struct of `values` and `indices`; several may be separated by commas. ATEN gets Float values as f64, so make its
// constants with `a.options()`; a result in f64 stands for the dtype under test.
//
// Each line becomes the test Example.add. It compares shapes, dtypes, values, gradients and gradients of gradients over
// dtypes, layouts and sizes, with NaN and infinities, with optional kernels and with reference implementations. It
// checks that results are independent and row-major, and that inputs are unchanged. Where libtorch refuses n = 0 or 1,
// Kiln may too. trials.cpp has the selection, and compare.cpp the tolerances.
#pragma once

#include <ATen/ATen.h>

#include <cstdint>
#include <optional>
#include <source_location>
#include <string>
#include <tuple>
#include <vector>

#include "kiln/creation.h"
#include "kiln/tensor.h"

namespace kiln::differential {

/// A size: `times * n + plus`.
struct Extent {
  constexpr Extent(std::int64_t constant = 0, std::int64_t factor = 0) : plus(constant), times(factor) {}
  constexpr std::int64_t at(std::int64_t size) const { return times * size + plus; }

  friend constexpr Extent operator+(Extent x, Extent y) { return {x.plus + y.plus, x.times + y.times}; }
  friend constexpr Extent operator*(std::int64_t factor, Extent x) { return {factor * x.plus, factor * x.times}; }
  friend constexpr Extent operator-(Extent x) { return -1 * x; }

  std::int64_t plus;
  std::int64_t times;
};

inline constexpr Extent n(0, 1);

/// The shape of an input, and how its elements are drawn: by default floats from -3 to 3, and integers from -100 to
/// 100 (unsigned ones from 0 to 200).
struct Input {
  enum class Role : std::uint8_t { values, indices, mask };

  /// From `low` to `high`; integers include both.
  Input within(double low, double high) const;
  /// Floats from 0.1 to 4, integers from 1.
  Input positive() const;
  /// From 0.05 to 0.95.
  Input unit() const;
  /// At least 0.25 from zero, as for a divisor.
  Input nonzero() const;
  /// Few values, each many times: the multiples of 0.5, or 1 for integers, from -2 to 2 or as `within` says.
  Input ties() const;
  /// No value twice; for indices, not along the last axis. Sizes that a dtype cannot fill that way are left out.
  Input distinct() const;
  /// Ascending along the last axis.
  Input sorted() const;
  /// Never NaN, infinite or an extreme integer.
  Input finite() const;
  /// Not differentiated.
  Input constant() const;
  /// Indices run from 0, or `first`, up to but without `limit`.
  Input below(Extent limit) const;
  Input from(Extent first) const;
  /// The dtype in which Kiln gets these indices.
  Input of(DType dtype) const;

  Role role = Role::values;
  std::vector<Extent> shape = {};
  std::optional<std::pair<double, double>> range = {};
  Extent first_index = 0;
  Extent index_limit = 1;
  DType index_dtype = DType::i64;
  bool is_positive = false;
  bool is_nonzero = false;
  bool has_ties = false;
  bool is_distinct = false;
  bool is_sorted = false;
  bool is_finite = false;
  bool is_constant = false;
};

Input values(auto... sizes) { return {.role = Input::Role::values, .shape = {Extent(sizes)...}}; }
Input indices(auto... sizes) { return {.role = Input::Role::indices, .shape = {Extent(sizes)...}}; }
Input mask(auto... sizes) { return {.role = Input::Role::mask, .shape = {Extent(sizes)...}}; }

/// What sets a line apart. Whatever weakens the comparison takes its reason as text.
struct Options {
  struct Tolerance {
    double scale = 1;
    const char* reason = nullptr;
  };

  /// The result is a view of an input wherever strides allow. It implies `exact`.
  bool view = false;
  /// Values equal libtorch's rounded to the dtype: for what moves elements, or rounds once.
  bool exact = false;
  /// Only these dtypes are under test.
  std::vector<DType> dtypes = {};
  /// The dtype of the first result, where it does not follow from libtorch's.
  std::optional<DType> result = {};
  /// The largest n, where the work grows faster than inputs and results do, as in attention.
  std::int64_t max_n = std::int64_t{1} << 20;
  /// The smallest n.
  std::int64_t min_n = 0;
  /// A factor on the tolerance of floats.
  Tolerance tolerance = {1, nullptr};
  const char* no_gradient = nullptr;
  const char* no_second_gradient = nullptr;
  /// No NaN, infinities or extreme integers.
  const char* no_specials = nullptr;
  /// With those, only values are compared. Otherwise gradients are too, where input and libtorch's gradient are finite.
  const char* no_special_gradients = nullptr;
};

/// The inputs by their names in an expression. Those that a line lacks have no value.
template <class Values, class Indices, class Mask, class Result>
using Expression = std::vector<Result> (*)(const Values& a, const Values& b, const Values& c, const Values& d,
                                           const Values& e, const Indices& i, const Indices& j, const Mask& m);

template <Kind K>
using Dynamic = Tensor<dynamic, K>;
template <Kind K>
using KilnExpression = Expression<Dynamic<K>, Dynamic<Int>, Dynamic<Bool>, AnyTensor>;
using AtenExpression = Expression<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

/// Null for a kind that the operation does not take.
struct KilnExpressions {
  KilnExpression<Float> on_float = nullptr;
  KilnExpression<Int> on_int = nullptr;
  KilnExpression<Bool> on_bool = nullptr;
};

struct Line {
  Line(std::string its_name, std::vector<Input> its_inputs, KilnExpressions ours, AtenExpression theirs,
       Options its_options = {}, std::source_location location = std::source_location::current());

  std::string name;
  std::vector<Input> inputs;
  KilnExpressions kiln;
  AtenExpression aten;
  Options options;
  std::source_location where;
};

/// Makes each line a test of `suite`.
struct Table {
  Table(const char* suite, const std::vector<Line>& lines);
};

/// Runs a line, and describes each of the first few trials that fail.
std::vector<std::string> failures_of(const Line& line);

template <class Result, class Value>
void append_results(std::vector<Result>& list, const Value& value) {
  if constexpr (std::same_as<Value, bool> && std::same_as<Result, AnyTensor>) {
    list.push_back(scalar(value));
  } else if constexpr (std::same_as<Value, bool>) {
    list.push_back(at::scalar_tensor(value, at::kBool));
  } else if constexpr (std::convertible_to<const Value&, Result>) {
    list.push_back(value);
  } else if constexpr (requires { value.begin(); }) {
    for (const auto& item : value) append_results(list, item);
  } else if constexpr (requires { std::tuple_size<Value>::value; }) {
    std::apply([&](const auto&... items) { (append_results(list, items), ...); }, value);
  } else {
    append_results(list, value.values);
    append_results(list, value.indices);
  }
}

template <class Result>
std::vector<Result> results_of(const auto&... expressions) {
  std::vector<Result> list;
  (append_results(list, expressions), ...);
  return list;
}

}  // namespace kiln::differential

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types
#define KILN_EXPRESSION(Values, Indices, Mask, Result, ...)                                                 \
  []([[maybe_unused]] const Values& a, [[maybe_unused]] const Values& b, [[maybe_unused]] const Values& c,  \
     [[maybe_unused]] const Values& d, [[maybe_unused]] const Values& e, [[maybe_unused]] const Indices& i, \
     [[maybe_unused]] const Indices& j, [[maybe_unused]] const Mask& m) { return results_of<Result>(__VA_ARGS__); }
// NOLINTEND(bugprone-macro-parentheses)
#define KILN_ON(K, ...) KILN_EXPRESSION(Dynamic<K>, Dynamic<Int>, Dynamic<Bool>, AnyTensor, __VA_ARGS__)

#define FLOAT(...) {KILN_ON(Float, __VA_ARGS__), nullptr, nullptr}
#define NUMERIC(...) {KILN_ON(Float, __VA_ARGS__), KILN_ON(Int, __VA_ARGS__), nullptr}
#define INTEGER(...) {nullptr, KILN_ON(Int, __VA_ARGS__), nullptr}
#define BITWISE(...) {nullptr, KILN_ON(Int, __VA_ARGS__), KILN_ON(Bool, __VA_ARGS__)}
#define LOGICAL(...) {nullptr, nullptr, KILN_ON(Bool, __VA_ARGS__)}
#define ANY_KIND(...) {KILN_ON(Float, __VA_ARGS__), KILN_ON(Int, __VA_ARGS__), KILN_ON(Bool, __VA_ARGS__)}
#define ATEN(...) KILN_EXPRESSION(at::Tensor, at::Tensor, at::Tensor, at::Tensor, __VA_ARGS__)
