// The copies that fill a patch, pack filters, and write results.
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

/// Consecutive pixels of one channel.
struct PixelRun {
  std::int64_t offset;
  std::int64_t count;

  friend bool operator==(const PixelRun&, const PixelRun&) = default;
};

/// A copy between at most one vector's worth of channels of an array, and vectors that hold one pixel each.
struct PixelCopy {
  std::span<const PixelRun> runs;
  /// The offset of the vector of each pixel of each run.
  const std::int64_t* slots;
  std::int64_t channels;
  /// At least one of these strides is 1.
  std::int64_t channel_stride;
  std::int64_t pixel_stride = 1;
};

template <class T>
struct PatchKernels {
  std::int64_t lanes;
  /// Copies the rectangles in each of `channels` planes.
  void (*copy)(std::span<const Rectangle> rectangles, std::int64_t channels, const T* from, std::int64_t from_stride,
               T* to, std::int64_t to_stride);
  /// Sets the runs to zero in each of `channels` planes, with up to a vector of elements after each run.
  void (*clear)(std::span<const PixelRun> runs, std::int64_t channels, std::int64_t stride, T* planes);
  /// Lanes past the last channel repeat that channel. These two prefetch the same pixels of the next channels.
  void (*interleave)(const PixelCopy& copy, const T* array, T* vectors);
  /// The array's pixels must be contiguous.
  void (*deinterleave)(const PixelCopy& copy, const T* vectors, T* array);
};

template <class T>
PatchKernels<T> patch_kernels();
template <>
PatchKernels<float> patch_kernels();
template <>
PatchKernels<double> patch_kernels();

}  // namespace kiln::detail::cpu
