// A convolution or its transpose, in the one form that the CPU's methods compute: windows that slide over an input.
#pragma once

#include <array>
#include <cstdint>

#include "backend/convolution.h"
#include "core/memory/allocator.h"

namespace kiln::detail::cpu {

/// The spatial axes, after one for the batch. The batch is treated as an axis with one tap, so that a region can hold
/// several small images.
inline constexpr int batched_rank = max_spatial_axes + 1;

/// How the window slides along one axis, and the input's stride along it.
struct BatchedAxis : ConvolutionAxis {
  std::int64_t input_stride = 0;
};

using BatchedAxes = std::array<BatchedAxis, batched_rank>;

/// The axes for an input whose pixels and images have the given strides.
BatchedAxes batched_axes_of(const ConvolutionGeometry& geometry, std::int64_t batch, std::int64_t pixel_stride,
                            std::int64_t image_stride);

/// Makes the last axis, along which some kernels vectorize, as long as it can be without reordering any elements.
ConvolutionGeometry with_long_rows(ConvolutionGeometry geometry);

/// One spatial axis of the result. Each position of the window gives `step` results, one for each remainder of their
/// index. The step is the stride of a transposed convolution, and otherwise 1.
struct ResultAxis {
  std::int64_t size = 1;
  std::int64_t step = 1;
  std::int64_t kernel_taps = 1;
  /// The remainders that some tap reaches. The other results are zero.
  PoolVector<std::int64_t> remainders = {0};
};

/// A *phase* is the results that have the same remainders, and that the same taps therefore reach.
struct Phase {
  /// The row-major index of each of those taps in the window, and in the kernel.
  PoolVector<std::int64_t> window_taps;
  PoolVector<std::int64_t> kernel_taps;
};

struct DirectProblem {
  /// Describes the output of `convolution`, or the gradient of its input if `is_transposed`.
  DirectProblem(const Convolution& convolution, bool is_transposed);

  std::int64_t positions() const { return axes[0].outputs * axes[1].outputs * axes[2].outputs * axes[3].outputs; }
  std::int64_t taps() const { return results[0].kernel_taps * results[1].kernel_taps * results[2].kernel_taps; }
  std::int64_t result_plane() const { return results[0].size * results[1].size * results[2].size; }
  std::int64_t result_image() const { return groups * output_channels * result_plane(); }
  std::int64_t pixel_stride() const { return axes.back().input_stride; }

  /// Whether each position gives exactly one result.
  bool is_plain() const { return results[0].step == 1 && results[1].step == 1 && results[2].step == 1; }

  double multiplications() const {
    return static_cast<double>(positions()) * static_cast<double>(groups * input_channels * output_channels * taps());
  }

  bool transposed;
  Precision precision;
  std::int64_t groups;
  /// The numbers of channels in one group that are read and written.
  std::int64_t input_channels;
  std::int64_t output_channels;
  /// The stride between the input's channels. The result is always row-major.
  std::int64_t channel_stride;
  BatchedAxes axes;
  std::array<ResultAxis, max_spatial_axes> results;
  /// They are in row-major order of `remainders`. Each tap of the kernel is in exactly one.
  PoolVector<Phase> phases;
};

/// The window that covers what all phases of the transpose of `axis` read.
ConvolutionAxis transposed_window(const ConvolutionAxis& axis);

}  // namespace kiln::detail::cpu
