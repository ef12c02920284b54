// The arithmetic that is composed of other element-wise operations.
#include "kiln/arithmetic.h"

#include <cmath>

#include "fusion/fusion.h"
#include "ops/checks.h"
#include "ops/elementwise.h"

namespace kiln::detail {
namespace {

/// A tensor or a number, for a rule to capture. A number becomes a tensor like `model`, of rank 0.
AnyTensor saved_operand(const Operand& operand, const AnyTensor& model) {
  return operand.tensor != nullptr ? saved(*operand.tensor)
                                   : fusion::converted(operand, {}, arithmetic_dtype(model.dtype()), model.device());
}

/// An integer bound beyond the range of `dtype` is harmless on its own `side`, and on the other has no result.
void check_clamp_bound(DType dtype, const Operand& bound, int side) {
  if (bound.tensor != nullptr) return;
  check_kind_holds("clamp", dtype, bound.scalar);
  if (kind_of(dtype) == Int && compare_to_range(bound.scalar, dtype) * side < 0)
    check_holds("clamp", dtype, bound.scalar);
}

/// Where `input` (0 for `x`, 1 for `low`, 2 for `high`) is what `clamp` chose. An absent bound has no value.
AnyTensor chosen_by_clamp(int input, const AnyTensor& x, const AnyTensor& low, const AnyTensor& high) {
  if (!high.has_value()) return input == 0 ? x >= low : x < low;
  if (!low.has_value()) return input == 0 ? x <= high : x > high;
  if (input == 0) return (x >= low) & (x <= high);
  return input == 1 ? (x < low) & (low <= high) : (x > high) | (high < low);
}

/// It starts from the nearer end, so that both ends are exact.
AnyTensor interpolated_linearly(const AnyTensor& start, const AnyTensor& end, const Operand& weight) {
  const AnyTensor span = end - start;
  if (weight.tensor == nullptr) {
    const auto share = weight.scalar.as<double>();
    return std::abs(share) < 0.5 ? start + span * share : end - span * (1 - share);
  }
  const AnyTensor share = in_dtype(*weight.tensor, span.dtype());
  return where(abs(share) < 0.5, start + span * share, end - span * (1 - share));
}

}  // namespace

AnyTensor rsqrt(const AnyTensor& x) { return in_dtype(1 / sqrt(widened(x)), plain_dtype(x.dtype())); }

AnyTensor clamp(const AnyTensor& x, const std::optional<Operand>& low, const std::optional<Operand>& high) {
  const DType dtype = checked_operands("clamp", {x, low.value_or(x), high.value_or(x)});
  if (low) check_clamp_bound(dtype, *low, -1);
  if (high) check_clamp_bound(dtype, *high, 1);
  AnyTensor result = unrecorded([&] {
    const AnyTensor raised = low ? maximum(in_dtype(x, dtype), *low) : in_dtype(x, dtype);
    return high ? minimum(raised, *high) : raised;
  });
  const AnyTensor* lower = low ? low->tensor : nullptr;
  const AnyTensor* upper = high ? high->tensor : nullptr;
  if (!is_tracked(x) && !is_tracked(lower) && !is_tracked(upper)) return result;

  // A number is compared as the result holds it.
  const auto keep = [&](const std::optional<Operand>& bound) {
    if (!bound) return AnyTensor();
    return bound->tensor != nullptr ? saved(*bound->tensor) : fusion::converted(*bound, {}, dtype, x.device());
  };
  return record(std::move(result), {&x, lower, upper}, Keeps::captures,
                [input = saved(x), least = keep(low), most = keep(high)](const Backward& step) {
                  return where(chosen_by_clamp(step.input, input, least, most), step.gradient, 0);
                });
}

AnyTensor lerp(const AnyTensor& start, const AnyTensor& end, const Operand& weight) {
  const DType dtype = checked_operands("lerp", {start, end, weight});
  const DType wide = arithmetic_dtype(dtype);
  AnyTensor result = unrecorded(
      [&] { return in_dtype(interpolated_linearly(in_dtype(start, wide), in_dtype(end, wide), weight), dtype); });
  if (!is_tracked(start) && !is_tracked(end) && !is_tracked(weight.tensor)) return result;

  auto rule = [share = saved_operand(weight, result),
               span = is_tracked(weight.tensor) ? in_dtype(end, wide) - in_dtype(start, wide) : AnyTensor(),
               wide](const Backward& step) {
    if (step.input == 2) return step.gradient * span;
    return step.gradient * (step.input == 0 ? 1 - in_dtype(share, wide) : in_dtype(share, wide));
  };
  return record(std::move(result), {&start, &end, weight.tensor}, Keeps::captures, std::move(rule));
}

}  // namespace kiln::detail
