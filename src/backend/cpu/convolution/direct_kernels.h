// The inner loops of direct convolution. They find an input element by adding two offsets into a patch, one for the
// output position and one for the filter tap. They therefore know nothing of axes, strides or padding.
//
// A term with a factor of zero counts as zero, even if its other factor is infinite or NaN. A sum that comes out as NaN
// is therefore computed again without such terms, in the same order, so that a value that meets only zeros cannot
// affect any bit of the result.
#pragma once

#include <cstdint>
#include <span>

namespace kiln::detail::cpu {

using Offsets = std::span<const std::int64_t>;

/// A copy from rows of evenly spaced input elements to contiguous rows of a patch. `from` and `to` are offsets.
struct Rectangle {
  std::int64_t from;
  std::int64_t to;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t from_row_stride;
  std::int64_t from_column_stride;
  std::int64_t to_row_stride;
};

/// Up to one vector of consecutive output positions whose inputs are contiguous in the patch. The patch must be
/// readable for a whole vector.
struct OutputRun {
  std::int64_t in_patch;
  std::int64_t in_output;
  std::int64_t count;
};

/// An indirect GEMM: `c[r][i]` is set to the sum over `d` of `a[rows[r] + depth[d]] * b[d][i]`, or grows by that sum if
/// `accumulate`.
template <class T>
struct IndirectGemmArgs {
  const T* a;
  Offsets rows;
  Offsets depth;
  const T* b;
  T* c;
  /// The length of the rows of `b` and `c`. It is a whole number of vectors, and at most a panel.
  std::int64_t width;
  bool accumulate;
  /// Cache lines to prefetch into L2. The kernel requests one for each index of depth, which is about the rate at which
  /// memory delivers them.
  std::span<const T* const> to_prefetch = {};
};

template <class T>
struct DirectKernels {
  std::int64_t lanes;
  std::int64_t panel_width;
  void (*copy)(std::span<const Rectangle> rectangles, const T* from, T* to);
  void (*multiply)(const IndirectGemmArgs<T>& product);
  /// Copies `count` contiguous elements to elements that are `stride` apart. It may read and rewrite those in between.
  void (*store_strided)(const T* from, std::int64_t count, T* to, std::int64_t stride);
  /// Computes one output channel with vectors along the rows: for each position, the sum over the taps of the input
  /// times `weights`. The outputs of a run are `out_stride` apart.
  void (*convolve_runs)(const T* patch, std::span<const OutputRun> runs, Offsets taps, const T* weights, T* out,
                        std::int64_t out_stride);
  /// The matching gradient of the weights: for each tap, adds to `sums` the sum over the positions of the input times
  /// `outputs`.
  void (*add_tap_gradients)(const T* patch, std::span<const OutputRun> runs, Offsets taps, const T* outputs, T* sums);
};

template <class T>
DirectKernels<T> direct_kernels();
template <>
DirectKernels<float> direct_kernels();
template <>
DirectKernels<double> direct_kernels();

}  // namespace kiln::detail::cpu
