// Divides the output of a convolution into regions, and copies the input that one region reads into a zero-padded
// patch. A patch replaces im2col: it is about the size of that input, and offset tables say what each output reads.
#pragma once

#include <array>
#include <cstdint>

#include "backend/convolution_geometry.h"
#include "backend/cpu/convolution/direct_kernels.h"
#include "core/memory/allocator.h"
#include "core/storage/block.h"

namespace kiln::detail::cpu {

/// The spatial axes, after one for the batch. The batch is treated as an axis with one tap, so that a region can hold
/// several small images.
inline constexpr int batched_rank = max_spatial_axes + 1;

/// The geometry of one axis, with the strides of the input and the output along it.
struct BatchedAxis : ConvolutionAxis {
  std::int64_t input_stride = 0;
  std::int64_t output_stride = 0;
};

/// The geometry and the strides of one channel, over the whole batch.
using BatchedAxes = std::array<BatchedAxis, batched_rank>;

/// The axes for row-major arrays whose images have `input_channels` and `output_channels` channels.
BatchedAxes batched_axes_of(const ConvolutionGeometry& geometry, std::int64_t batch, std::int64_t input_channels,
                            std::int64_t output_channels);

/// Moves trailing axes of size 1 to the front, because the kernels vectorize along the last axis. The order of the
/// elements does not change.
ConvolutionGeometry unit_axes_first(ConvolutionGeometry geometry);

/// A range of output positions along each axis.
struct OutputRegion {
  std::int64_t size() const { return count[0] * count[1] * count[2] * count[3]; }

  std::array<std::int64_t, batched_rank> first;
  std::array<std::int64_t, batched_rank> count;
};

/// Divides the output into regions. Within one image, the positions of a region are consecutive in row-major order.
class OutputRegions {
 public:
  /// Each region has at most `max_positions` positions. It reads at most about `max_reads` elements of a channel,
  /// unless a single position reads more.
  OutputRegions(const BatchedAxes& axes, std::int64_t max_positions, std::int64_t max_reads);

  std::int64_t size() const { return parts_[0] * parts_[1] * parts_[2] * parts_[3]; }
  std::int64_t largest() const { return extents_[0] * extents_[1] * extents_[2] * extents_[3]; }

  /// Consecutive regions differ only in their images where possible, so that a patch can reuse its offset tables.
  OutputRegion operator[](std::int64_t index) const;

 private:
  std::array<std::int64_t, batched_rank> positions_ = {};
  std::array<std::int64_t, batched_rank> extents_ = {1, 1, 1, 1};
  std::array<std::int64_t, batched_rank> parts_ = {};
};

/// One thread's zero-padded copy of the input that a region reads, for some channels, with the offsets of the output
/// positions and the filter taps in that copy.
template <class T>
class Patch {
 public:
  /// If `run_length` is above 1, consecutive positions of a row read consecutive elements of the patch, whatever the
  /// stride of the convolution.
  Patch(const BatchedAxes& axes, std::int64_t channels, std::int64_t run_length);

  void move_to(const OutputRegion& region);

  /// Copies the region's input for `channels` channels, and returns the patch's data. `input` points to the first of
  /// those channels in image 0 of the batch.
  const T* load(const T* input, std::int64_t channels);

  /// The offset of each tap of each channel, as [channels, taps].
  Offsets taps() const { return taps_; }
  /// The region's positions in row-major order, as runs. Their offsets in the output are relative to `output_offset()`.
  std::span<const OutputRun> runs() const { return runs_; }
  /// The `in_patch` offset of each run.
  Offsets positions() const { return positions_; }
  std::int64_t output_offset() const { return region_.first[0] * axes_[0].output_stride; }

 private:
  void lay_out();

  DirectKernels<T> kernels_ = direct_kernels<T>();
  const BatchedAxes& axes_;
  std::int64_t channels_;
  std::int64_t run_length_;
  OutputRegion region_ = {};
  std::int64_t channel_pitch_ = 0;
  Memory elements_;
  PoolVector<Rectangle> copies_;
  PoolVector<std::int64_t> taps_;
  PoolVector<OutputRun> runs_;
  PoolVector<std::int64_t> positions_;
};

extern template class Patch<float>;
extern template class Patch<double>;

}  // namespace kiln::detail::cpu
