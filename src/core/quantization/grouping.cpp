#include "core/quantization/grouping.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/shape/axes.h"

namespace kiln::detail {
namespace {

std::optional<Alignment> alignment_of_blocks(const Scheme& scheme, const Layout& view) {
  const std::int64_t size = *scheme.block_size();
  if (view.rank() == 0 || view.shape.back() % size != 0 || view.offset % size != 0) return std::nullopt;
  Layout groups = {view.shape, view.strides, view.offset / size};
  groups.shape.back() /= size;
  if (view.count() == 0) return Alignment{scheme, row_major(groups.shape)};
  if (size > 1 && view.strides.back() != 1) return std::nullopt;
  for (int axis = 0; axis < view.rank() - 1; ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] % size != 0) return std::nullopt;
    groups.strides[axis] /= size;
  }
  return Alignment{scheme, groups};
}

std::optional<Alignment> alignment_of_channels(const QuantizationParameters& parameters, const Layout& view) {
  const std::optional<Layout> each = view.count() > 0 ? group_of_each(parameters, view) : std::nullopt;
  if (!each) return std::nullopt;
  Axes varying;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && each->strides[axis] != 0) varying.push_back(axis);
  }
  if (varying.size() > 1) return std::nullopt;

  // The scheme keeps its spelling while that still names the right axis.
  const std::int64_t given = *parameters.scheme.channel_axis();
  const std::int64_t own = given < 0 ? given + view.rank() : given;
  if (own >= 0 && own < view.rank() && (varying.empty() ? view.shape[own] == 1 : varying[0] == own)) {
    return Alignment{parameters.scheme, permuted(*each, {own})};
  }
  const Scheme ungrouped = parameters.format.scheme();
  return Alignment{varying.empty() ? ungrouped : ungrouped.per_channel(varying[0]), permuted(*each, varying)};
}

}  // namespace

Shape shape_of_groups(const char* operation, const Scheme& scheme, const Shape& shape) {
  if (const auto axis = scheme.channel_axis()) return {shape[checked_axis(operation, *axis, shape)]};
  const auto size = scheme.block_size();
  if (!size) return {};
  if (shape.empty() || shape.back() % *size != 0) {
    fail<ShapeError>("{}: {} as {}: the last axis must be a multiple of {}, the size of a block", operation, shape,
                     scheme, *size);
  }
  Shape blocks = shape;
  blocks.back() /= *size;
  return blocks;
}

Ref<QuantizationParameters> parameters_for(const Scheme& scheme, const Shape& shape) {
  auto parameters = make_ref<QuantizationParameters>(scheme, shape);
  parameters->count = count_of(shape_of_groups("quantize", scheme, shape));
  const auto axis = scheme.channel_axis();
  parameters->run = axis ? row_major(shape).strides[checked_axis("quantize", *axis, shape)]
                         : scheme.block_size().value_or(std::max<std::int64_t>(count_of(shape), 1));
  return parameters;
}

std::optional<Layout> group_of_each(const QuantizationParameters& parameters, const Layout& view) {
  const std::int64_t rounds = count_of(parameters.shape) / (parameters.count * parameters.run);
  return composed(view, {{rounds, parameters.count, parameters.run}, {0, 1, 0}});
}

std::optional<Alignment> alignment_of(const QuantizationParameters& parameters, const Layout& view) {
  const Scheme& scheme = parameters.scheme;
  if (scheme.block_size()) return alignment_of_blocks(scheme, view);
  if (!scheme.channel_axis()) return Alignment{scheme, {}};
  if (view.shape == parameters.shape && view.is_contiguous()) return Alignment{scheme, row_major({parameters.count})};
  return alignment_of_channels(parameters, view);
}

std::int64_t quantized_bytes(const QuantizationParameters& parameters, const Layout& view) {
  const SchemeFormat& format = parameters.format;
  const std::int64_t for_group = format.has_blocks() ? 0 : std::int64_t{sizeof(float)} + (format.symmetric ? 0 : 1);
  // A broadcast view can have any number of elements, and each takes less than six bytes.
  if (view.count() > std::int64_t{1} << 60) fail<MemoryError>("byte_size: {} has too many bytes to count", view.shape);
  if (const auto alignment = alignment_of(parameters, view)) {
    return format.bytes_for(view.count()) + for_group * alignment->groups.count();
  }
  if (view.count() == 0) return 0;
  const std::int64_t all = count_of(parameters.shape);
  const double share = static_cast<double>(view.count()) / static_cast<double>(all);
  return std::llround(std::ceil(share * static_cast<double>(format.bytes_for(all) + for_group * parameters.count)));
}

}  // namespace kiln::detail
