// Operators that join tensors, or give parts of one as views.
#include <algorithm>
#include <array>
#include <limits>

#include "kiln/joining.h"
#include "onnx/operators/families.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

/// Exported models build each shape from single sizes, for which this is several times as fast as `cat`. It gives no
/// value for any other inputs.
AnyTensor joined_sizes(const Call& c) {
  std::array<std::int64_t, max_rank> sizes = {};
  if (c.input_count() == 0 || c.input_count() > sizes.size()) return {};
  for (std::size_t i = 0; i < c.input_count(); ++i) {
    const AnyTensor& x = c.tensor(i);
    if (x.dtype() != DType::i64 || x.rank() != 1 || x.size() != 1 || x.device() != Device::cpu()) return {};
    sizes[i] = x.item<std::int64_t>();
  }
  return host_vector({sizes.data(), c.input_count()});
}

Outputs run_concat(const Call& c) {
  const std::int64_t axis = checked_axis(c.attributes.integer("axis"), c.tensor(0).rank());
  if (AnyTensor sizes = joined_sizes(c); sizes.has_value()) return sizes;
  return cat(c.tensors(), axis);
}

Integers even_sizes(const Call& c, std::int64_t length) {
  const auto count = static_cast<std::int64_t>(c.output_count());
  if (count == 0 || c.attributes.integer("num_outputs", count) != count)
    fail<ValueError>("it has {} outputs, and num_outputs is {}", count, c.attributes.integer("num_outputs", 0));
  if (length % count != 0 && !c.attributes.has("num_outputs"))
    fail<ShapeError>("{} entries do not make {} equal parts", length, count);
  const std::int64_t size = length / count + (length % count != 0 ? 1 : 0);
  Integers sizes;
  for (std::int64_t rest = length; std::ssize(sizes) < count; rest -= sizes.back())
    sizes.push_back(std::min(size, rest));
  return sizes;
}

Outputs run_split(const Call& c) {
  const AnyTensor& x = c.tensor(0);
  const std::int64_t axis = checked_axis(c.attributes.integer("axis", 0), x.rank());
  const auto listed = c.attributes.integers("split");
  Integers sizes = c.has(1) ? c.integers(1) : Integers(listed.begin(), listed.end());
  if (sizes.empty()) sizes = even_sizes(c, x.dim(axis));
  if (sizes.size() != c.output_count()) fail<ValueError>("{} sizes for {} outputs", sizes.size(), c.output_count());
  const std::vector<AnyTensor> parts = split(x, sizes, axis);
  return Outputs(std::vector<Value>(parts.begin(), parts.end()));
}

AnyTensor sliced_along(const AnyTensor& x, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step) {
  const std::int64_t size = x.dim(axis);
  if (step == 1) {
    const auto clamped = [&](std::int64_t bound) { return std::clamp(bound, -size, size) + (bound < 0 ? size : 0); };
    return x.narrow(axis, clamped(start), std::max<std::int64_t>(clamped(end) - clamped(start), 0));
  }
  // Exporters write the largest integer for "to the end" in either direction, and ONNX Runtime reads it so.
  if (step < 0 && (end == std::numeric_limits<std::int32_t>::max() || end == std::numeric_limits<std::int64_t>::max()))
    end = -size - 1;
  // Unlike Python's, a backward slice that starts before the axis begins with its first entry.
  return x.swap_dims(0, axis).slice(Range{std::max(start, -size), end, step}).swap_dims(0, axis);
}

AnyTensor sliced(AnyTensor x, std::span<const std::int64_t> starts, std::span<const std::int64_t> ends,
                 std::span<const std::int64_t> axes, std::span<const std::int64_t> steps) {
  const auto fits = [&](std::span<const std::int64_t> list) { return list.empty() || list.size() == starts.size(); };
  if (ends.size() != starts.size() || !fits(axes) || !fits(steps)) {
    fail<ShapeError>("{} starts, {} ends, {} axes and {} steps: their numbers must agree", starts.size(), ends.size(),
                     axes.size(), steps.size());
  }
  std::array<bool, max_rank> is_sliced = {};
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const std::int64_t axis = checked_axis(axes.empty() ? static_cast<std::int64_t>(i) : axes[i], x.rank());
    if (std::exchange(is_sliced[static_cast<std::size_t>(axis)], true))
      fail<ValueError>("axis {} is named twice", axis);
    x = sliced_along(x, axis, starts[i], ends[i], steps.empty() ? 1 : steps[i]);
  }
  return x;
}

Outputs run_slice(const Call& c) {
  return sliced(c.tensor(0), c.integers(1), c.integers(2), c.has(3) ? c.integers(3) : Integers(),
                c.has(4) ? c.integers(4) : Integers());
}

Outputs run_slice_by_attributes(const Call& c) {
  const Attributes& given = c.attributes;
  return sliced(c.tensor(0), given.integers("starts"), given.integers("ends"), given.integers("axes"), {});
}

}  // namespace

Family slicing_operators() {
  static constexpr Operator rows[] = {
      {"Concat", 4, run_concat, "axis", {}, {}, Folding::always},
      {"Split", 2, run_split, "axis split", {}, {}, Folding::always},
      {"Split", 13, run_split, "axis num_outputs", {1}, {}, Folding::always},
      {"Slice", 1, run_slice_by_attributes, "starts ends axes", {}, {}, Folding::always},
      {"Slice", 10, run_slice, "", {1, 2, 3, 4}, {}, Folding::always},
  };
  return rows;
}

}  // namespace kiln::onnx
