// Reductions over axes, and the positions of extremes.
#include <algorithm>
#include <limits>

#include "kiln/arithmetic.h"
#include "kiln/creation.h"
#include "kiln/dtype_info.h"
#include "kiln/reduction.h"
#include "kiln/statistics.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

/// Reduces `axes` to size 1. The result may have any dtype.
using Reducer = AnyTensor (*)(const AnyTensor& x, const Axes& axes);

/// The axes in ascending order, each once.
Axes axes_to_reduce(const Call& c, int rank) {
  const std::span<const std::int64_t> attribute = c.attributes.integers("axes");
  Integers listed = c.has(1) ? c.integers(1) : Integers(attribute.begin(), attribute.end());
  for (std::int64_t& axis : listed) axis = checked_axis(axis, rank);
  const bool takes_all = listed.empty() && !c.attributes.flag("noop_with_empty_axes");
  Axes axes;
  for (int axis = 0; axis < rank; ++axis) {
    if (takes_all || std::ranges::find(listed, axis) != listed.end()) axes.push_back(axis);
  }
  return axes;
}

template <Reducer Reduce>
Outputs run_reduce(const Call& c) {
  const AnyTensor x = c[0];
  const Axes axes = axes_to_reduce(c, x.rank());
  const AnyTensor y = with_dtype(Reduce(x, axes), result_dtype_for(x));
  if (c.attributes.flag("keepdims", true)) return y;
  Shape kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) kept.push_back(x.dim(axis));
  }
  return y.reshape(kept);
}

AnyTensor integers_as_f64(const AnyTensor& x) { return x.kind() == Int ? x.to(DType::f64) : x; }

AnyTensor reduce_sum(const AnyTensor& x, const Axes& axes) { return sum(x, axes, keepdim); }

AnyTensor reduce_prod(const AnyTensor& x, const Axes& axes) { return prod(x, axes, keepdim); }

AnyTensor reduce_mean(const AnyTensor& x, const Axes& axes) {
  if (x.kind() != Int) return mean(x, axes, keepdim);
  AnyTensor total = sum(x, axes, keepdim);
  if (x.size() == 0) return total;
  const std::int64_t count = x.size() / total.size();
  return (total - fmod(total, count)) / count;
}

AnyTensor reduce_l1(const AnyTensor& x, const Axes& axes) { return sum(abs(x), axes, keepdim); }

AnyTensor reduce_l2(const AnyTensor& x, const Axes& axes) {
  return x.kind() == Int ? sqrt(sum(square(x.to(DType::f64)), axes, keepdim)) : norm(x, axes, keepdim);
}

AnyTensor reduce_sum_square(const AnyTensor& x, const Axes& axes) {
  return sum(square(widened_half(x)), axes, keepdim);
}

AnyTensor reduce_log_sum(const AnyTensor& x, const Axes& axes) {
  return log(sum(widened_half(integers_as_f64(x)), axes, keepdim));
}

AnyTensor reduce_log_sum_exp(const AnyTensor& x, const Axes& axes) {
  return logsumexp(integers_as_f64(x), axes, keepdim);
}

// Kiln has no extreme of no elements. For ONNX it is the opposite end of the range.
template <bool IsMax>
AnyTensor reduce_extreme(const AnyTensor& x, const Axes& axes) {
  if (x.kind() == Bool) return IsMax ? kiln::any(x, axes, keepdim) : all(x, axes, keepdim);
  if (x.size() > 0) return IsMax ? max(x, axes, keepdim) : min(x, axes, keepdim);
  const AnyTensor zero = with_dtype(sum(x, axes, keepdim), result_dtype_for(x));
  if (x.kind() == Int) return IsMax ? zero + iinfo(x.dtype()).min : zero + iinfo(x.dtype()).max;
  return zero + (IsMax ? -1 : 1) * std::numeric_limits<double>::infinity();
}

template <bool IsMax>
Outputs run_arg_extreme(const Call& c) {
  const AnyTensor x = c[0];
  const std::int64_t axis = checked_axis(c.attributes.integer("axis", 0), x.rank());
  const auto first_in = [&](const AnyTensor& v) { return IsMax ? argmax(v, axis, keepdim) : argmin(v, axis, keepdim); };
  const AnyTensor index =
      c.attributes.flag("select_last_index") ? x.dim(axis) - 1 - first_in(x.flip(axis)) : first_in(x);
  return c.attributes.flag("keepdims", true) ? index : index.squeeze(axis);
}

/// The axes are an attribute in the earlier opsets, and an input in the later ones.
template <Reducer Reduce>
constexpr Operator reduction_row(std::string_view type) {
  return {.type = type,
          .since = 1,
          .run = run_reduce<Reduce>,
          .attributes = "axes keepdims noop_with_empty_axes",
          .settings = {1},
          .folding = Folding::always};
}

}  // namespace

Family reduction_operators() {
  static constexpr Operator rows[] = {
      reduction_row<reduce_sum>("ReduceSum"),
      reduction_row<reduce_mean>("ReduceMean"),
      reduction_row<reduce_prod>("ReduceProd"),
      reduction_row<reduce_extreme<true>>("ReduceMax"),
      reduction_row<reduce_extreme<false>>("ReduceMin"),
      reduction_row<reduce_l1>("ReduceL1"),
      reduction_row<reduce_l2>("ReduceL2"),
      reduction_row<reduce_sum_square>("ReduceSumSquare"),
      reduction_row<reduce_log_sum>("ReduceLogSum"),
      reduction_row<reduce_log_sum_exp>("ReduceLogSumExp"),
      elementwise_row("ArgMax", 1, run_arg_extreme<true>, "axis keepdims select_last_index"),
      elementwise_row("ArgMin", 1, run_arg_extreme<false>, "axis keepdims select_last_index"),
  };
  return rows;
}

}  // namespace kiln::onnx
