/// \file
/// Copying the sliding windows of an image into columns, and adding such windows up again.
///
/// Shapes that do not fit throw `ShapeError`, and options out of range `ValueError`.
#pragma once

#include <cstdint>

#include "kiln/detail/named_only.h"
#include "kiln/spatial.h"
#include "kiln/tensor.h"

namespace kiln {

/// The optional settings of `unfold` and `fold`, which place their windows as `conv2d` does.
struct FoldOptions {
  detail::NamedOnly named = {};
  Spatial<2> stride = 1;
  /// At both ends of each axis. `unfold` reads zeros there, and `fold` drops what falls there.
  Spatial<2> padding = 0;
  /// The distance between the elements of a window.
  Spatial<2> dilation = 1;
};

namespace detail {

AnyTensor unfold(const AnyTensor& x, const Spatial<2>& kernel, const FoldOptions& options);
AnyTensor fold(const AnyTensor& columns, const Spatial<2>& size, const Spatial<2>& kernel, const FoldOptions& options);
AnyTensor overlap_add(const AnyTensor& windows, std::int64_t axis, std::int64_t step);

}  // namespace detail

/// Copies each window of [batch, channels, height, width] into a column of [batch, channels * kernel[0] * kernel[1],
/// windows], in row-major order. This is also called im2col. The batch axis may be left out.
template <int Rank, Kind K>
[[nodiscard]] auto unfold(const Tensor<Rank, K>& x, const Spatial<2>& kernel, const FoldOptions& options = {}) {
  KILN_REQUIRE_RANK("unfold", x, 3, 4,
                    "unfold needs an input [batch, channels, height, width] or [channels, height, width]");
  return detail::typed<detail::changed_rank<Rank, -1>(), K>(detail::unfold(detail::untyped(x), kernel, options));
}

/// Adds each of the `columns` to its window in images of `size`, a height and a width. This is the transpose of
/// `unfold`, also called col2im. It is the inverse too if the windows cover each pixel once.
template <int Rank, Kind K>
[[nodiscard]] auto fold(const Tensor<Rank, K>& columns, const Spatial<2>& size, const Spatial<2>& kernel,
                        const FoldOptions& options = {}) {
  KILN_REQUIRE_RANK("fold", columns, 2, 3,
                    "fold needs columns [batch, channels * kernel size, windows], with or without the batch axis");
  return detail::typed<detail::changed_rank<Rank, 1>(), K>(
      detail::fold(detail::operand_in<detail::kinds::arithmetic>("fold", columns), size, kernel, options));
}

/// The transpose of the view `x.unfold(axis, size, step)`. `axis` counts the windows, and the last axis runs through
/// each. They are added up, `step` apart, along an axis of `(count - 1) * step + size` entries, or of none if there is
/// no window. The result lacks the last axis, and a negative `axis` counts from the end of the result.
template <int Rank, Kind K>
[[nodiscard]] auto overlap_add(const Tensor<Rank, K>& windows, detail::Size axis, detail::Size step) {
  KILN_REQUIRE_RANK("overlap_add", windows, 2, max_rank,
                    "overlap_add needs an axis that counts the windows, and a last axis that runs through each");
  return detail::typed<detail::changed_rank<Rank, -1>(), K>(
      detail::overlap_add(detail::operand_in<detail::kinds::arithmetic>("overlap_add", windows), axis, step));
}

}  // namespace kiln
