// Direct convolution, which is the CPU's general method. It computes a convolution's output, the gradient of its
// weight, and each phase of its transpose.
//
// An *output position* is one pixel of one output image, and a *tap* is one position of the filter. A task takes a
// region of output positions, and copies the input that they read into a zero-padded *patch* in cache (patch.h). Then:
//
// - With many output channels, SIMD vectors run across the channels. This is an indirect GEMM: the product of the
//   im2col matrix with the filters, in which tables of offsets into the patch stand in for that matrix.
// - With few, as in a depthwise convolution, vectors run along the rows of the image.
//
// direct.cpp drives the output and direct_weight_gradient.cpp the weight's gradient, both with the loops of
// direct_kernels.cpp. filter_matrix.h and panel.h pack the filters. convolution.cpp chooses between this method, a
// plain matmul for 1x1 filters, and Winograd's method (winograd.h).
#pragma once

#include <cstdint>

#include "backend/convolution.h"
#include "backend/cpu/convolution/filter_matrix.h"
#include "backend/cpu/convolution/patch.h"
#include "backend/program.h"

namespace kiln::detail::cpu {

/// The shape of a direct convolution, with the strides of its input and output.
struct DirectProblem {
  /// Whether vectors run along the rows. With more channels than this, it is better to leave some lanes of a vector of
  /// channels empty than to load a vector of input for every multiplication.
  bool runs_along_rows() const { return output_channels <= 4; }
  std::int64_t taps() const { return axes[1].taps * axes[2].taps * axes[3].taps; }
  std::int64_t positions() const { return axes[0].outputs * axes[1].outputs * axes[2].outputs * axes[3].outputs; }
  std::int64_t input_plane() const { return axes[1].inputs * axes[1].input_stride; }

  BatchedAxes axes;
  std::int64_t groups;
  /// The numbers of channels in one group.
  std::int64_t input_channels;
  std::int64_t output_channels;
  /// The stride between the output's channels.
  std::int64_t output_plane;
};

/// The problem that computes the output of `convolution`.
DirectProblem direct_problem_of(const Convolution& convolution);

/// Computes the output. If there is an `epilogue`, the output must be row-major.
template <class T>
void direct_convolution(const DirectProblem& problem, const T* input, const FilterMatrix<T>& weights,
                        const BoundProgram* epilogue, T* out);

/// Computes the gradient of the weight, [groups, output_channels, input_channels, taps...], from the input and the
/// row-major gradient of the output.
template <class T>
void direct_weight_gradient(const DirectProblem& problem, const T* input, const T* output, T* out);

}  // namespace kiln::detail::cpu
