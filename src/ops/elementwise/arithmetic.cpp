// The arithmetic that is composed of other element-wise operations.
#include "kiln/arithmetic.h"

#include <cmath>

#include "fusion/fusion.h"
#include "ops/checks.h"
#include "ops/elementwise/elementwise.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

/// An integer bound beyond the range of `dtype` is harmless on its own `side`, and on the other has no result.
void check_clamp_bound(DType dtype, const Operand& bound, int side) {
  if (bound.tensor != nullptr) return;
  check_kind_holds("clamp", dtype, bound.scalar);
  if (kind_of(dtype) == Int && compare_to_range(bound.scalar, dtype) * side < 0)
    check_holds("clamp", dtype, bound.scalar);
}

/// `maximum` or `minimum`, but a tie with a number has no gradient.
AnyTensor clamped_on_one_side(Op op, const AnyTensor& x, const Operand& bound) {
  if (bound.tensor != nullptr || !is_tracked(x)) return binary(op, x, bound);
  auto rule = [op, input = saved(x), number = bound.scalar](const Backward& step) {
    return where(op == Op::maximum ? input > number : input < number, step.gradient, 0);
  };
  return record(unrecorded([&] { return binary(op, x, bound); }), {&x}, Keeps::captures, std::move(rule),
                Takes::unrounded);
}

/// `lerp`, computed from the nearer end so that both ends are exact. It uses half of the span, which cannot overflow.
AnyTensor interpolated_linearly(const AnyTensor& start, const AnyTensor& end, const Operand& weight) {
  const AnyTensor half = end * 0.5 - start * 0.5;
  if (weight.tensor == nullptr) {
    const auto share = weight.scalar.as<double>();
    return std::abs(share) < 0.5 ? start + half * (2 * share) : end - half * (2 * (1 - share));
  }
  const AnyTensor share = in_dtype(*weight.tensor, half.dtype());
  return where(abs(share) < 0.5, start + half * (2 * share), end - half * (2 * (1 - share)));
}

}  // namespace

AnyTensor rsqrt(const AnyTensor& x) { return in_dtype(1 / sqrt(widened(x)), plain_dtype(x.dtype())); }

AnyTensor clamp(const AnyTensor& x, const std::optional<Operand>& low, const std::optional<Operand>& high) {
  const DType dtype = checked_real("clamp", checked_operands("clamp", {x, low.value_or(x), high.value_or(x)}));
  if (low) check_clamp_bound(dtype, *low, -1);
  if (high) check_clamp_bound(dtype, *high, 1);
  const AnyTensor raised = low ? clamped_on_one_side(Op::maximum, in_dtype(x, dtype), *low) : in_dtype(x, dtype);
  return high ? clamped_on_one_side(Op::minimum, raised, *high) : raised;
}

AnyTensor lerp(const AnyTensor& start, const AnyTensor& end, const Operand& weight) {
  const DefaultFloatingPointMode mode;
  const DType dtype = checked_operands("lerp", {start, end, weight});
  const DType wide = arithmetic_dtype(dtype);
  if (is_complex(dtype)) {
    const AnyTensor share =
        weight.tensor != nullptr ? *weight.tensor : fusion::converted(weight, {}, dtype, start.device());
    return interpolated_linearly(in_dtype(start, dtype), in_dtype(end, dtype), share);
  }
  AnyTensor result = unrecorded(
      [&] { return in_dtype(interpolated_linearly(in_dtype(start, wide), in_dtype(end, wide), weight), dtype); });
  if (!is_tracked(start) && !is_tracked(end) && !is_tracked(weight.tensor)) return result;

  auto rule = [share = weight.tensor != nullptr ? saved(*weight.tensor) : AnyTensor(),
               number = weight.scalar.as<double>(),
               span = is_tracked(weight.tensor) ? in_dtype(end, wide) - in_dtype(start, wide) : AnyTensor(),
               wide](const Backward& step) {
    if (step.input == 2) return step.gradient * span;
    if (!share.has_value()) return widened(step.gradient) * (step.input == 0 ? 1 - number : number);
    return step.gradient * (step.input == 0 ? 1 - in_dtype(share, wide) : in_dtype(share, wide));
  };
  return record(std::move(result), {&start, &end, weight.tensor}, Keeps::captures, std::move(rule), Takes::unrounded);
}

}  // namespace kiln::detail
