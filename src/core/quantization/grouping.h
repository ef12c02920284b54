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

/// Makes the parameters for a shape that the scheme divides into groups. The caller adds scales and zero points.
Ref<QuantizationParameters> parameters_for(const Scheme& scheme, const Shape& shape);

/// Returns a layout that maps each element of `view` to the index of its group, if strides can express that. The view
/// must not be empty.
std::optional<Layout> group_of_each(const QuantizationParameters& parameters, const Layout& view);

/// Describes a view as a quantized tensor in its own right.
struct Alignment {
  Scheme scheme;
  /// The indices of its groups, in the shape that `shape_of_groups` gives.
  Layout groups;
};

/// Returns nothing if the view cuts through blocks, or has no single axis along which the channels run.
std::optional<Alignment> alignment_of(const QuantizationParameters& parameters, const Layout& view);

/// The bytes of the codes and parameters of an aligned view. Any other view counts as its fraction of the whole tensor.
std::int64_t quantized_bytes(const QuantizationParameters& parameters, const Layout& view);

}  // namespace kiln::detail
