// Padding. Entry i of a padded axis stands for entry i - before of the input, and the mode says what lies outside.
#include <algorithm>
#include <array>
#include <functional>

#include "autodiff/graph.h"
#include "fusion/fusion.h"
#include "kiln/padding.h"
#include "ops/checks.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// A checked padding of all axes.
struct PadPlan {
  Shape input;
  Shape output;
  Indices before;
  PadMode mode;
};

/// The entries from `start` to `stop` of a padded axis, which come from the input's `source`, `source + step`, ...
struct PadRun {
  std::int64_t start;
  std::int64_t stop;
  std::int64_t source;
  std::int64_t step;
};

/// The input's own entries, then those before them, then those after. Any may be empty.
std::array<PadRun, 3> pad_runs(const PadPlan& plan, int axis) {
  const std::int64_t before = plan.before[axis];
  const std::int64_t last = plan.input[axis] - 1;
  const std::int64_t start = std::clamp<std::int64_t>(before, 0, plan.output[axis]);
  const std::int64_t stop = std::clamp<std::int64_t>(before + last + 1, 0, plan.output[axis]);
  const std::int64_t step = plan.mode == PadMode::reflect ? -1 : 0;
  return {{{start, stop, start - before, 1},
           {0, start, -step * before, step},
           {stop, plan.output[axis], last + step * (stop - before - last), step}}};
}

Layout along_run(Layout layout, int axis, std::int64_t first, std::int64_t length, std::int64_t step) {
  layout.offset += first * layout.strides[axis];
  layout.shape[axis] = length;
  layout.strides[axis] *= step;
  return layout;
}

/// Calls `visit(from, to)` for each box of the output, with the part of the input that fills it. For a box of the
/// constant, `from` is null. The input's own box comes first.
void for_each_pad_box(const PadPlan& plan, const Layout& from, const Layout& to,
                      FunctionRef<void(const Layout*, const Layout&)> visit, int axis = 0) {
  if (axis == to.rank()) return visit(&from, to);
  for (const PadRun& run : pad_runs(plan, axis)) {
    const std::int64_t length = run.stop - run.start;
    if (length == 0) continue;
    const Layout box = along_run(to, axis, run.start, length, 1);
    if (plan.mode == PadMode::constant && run.step != 1) {
      visit(nullptr, box);
    } else {
      for_each_pad_box(plan, along_run(from, axis, run.source, length, run.step), box, visit, axis + 1);
    }
  }
}

AnyTensor padded_by_plan(const AnyTensor& x, const PadPlan& plan, const Scalar& value);

/// The transpose of padding with zeros or by the plan's mode: adds each entry of `gradient` to the one it came from.
AnyTensor unpadded_by_plan(const AnyTensor& gradient, const PadPlan& plan) {
  PadPlan crop = {plan.output, plan.input, plan.before, PadMode::constant};
  for (std::int64_t& before : crop.before) before = -before;
  if (plan.mode == PadMode::constant || gradient.size() == 0) return padded_by_plan(gradient, crop, false);

  const AnyTensor values = widened(gradient.detach());
  AnyTensor result = padded_by_plan(values, crop, false);
  const Layout whole = view_of(result).layout;
  for_each_pad_box(plan, whole, view_of(values).layout, [&](const Layout* from, const Layout& to) {
    if (from == nullptr || from->strides == whole.strides) return;  // the crop has taken the input's own box
    Layout target = *from;
    Axes repeated;
    for (int axis = 0; axis < target.rank(); ++axis) {
      if (target.strides[axis] != 0) continue;
      repeated.push_back(axis);
      target.shape[axis] = 1;
    }
    const AnyTensor border = with_layout(values, to);
    const AnyTensor sums = with_layout(result, target);
    fusion::write(sums, sums + (repeated.empty() ? border : reduce_keeping(ReduceOp::sum, border, repeated)));
  });
  if (!is_tracked(gradient)) return result;
  return record(std::move(result), {&gradient}, Keeps::captures,
                [plan](const Backward& step) { return padded_by_plan(step.gradient, plan, false); });
}

AnyTensor padded_by_plan(const AnyTensor& x, const PadPlan& plan, const Scalar& value) {
  if (plan.input == plan.output && std::all_of(plan.before.begin(), plan.before.end(), std::logical_not())) {
    return x.clone();
  }
  AnyTensor result = fusion::allocated(plan.output, x.dtype(), x.device());
  if (result.size() > 0) {
    const AnyTensor constant = fusion::converted(value, {}, x.dtype(), x.device());
    const Array out = fusion::array_of(result);
    for_each_pad_box(plan, view_of(x).layout, out.layout, [&](const Layout* from, const Layout& to) {
      fusion::store(from != nullptr ? with_layout(x, *from) : constant, {out.memory, to, out.dtype});
    });
  }
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::captures,
                [plan](const Backward& step) { return unpadded_by_plan(step.gradient, plan); });
}

std::int64_t checked_padded_size(const Shape& shape, int axis, const AxisPadding& amount, PadMode mode) {
  const std::int64_t before = amount.before;
  const std::int64_t after = amount.after;
  const auto refuse = [&](const char* reason) {
    fail<ShapeError>("pad: {} before and {} after axis {} of {}: {}", before, after, std::int64_t{amount.axis}, shape,
                     reason);
  };
  std::int64_t size = shape[axis];
  if (std::min(before, after) < -size) refuse("that removes more entries than there are");
  if (__builtin_add_overflow(size, before, &size) || __builtin_add_overflow(size, after, &size)) {
    refuse("the size overflows 64 bits");
  }
  if (size < 0) refuse("that removes more entries than there are");
  const std::int64_t added = std::max(before, after);
  if (mode == PadMode::reflect && added > 0 && added >= shape[axis])
    refuse("a reflection must be shorter than the axis");
  if (mode == PadMode::edge && added > 0 && shape[axis] == 0) refuse("an empty axis has no edge");
  return size;
}

}  // namespace

AnyTensor pad(const AnyTensor& x, const PoolVector<AxisPadding>& amounts, const PadOptions& options) {
  if (options.mode > PadMode::edge) fail<ValueError>("pad: {} is not a PadMode", static_cast<int>(options.mode));
  const bool is_zero = options.value.as<std::complex<double>>() == 0.0;
  if (options.mode != PadMode::constant && !is_zero) {
    fail<ValueError>("pad: the value {} goes only with PadMode::constant", options.value);
  }
  // Zero, however it is written, goes with every dtype.
  const Scalar value = is_zero && options.value.kind() > x.kind() ? Scalar(false) : options.value;
  check_holds("pad", plain_dtype(x.dtype()), value);
  if (amounts.size() > x.shape().size()) {
    fail<ShapeError>("pad: amounts for {} axes, but {} has {}", amounts.size(), x.shape(), x.rank());
  }
  Axes axes;
  for (const AxisPadding& amount : amounts) axes.push_back(amount.axis);
  axes = checked_axes("pad", axes, x.shape());

  PadPlan plan = {x.shape(), x.shape(), {}, options.mode};
  while (plan.before.rank() < x.rank()) plan.before.push_back(0);
  for (std::size_t i = 0; i < amounts.size(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    plan.output[axis] = checked_padded_size(x.shape(), axis, amounts[i], options.mode);
    plan.before[axis] = amounts[i].before;
  }
  checked_count("pad", plan.output);
  return padded_by_plan(plain(x), plan, value);
}

}  // namespace kiln::detail
