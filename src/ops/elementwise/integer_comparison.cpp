// Rewrites a comparison of integers with any number into one with a bound that their dtype can hold.
#include "ops/elementwise/integer_comparison.h"

#include <cmath>
#include <cstdint>

#include "core/dtype/dtype.h"

namespace kiln::detail {
namespace {

/// The answer where the number is above, or else below, every element.
IntegerComparison beyond_range(Op op, bool above) {
  if (op == Op::equal || op == Op::not_equal) return {op == Op::not_equal, {}};
  return {(op == Op::lower || op == Op::lower_equal) == above, {}};
}

}  // namespace

IntegerComparison integer_comparison(Op op, DType dtype, const Scalar& number) {
  Scalar bound = number;
  if (number.kind() == Float) {
    const auto value = number.as<double>();
    const bool is_equality = op == Op::equal || op == Op::not_equal;
    if (std::isnan(value) || (is_equality && value != std::floor(value))) return {op == Op::not_equal, {}};
    // x < 2.5 is x < 3, and x <= 2.5 is x <= 2.
    const double whole = op == Op::lower || op == Op::greater_equal ? std::ceil(value) : std::floor(value);
    if (whole >= 0x1p64 || whole < -0x1p63) return beyond_range(op, whole > 0);
    bound = whole < 0 ? Scalar(static_cast<std::int64_t>(whole)) : Scalar(static_cast<std::uint64_t>(whole));
  }
  const int side = compare_to_range(bound, dtype);
  return side == 0 ? IntegerComparison{std::nullopt, bound} : beyond_range(op, side > 0);
}

Op mirrored(Op op) {
  switch (op) {
    case Op::lower:
      return Op::greater;
    case Op::lower_equal:
      return Op::greater_equal;
    case Op::greater:
      return Op::lower;
    case Op::greater_equal:
      return Op::lower_equal;
    default:
      return op;
  }
}

}  // namespace kiln::detail
