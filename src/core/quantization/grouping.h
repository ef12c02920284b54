// Which values of a quantized tensor share their parameters, and how a view of it lines up with those groups.
#pragma once

#include <cstdint>
#include <optional>

#include "core/quantization/scheme.h"
#include "core/shape/layout.h"

namespace kiln::detail {

/// The shape with one entry for each group of a tensor of `shape`: [], [channels] or [..., blocks]. Throws `ShapeError`
/// if the blocks do not divide the last axis, and `IndexError` if the axis of the channels is missing.
Shape shape_of_groups(const char* operation, const Scheme& scheme, const Shape& shape);

/// Parameters for a shape that the scheme divides, as yet without scales and zero points.
Ref<QuantizationParameters> parameters_for(const Scheme& scheme, const Shape& shape);

/// For each element of `view`, which is not empty, the number of its group, if strides can give that.
std::optional<Layout> group_of_each(const QuantizationParameters& parameters, const Layout& view);

/// A view as a quantized tensor in its own right.
struct Alignment {
  Scheme scheme;
  /// The numbers of its groups, in the shape that `shape_of_groups` gives.
  Layout groups;
};

/// There is none if the view cuts through blocks, or has no one axis along which the channels run.
std::optional<Alignment> alignment_of(const QuantizationParameters& parameters, const Layout& view);

/// The bytes of the codes and parameters of an aligned view. Any other counts as its share of the whole.
std::int64_t quantized_bytes(const QuantizationParameters& parameters, const Layout& view);

}  // namespace kiln::detail
