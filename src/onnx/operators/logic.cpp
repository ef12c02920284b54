// Comparisons, logic, bits and selection.
#include <functional>
#include <limits>

#include "kiln/comparison.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

bool shifts_left(const Attributes& attributes) {
  return attributes.choice<bool>("direction", "", {{"LEFT", true}, {"RIGHT", false}});
}

Outputs run_bit_shift(const Call& c) { return shifts_left(c.attributes) ? c[0] << c[1] : c[0] >> c[1]; }

Outputs run_is_inf(const Call& c) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const AnyTensor x = c[0];
  const bool negative = c.attributes.flag("detect_negative", true);
  const bool positive = c.attributes.flag("detect_positive", true);
  if (negative && positive) return is_inf(x);
  if (negative || positive) return x == (negative ? -infinity : infinity);
  return full(x.shape(), false, c.options(DType::boolean));
}

Outputs run_where(const Call& c) {
  const AnyTensor condition = c[0];
  const auto choose = [&](const auto& a, const auto& b) { return where(condition, a, b); };
  return with_operands(c, choose, 1);
}

}  // namespace

Family logic_operators() {
  static constexpr Operator rows[] = {
      elementwise_row("Equal", 7, run_binary<std::equal_to<>>),
      elementwise_row("Less", 7, run_binary<std::less<>>),
      elementwise_row("LessOrEqual", 12, run_binary<std::less_equal<>>),
      elementwise_row("Greater", 7, run_binary<std::greater<>>),
      elementwise_row("GreaterOrEqual", 12, run_binary<std::greater_equal<>>),
      elementwise_row("And", 7, [](const Call& c) -> Outputs { return c[0] & c[1]; }),
      elementwise_row("Or", 7, [](const Call& c) -> Outputs { return c[0] | c[1]; }),
      elementwise_row("Xor", 7, [](const Call& c) -> Outputs { return c[0] ^ c[1]; }),
      elementwise_row("Not", 1, [](const Call& c) -> Outputs { return !c[0]; }),
      elementwise_row("BitwiseAnd", 18, [](const Call& c) -> Outputs { return c[0] & c[1]; }),
      elementwise_row("BitwiseOr", 18, [](const Call& c) -> Outputs { return c[0] | c[1]; }),
      elementwise_row("BitwiseXor", 18, [](const Call& c) -> Outputs { return c[0] ^ c[1]; }),
      elementwise_row("BitwiseNot", 18, [](const Call& c) -> Outputs { return ~c[0]; }),
      elementwise_row("BitShift", 11, run_bit_shift, "direction", refusal_by<shifts_left>),
      elementwise_row("IsNaN", 9, [](const Call& c) -> Outputs { return is_nan(c[0]); }),
      elementwise_row("IsInf", 10, run_is_inf, "detect_negative detect_positive"),
      elementwise_row("Where", 9, run_where),
  };
  return rows;
}

}  // namespace kiln::onnx
