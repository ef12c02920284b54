// Cutting sliding windows into boxes, and copying the part of the input that a box reads into cache, with its padding.
#pragma once

#include <array>
#include <cstdint>

#include "backend/convolution_geometry.h"
#include "backend/cpu/convolution/direct_kernels.h"
#include "core/memory/allocator.h"
#include "core/tensor/block.h"

namespace kiln::detail::cpu {

/// The batch counts as one more axis, with one tap, so that a box can hold several small images.
inline constexpr int sweep_axes = max_window_axes + 1;

struct SweepAxis : WindowAxis {
  std::int64_t input_stride = 0;
  std::int64_t output_stride = 0;
};

/// All the windows over one channel.
using Sweep = std::array<SweepAxis, sweep_axes>;

/// For row-major arrays whose images have `input_channels` and `output_channels` planes.
Sweep sweep_of(const ConvolutionGeometry& windows, std::int64_t batch, std::int64_t input_channels,
               std::int64_t output_channels);

/// The same with the axes of size 1 first, since kernels run along the last. It changes the order of no two elements.
ConvolutionGeometry widest_last(ConvolutionGeometry windows);

/// A range of windows along each axis.
struct Box {
  std::int64_t size() const { return count[0] * count[1] * count[2] * count[3]; }

  std::array<std::int64_t, sweep_axes> first;
  std::array<std::int64_t, sweep_axes> count;
};

/// Boxes that cover a sweep. In each image, a box's windows follow each other in row-major order.
class Boxes {
 public:
  /// Each has at most `max_windows` windows, and reads at most about `max_reads` elements unless one window does.
  Boxes(const Sweep& sweep, std::int64_t max_windows, std::int64_t max_reads);

  std::int64_t size() const { return parts_[0] * parts_[1] * parts_[2] * parts_[3]; }
  std::int64_t largest() const { return extents_[0] * extents_[1] * extents_[2] * extents_[3]; }

  /// Neighbours differ in the batch alone where possible, so that a patch can keep its tables.
  Box operator[](std::int64_t index) const;

 private:
  std::array<std::int64_t, sweep_axes> windows_ = {};
  std::array<std::int64_t, sweep_axes> extents_ = {1, 1, 1, 1};
  std::array<std::int64_t, sweep_axes> parts_ = {};
};

/// One thread's copy of what a box reads of some channels, and the offsets of its windows and taps.
template <class T>
class Patch {
 public:
  /// With a `run_length` above 1 the windows of a row are adjacent in the patch, whatever their stride.
  Patch(const Sweep& sweep, std::int64_t channels, std::int64_t run_length);

  void move_to(const Box& box);

  /// Copies the box's part of `channels` planes, given the first element of the first in the batch's first image.
  const T* load(const T* input, std::int64_t channels);

  /// For each channel, each tap.
  Offsets taps() const { return taps_; }
  /// The box's windows in row-major order. Their places in the output count from `output_offset`.
  std::span<const WindowRun> runs() const { return runs_; }
  /// The `in_patch` of each run.
  Offsets windows() const { return windows_; }
  std::int64_t output_offset() const { return box_.first[0] * sweep_[0].output_stride; }

 private:
  void lay_out();

  DirectKernels<T> kernels_ = direct_kernels<T>();
  const Sweep& sweep_;
  std::int64_t channels_;
  std::int64_t run_length_;
  Box box_ = {};
  std::int64_t channel_pitch_ = 0;
  Memory elements_;
  PoolVector<Rectangle> copies_;
  PoolVector<std::int64_t> taps_;
  PoolVector<WindowRun> runs_;
  PoolVector<std::int64_t> windows_;
};

extern template class Patch<float>;
extern template class Patch<double>;

}  // namespace kiln::detail::cpu
