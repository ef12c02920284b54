// Resampling, on which `interpolate`, `grid_sample` and `deform_conv2d` are built. Each output point is a weighted sum
// of a few input entries, which are called its taps.
#pragma once

#include "kiln/any_tensor.h"
#include "kiln/vision.h"

namespace kiln::detail {

/// Each member is [batch, taps, points].
struct Taps {
  /// Which entry each tap reads: i64, and in range.
  AnyTensor indices;
  AnyTensor weights;
  /// If it has a value, the taps for which it is false read zero.
  AnyTensor inside = {};
};

/// Resamples `x` from [batch, channels, entries, inner] to [batch, channels, points, inner], with gradients for `x` and
/// the weights. Both are f32, or both f64. A tap with a weight of zero adds nothing, whatever its entry holds.
AnyTensor resample(const AnyTensor& x, const Taps& taps);

/// The gradient of `resample` for an `x` with this many entries.
AnyTensor resample_gradient(const AnyTensor& gradient, const Taps& taps, std::int64_t entries);

/// Resamples the last two axes of `x` [batch, channels, height, width], which is not empty, as `Resize` describes. The
/// taps have a batch of 1. Those of an axis that is copied have no value, and those of the nearest modes no weights. It
/// records no gradient, and the result has no value if the device has no kernel for this.
AnyTensor resize_by_kernel(const AnyTensor& x, const Taps& down, const Taps& across);

/// Keys's cubic with the parameter `a`, for distances from 0 to 1 and from 1 to 2.
AnyTensor cubic_near(const AnyTensor& distance, double a);
AnyTensor cubic_far(const AnyTensor& distance, double a);

/// The taps for `positions` [batch, points] along an axis of `size` entries, where entry i lies at position i.
/// `GridPadding::border` repeats the end entries. The indices are in range whatever the positions are.
Taps taps_at(const AnyTensor& positions, std::int64_t size, const GridSampleOptions& options);

/// The taps into flattened images of `width` columns that pair each of `rows` with each of `columns`.
Taps paired_taps(const Taps& rows, const Taps& columns, std::int64_t width);

/// Reflects `positions` into an axis of `size` entries. The mirrors are at the end entries, or half an entry beyond.
AnyTensor mirrored_positions(const AnyTensor& positions, std::int64_t size, bool at_end_entries);

/// `x` limited to a range, with no slope at its ends. NaN stays.
AnyTensor clipped_positions(const AnyTensor& x, double low, double high);

}  // namespace kiln::detail
