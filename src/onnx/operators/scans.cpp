// Running sums and products along an axis.
#include <limits>

#include "kiln/creation.h"
#include "kiln/floating_point.h"
#include "kiln/joining.h"
#include "kiln/scan.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

/// `x` one place later along `axis`, which is not empty, with `first` in the place that this frees.
AnyTensor delayed_by_one(const AnyTensor& x, std::int64_t axis, auto first) {
  return cat({full_like(x.narrow(axis, 0, 1), first), x.narrow(axis, 0, x.dim(axis) - 1)}, axis);
}

template <bool IsProduct>
Outputs run_cumulative(const Call& c) {
  const AnyTensor input = c[0];
  const std::int64_t axis = checked_axis(c.integer(1), input.rank());
  const bool reverse = c.attributes.flag("reverse");
  AnyTensor x = reverse ? input.flip(axis) : input;
  if (c.attributes.flag("exclusive") && x.size() > 0) x = delayed_by_one(x, axis, IsProduct ? 1 : 0);
  const AnyTensor y = with_dtype(IsProduct ? cumprod(x, axis) : cumsum(x, axis), result_dtype_for(input));
  return reverse ? y.flip(axis) : y;
}

// Scans axis 1 of three, by scanning the sums of its pairs, so the work is linear. Subtracting one maximum before a
// cumulative sum would lose the prefixes that are far below it.
AnyTensor log_cumsum_exp(const AnyTensor& x) {
  constexpr double nothing = -std::numeric_limits<double>::infinity();
  const std::int64_t length = x.dim(1);
  if (length == 1) return x;
  const AnyTensor paired = length % 2 == 0 ? x : cat({x, full_like(x.narrow(1, 0, 1), nothing)}, 1);
  const AnyTensor firsts = paired.slice(Range{}, Range{.start = 0, .step = 2});
  const AnyTensor seconds = paired.slice(Range{}, Range{.start = 1, .step = 2});
  const AnyTensor to_seconds = log_cumsum_exp(logaddexp(firsts, seconds));
  const AnyTensor to_firsts = logaddexp(delayed_by_one(to_seconds, 1, nothing), firsts);
  return stack({to_firsts, to_seconds}, 2).reshape(paired.shape()).narrow(1, 0, length);
}

Outputs run_log_cumsum_exp(const Call& c) {
  const AnyTensor x = c[0];
  const std::int64_t axis = checked_axis(c.attributes.integer("axis", 0), x.rank());
  if (x.size() == 0) return x;
  std::int64_t outer = 1;
  for (std::int64_t i = 0; i < axis; ++i) outer *= x.dim(i);
  const AnyTensor y = log_cumsum_exp(widened_half(x).reshape({outer, x.dim(axis), -1}));
  return with_dtype(y.reshape(x.shape()), result_dtype_for(x));
}

template <bool IsProduct>
constexpr Operator cumulative_row(std::string_view type, std::int64_t since) {
  Operator row = elementwise_row(type, since, run_cumulative<IsProduct>, "exclusive reverse");
  row.settings = {1};
  return row;
}

}  // namespace

Family scan_operators() {
  static constexpr Operator rows[] = {
      cumulative_row<false>("CumSum", 11),
      cumulative_row<true>("CumProd", 26),
      elementwise_row("LogCumSumExp", 29, run_log_cumsum_exp, "axis"),
  };
  return rows;
}

}  // namespace kiln::onnx
