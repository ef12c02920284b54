// Direct convolution, which is the CPU's general method. It computes a convolution's output, its transpose, and the
// gradient of its weight.
//
// A *position* is one place of the window in one image, and a *tap* is one place in the window. A task takes a region
// of positions (regions.h), and copies the input that they read into a zero-padded *patch* in cache (patch.h). Then:
//
// - Usually SIMD vectors run across the output channels. This is an indirect GEMM: the product of the im2col matrix
//   with the packed filters (filters.h), in which tables of offsets into the patch stand in for that matrix.
// - With few output channels, or with short sums and long rows, vectors run along the rows of the image. The results
//   then need no transpose.
//
// direct.cpp drives the output and direct_weight_gradient.cpp the weight's gradient, both with the loops of
// direct_kernels.cpp. convolution.cpp chooses between this method, a plain matmul for 1x1 filters, the depthwise
// kernels (depthwise.h and bands.h) and Winograd's method (winograd.h).
#pragma once

#include <algorithm>
#include <cstdint>

#include "backend/cpu/convolution/direct_kernels.h"
#include "backend/cpu/convolution/direct_problem.h"
#include "backend/program.h"
#include "backend/rounding.h"

namespace kiln::detail::cpu {

/// Whether the output channels are too few for vectors to run across them. With more, it is better to leave some lanes
/// empty than to load a vector of input for every multiplication.
inline bool has_few_channels(const DirectProblem& problem) { return problem.output_channels <= 4; }

/// Divides a panel of `rows` rows evenly into blocks that fit in L1, and returns the number of rows in a block.
template <class T>
std::int64_t block_rows(const DirectKernels<T>& kernels, std::int64_t rows) {
  constexpr std::int64_t block_bytes = std::int64_t{20} << 10;
  // Each row of the panel also brings a part of the patch into L1.
  constexpr std::int64_t most_rows = 216;
  const std::int64_t row_bytes = kernels.panel_width * std::int64_t{sizeof(T)};
  return ceil_div(rows, ceil_div(rows, std::min(block_bytes / row_bytes, most_rows)));
}

/// The width of the panels of `problem`.
template <class T>
std::int64_t panel_width_of(const DirectKernels<T>& kernels, const DirectProblem& problem) {
  return std::min(kernels.panel_width, round_up(problem.output_channels, kernels.lanes));
}

/// The dot product that `direct_convolution` uses for an f32 `problem`.
Bf16Dot direct_dot_for(const DirectProblem& problem);

template <class T>
void direct_convolution(const DirectProblem& problem, const T* input, const Array& weight, const BoundProgram* epilogue,
                        T* out);

/// Computes the gradient of the weight, [groups, output_channels, input_channels, taps...], from the input and the
/// row-major gradient of the output.
template <class T>
void direct_weight_gradient(const DirectProblem& problem, const T* input, const T* output, T* out);

}  // namespace kiln::detail::cpu
