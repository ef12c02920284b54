// The inner loops of direct convolution. They find a window's elements by adding two offsets into a patch of the
// input, one for the window and one for the tap, and so know nothing of axes, strides or padding.
//
// A term with a factor of zero is zero, even if its other factor is infinite or NaN. Sums that come out as NaN are
// therefore taken again without such terms, in the same order, so that what a zero hides cannot change a bit.
#pragma once

#include <cstdint>
#include <span>

namespace kiln::detail::cpu {

using Offsets = std::span<const std::int64_t>;

/// Rows of evenly spaced elements, to be copied to rows of adjacent ones.
struct Rectangle {
  std::int64_t from;
  std::int64_t to;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t from_row_stride;
  std::int64_t from_column_stride;
  std::int64_t to_row_stride;
};

/// Up to a vector of windows whose elements are adjacent in the patch, which is readable for the whole vector.
struct WindowRun {
  std::int64_t in_patch;
  std::int64_t in_output;
  std::int64_t count;
};

/// `c[r][i]` becomes, or grows by, the sum over d of `a[rows[r] + depth[d]] * b[d][i]`.
template <class T>
struct IndirectProduct {
  const T* a;
  Offsets rows;
  Offsets depth;
  const T* b;
  T* c;
  /// Of the rows of `b` and `c`: whole vectors, and at most a panel.
  std::int64_t width;
  bool accumulate;
  /// Lines to be brought into L2 meanwhile, one in each step of a tile, as memory delivers them.
  std::span<const T* const> upcoming = {};
};

template <class T>
struct DirectKernels {
  std::int64_t lanes;
  std::int64_t panel_width;
  void (*copy)(std::span<const Rectangle> rectangles, const T* from, T* to);
  void (*multiply)(const IndirectProduct<T>& product);
  /// Writes `count` elements to places that are `stride` apart. It may write back what lies between them.
  void (*space_out)(const T* from, std::int64_t count, T* to, std::int64_t stride);
  /// For each window, the sum of its taps times `weights`. The outputs of a run are `out_stride` apart.
  void (*weigh_windows)(const T* patch, std::span<const WindowRun> runs, Offsets taps, const T* weights, T* out,
                        std::int64_t out_stride);
  /// For each tap, adds to `sums` that tap of all windows times their `outputs`.
  void (*weigh_taps)(const T* patch, std::span<const WindowRun> runs, Offsets taps, const T* outputs, T* sums);
};

template <class T>
DirectKernels<T> direct_kernels();
template <>
DirectKernels<float> direct_kernels();
template <>
DirectKernels<double> direct_kernels();

}  // namespace kiln::detail::cpu
