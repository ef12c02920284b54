// The gradient rules of the element-wise operations: the longer formulas, and the table that op_table.def expands to.
#include "ops/elementwise/derivatives.h"

#include <algorithm>
#include <numbers>
#include <string_view>

#include "autodiff/graph.h"
#include "backend/op_info.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace formulas {
namespace {

using namespace std::numbers;

/// The gradient of one operand of `maximum` or `minimum`. Operands that tie share the gradient.
AnyTensor if_chosen(const AnyTensor& g, const AnyTensor& loses, const AnyTensor& ties) {
  return where(loses, 0, where(ties, g * 0.5, g));
}

/// `b a^(b - 1)`. Below 1/2, `b - 1` is rounded and its power overflows early, so that case divides by `a` instead.
AnyTensor base_slope(const AnyTensor& a, const AnyTensor& b) {
  const AnyTensor divides = (b < 0.5) & is_finite(b) & (a != 0) & is_finite(a);
  // Where the exponent is 0 the slope is too, even if 1 / a is not finite.
  const AnyTensor exponent = where(divides, b, where((b == 0) & (is_finite(1 / a) == false), 0, b - 1));
  return b * pow(a, exponent) / where(divides, a, 1);
}

/// `a^b log(a)`. Where that is 0 the logarithm is kept finite, or it would spoil a second derivative.
AnyTensor exponent_slope(const AnyTensor& a, const AnyTensor& b, const AnyTensor& power) {
  return power * log(where((a == 0) & (b >= 0), 1, a));
}

/// The point (a, b), scaled by a power of two so that its distance from the origin neither overflows nor is subnormal.
struct ScaledPoint {
  ScaledPoint(const AnyTensor& a, const AnyTensor& b) {
    const AnyTensor size = unrecorded([&] { return maximum(abs(a), abs(b)); });
    scale = where(size > 0x1p60, 0.5, where(size < 0x1p-60, 0x1p60, ones_like(size)));
    radius = hypot(a * scale, where(size == 0, 1, b) * scale);
  }

  AnyTensor scale;
  AnyTensor radius;
};

/// `side / hypot(a, b)`, which is 0 at the origin.
AnyTensor over_radius(const AnyTensor& side, const AnyTensor& a, const AnyTensor& b) {
  const auto [scale, radius] = ScaledPoint(a, b);
  return side * scale / radius;
}

/// `side / (a^2 + b^2)` without the squares, which overflow and underflow.
AnyTensor over_squared_radius(const AnyTensor& side, const AnyTensor& a, const AnyTensor& b) {
  const auto [scale, radius] = ScaledPoint(a, b);
  return side * scale / radius / radius * scale;
}

/// The slope of the sigmoid at `rate * x`, as e / (1 + e)^2 for e = exp(-rate |x|). Unlike a formula in the result, it
/// keeps its digits where the function has levelled off.
AnyTensor logistic_slope(const AnyTensor& x, double rate) {
  // The two forms are equal, but only the slower one gives the higher derivatives at 0.
  const AnyTensor e = exp((is_tracked(x) ? where(x < 0, -x, x) : abs(x)) * -rate);
  return e / square(1 + e);
}

/// Beyond 2^30, adding 1 to the square changes nothing even in f64, and the square may overflow.
AnyTensor atan_gradient(const AnyTensor& g, const AnyTensor& a) {
  const AnyTensor huge = abs(a) > 0x1p30;
  return g / where(huge, a, 1) / where(huge, a, 1 + square(a));
}

/// Beyond 40 the slope of GELU is 0 or 1 even in f64, and an infinity would meet a zero.
AnyTensor within_gelu_bend(const AnyTensor& x) { return minimum(maximum(x, -40), 40); }

AnyTensor gelu_curvature(const AnyTensor& a) {
  constexpr double density_at_zero = inv_sqrtpi / sqrt2;
  const AnyTensor squared = square(within_gelu_bend(a));
  return exp(squared * -0.5) * (2 - squared) * density_at_zero;
}

/// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel.
AnyTensor tanh_gelu_slope(const AnyTensor& a) {
  constexpr double first = 2 * sqrt2 * inv_sqrtpi;
  constexpr double third = 0.044715 * first;
  const AnyTensor x = within_gelu_bend(a);
  const AnyTensor gate = sigmoid((square(x) * third + first) * x);
  return ((square(x) * (3 * third) + first) * x * (1 - gate) + 1) * gate;
}

/// Which of `a`, `b` and `y` occur as whole words in the text of a formula.
consteval int values_named_in(std::string_view formula) {
  int needs = Derivative::nothing;
  while (!formula.empty()) {
    const std::string_view word = formula.substr(0, formula.find_first_of(" ()+-*/%<>=!&|,."));
    if (word == "a") needs |= Derivative::a;
    if (word == "b") needs |= Derivative::b;
    if (word == "y") needs |= Derivative::result;
    formula.remove_prefix(std::max<std::size_t>(word.size(), 1));
  }
  return needs;
}

using Value = const AnyTensor&;

// NOLINTBEGIN(bugprone-macro-parentheses): a formula may be `{}`
#define KILN_DERIVATIVE(formula)                                                         \
  Derivative {                                                                           \
    values_named_in(#formula),                                                           \
        []([[maybe_unused]] Value g, [[maybe_unused]] Value a, [[maybe_unused]] Value b, \
           [[maybe_unused]] Value y) -> AnyTensor { return formula; }                    \
  }
// NOLINTEND(bugprone-macro-parentheses)

constexpr std::array<Derivative, 2> derivatives[] = {
#define KILN_OP(op, name, arity, types, cost, of_a, of_b) {KILN_DERIVATIVE(of_a), KILN_DERIVATIVE(of_b)},
#include "kiln/detail/op_table.def"
};

#undef KILN_DERIVATIVE

/// Whether the text `formula` suits the gradient of an operand of `op`, where the first operand is 0.
consteval bool is_complete(Op op, int operand, std::string_view formula) {
  const bool is_differentiable = needs_body(op, Float) && !is_comparison(op) && op != Op::where;
  if (!is_differentiable || operand >= arity(op)) return formula == "{}";
  return formula != "{}" && (arity(op) == 2 || (values_named_in(formula) & Derivative::b) == 0);
}

#define KILN_OP(op, name, arity, types, cost, of_a, of_b)                       \
  static_assert(is_complete(Op::op, 0, #of_a) && is_complete(Op::op, 1, #of_b), \
                "the row of " name " needs one gradient for each Float operand, written in its own operands");
#include "kiln/detail/op_table.def"

}  // namespace
}  // namespace formulas

const std::array<Derivative, 2>& derivatives_of(Op op) { return formulas::derivatives[static_cast<std::size_t>(op)]; }

}  // namespace kiln::detail
