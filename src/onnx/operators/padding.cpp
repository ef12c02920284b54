// Operators that add entries to the ends of axes, or remove them.
#include "kiln/padding.h"

#include <algorithm>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/indexing.h"
#include "kiln/joining.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

enum class PadFilling : std::uint8_t { constant, reflect, edge, wrap };

PadFilling pad_filling(const Attributes& attributes) {
  using enum PadFilling;
  return attributes.choice<PadFilling>("mode", "constant",
                                       {{"constant", constant}, {"reflect", reflect}, {"edge", edge}, {"wrap", wrap}});
}

/// The axes that are listed, or else all.
Axes padded_axes(const std::optional<Axes>& listed, int rank) {
  Axes axes;
  for (int i = 0; i < (listed ? listed->rank() : rank); ++i) {
    const std::int64_t axis = listed ? checked_axis((*listed)[i], rank) : i;
    if (std::ranges::count(axes, axis) > 0) fail<ValueError>("axis {} is named twice", axis);
    axes.push_back(axis);
  }
  return axes;
}

/// Removes from `x` what negative amounts ask for, and gives the amounts that remain to be added. Only the entries that
/// are left are then reflected or wrapped.
std::vector<AxisPadding> crop_for_padding(AnyTensor& x, const Axes& axes, std::span<const std::int64_t> pads) {
  if (pads.size() != 2 * axes.size()) fail<ShapeError>("{} pads for {} axes: each needs two", pads.size(), axes.size());
  std::vector<AxisPadding> amounts;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t size = x.dim(axes[i]);
    const std::int64_t before = pads[i];
    const std::int64_t after = pads[axes.size() + i];
    std::int64_t padded = 0;
    if (__builtin_add_overflow(size, before, &padded) || __builtin_add_overflow(padded, after, &padded) || padded < 0)
      fail<ShapeError>("axis {} of {} cannot have pads of {} and {}", axes[i], x.shape(), before, after);
    const std::int64_t first = -std::clamp<std::int64_t>(before, -size, 0);
    const std::int64_t kept = size - first + std::clamp<std::int64_t>(after, first - size, 0);
    if (kept < size) x = x.narrow(axes[i], first, kept);
    const std::int64_t added_before = std::clamp<std::int64_t>(before, 0, padded - kept);
    if (padded > kept) amounts.push_back({axes[i], added_before, padded - kept - added_before});
  }
  return amounts;
}

/// One axis, reflected or wrapped as often as it takes.
AnyTensor padded_periodically(const AnyTensor& x, const AxisPadding& amount, PadFilling filling) {
  const auto [axis, before, after] = amount;
  const std::int64_t size = x.dim(axis);
  if (size == 0) fail<ShapeError>("axis {} of {} has no entries to pad with", std::int64_t{axis}, x.shape());
  if (filling == PadFilling::wrap && before <= size && after <= size)
    return cat({x.narrow(axis, size - before, before), x, x.narrow(axis, 0, after)}, axis);
  const AnyTensor places = arange(-before, size + after, {.dtype = DType::i64, .device = x.device()});
  if (filling == PadFilling::wrap || size == 1) return take(x, axis, places % size);
  return take(x, axis, abs((places + (size - 1)) % (size - 1 + size - 1) - (size - 1)));
}

AnyTensor padded_with_input(const AnyTensor& x, const std::vector<AxisPadding>& amounts, const AnyTensor& value) {
  if (!value.requires_grad()) return pad(x, amounts, {.value = host_scalar(value)});
  const AnyTensor is_inside = pad(ones<Bool>(x.shape(), {.device = x.device()}), amounts);
  return where(is_inside, pad(x, amounts), value.reshape({}).to(x.device()));
}

Outputs run_pad(const Call& c) {
  AnyTensor x = c.tensor(0);
  const Axes axes = padded_axes(c.has(3) ? std::optional<Axes>(c.integers(3)) : std::nullopt, x.rank());
  const std::vector<AxisPadding> amounts = c.opset() < 11 ? crop_for_padding(x, axes, c.attributes.integers("pads"))
                                                          : crop_for_padding(x, axes, c.integers(1));
  if (amounts.empty()) return x;

  const PadFilling filling = pad_filling(c.attributes);
  if (filling == PadFilling::constant) {
    // An empty tensor counts as a value that is left out.
    if (c.has(2) && c.tensor(2).size() > 0) return padded_with_input(x, amounts, c.tensor(2));
    return pad(x, amounts, {.value = c.attributes.number("value", 0)});
  }
  if (filling == PadFilling::edge) return pad(x, amounts, {.mode = PadMode::edge});
  const auto is_short = [&](const AxisPadding& by) {
    return std::max<std::int64_t>(by.before, by.after) < x.dim(by.axis);
  };
  if (filling == PadFilling::reflect && std::ranges::all_of(amounts, is_short))
    return pad(x, amounts, {.mode = PadMode::reflect});
  for (const AxisPadding& amount : amounts) x = padded_periodically(x, amount, filling);
  return x;
}

Outputs run_center_crop_pad(const Call& c) {
  const AnyTensor& x = c.tensor(0);
  const bool has_axes = c.attributes.has("axes");
  const Axes axes = padded_axes(has_axes ? std::optional<Axes>(c.attributes.integers("axes")) : std::nullopt, x.rank());
  const Shape sizes = c.integers(1);
  if (sizes.size() != axes.size() || std::ranges::any_of(sizes, [](std::int64_t size) { return size < 0; }))
    fail<ShapeError>("{} is no shape for {} axes", sizes, axes.size());
  std::vector<AxisPadding> amounts;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t added = sizes[i] - x.dim(axes[i]);
    amounts.push_back({axes[i], added / 2, added - added / 2});
  }
  return pad(x, amounts);
}

}  // namespace

Family padding_operators() {
  static constexpr Operator rows[] = {
      {.type = "Pad", .since = 2, .run = run_pad, .attributes = "mode pads value", .refusal = refusal_by<pad_filling>},
      {.type = "Pad",
       .since = 11,
       .run = run_pad,
       .attributes = "mode",
       .settings = {1, 2, 3},
       .refusal = refusal_by<pad_filling>},
      {"CenterCropPad", 18, run_center_crop_pad, "axes", {1}},
  };
  return rows;
}

}  // namespace kiln::onnx
