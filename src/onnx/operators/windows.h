// Where the windows of a convolution or of pooling lie, from the attributes that those operators share.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "kiln/padding.h"
#include "kiln/spatial.h"
#include "onnx/graph/graph.h"

namespace kiln::onnx {

enum class AutoPad : std::uint8_t { explicit_pads, valid, same_upper, same_lower };

/// Each list has an entry for each spatial axis.
struct Windows {
  /// Reads `strides`, `dilations`, `pads` and `auto_pad`, and leaves `outputs` empty. Throws `ValueError` for a list of
  /// the wrong length or a number out of range.
  Windows(const Attributes& attributes, const Shape& kernel_sizes);

  /// The same for windows that slide over `sizes`, which gives `outputs` and the padding that `auto_pad` asks for.
  static Windows over(const Attributes& attributes, const Shape& kernel_sizes, const Shape& sizes);

  int axes() const { return kernel.rank(); }
  /// The number of entries from the first tap to the last, both included.
  std::int64_t span(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }
  /// The number of entries from the start of the first window to the end of the last.
  std::int64_t reach(int axis) const { return (outputs[axis] - 1) * stride[axis] + span(axis); }
  /// The number of windows along an axis of `size` with this padding, or 0 if none fits.
  std::int64_t count(int axis, std::int64_t size, std::int64_t padding_after, bool rounds_up) const;
  /// Divides `total` between the ends of an axis.
  void split_padding(int axis, std::int64_t total);

  /// `x` with its padding, and lengthened or cut at the end to just what the windows reach.
  AnyTensor padded(const AnyTensor& x, const PadOptions& options = {}) const;

  Shape kernel;
  Shape stride;
  Shape dilation;
  Shape before;
  Shape after;
  Shape outputs;
  AutoPad auto_pad;
  bool ceil_mode;
};

/// A list of `count` numbers, each from `lowest` to 2^30. If it is missing they are all `lowest`.
Shape spatial_attribute(const Attributes& attributes, std::string_view name, int count, std::int64_t lowest);

/// The sizes after the batch and the channels. Throws `ShapeError` if there are none.
Shape spatial_sizes(const AnyTensor& x);

/// Throws `ShapeError` if there are more than three.
void check_window_axes(const Shape& kernel);

/// Refuses a node whose `kernel_shape` has more than three axes.
std::string refuse_many_axes(const Node& node);

/// A list of `N` numbers, as Kiln's options take it.
template <int N>
Spatial<N> as_spatial(const Shape& list) {
  return [&]<int... Axis>(std::integer_sequence<int, Axis...>) {
    return Spatial<N>(list[Axis]...);
  }(std::make_integer_sequence<int, N>());
}

}  // namespace kiln::onnx
