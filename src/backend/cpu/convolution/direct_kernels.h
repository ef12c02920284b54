// The inner loops of direct convolution. They find an input element by adding two offsets into a patch, one for the
// position and one for the tap. They therefore know nothing of axes, strides or padding. A term with a factor of zero
// counts as zero (terms-inl.h).
#pragma once

#include <cstdint>
#include <span>

#include "backend/cpu/convolution/patch_kernels.h"
#include "backend/cpu/simd/bf16_dot.h"

namespace kiln::detail::cpu {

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
  std::int64_t columns;
  std::int64_t stride;
  bool accumulate;
  /// Unless this is null, as many elements as `b` has are prefetched from here into L2. The kernel requests one cache
  /// line for each index of depth, which is about the rate at which memory delivers them.
  const T* to_prefetch = nullptr;
};

/// The product of a panel of filters with a patch, with vectors along the rows.
template <class T>
struct RunProductArgs {
  const T* patch;
  std::span<const OutputRun> runs;
  Offsets taps;
  const T* panel;
  std::int64_t panel_stride;
  std::int64_t channels;
  T* out;
  std::int64_t out_stride;
};

template <class T>
struct DirectKernels {
  std::int64_t lanes;
  std::int64_t panel_width;
  void (*multiply)(const IndirectGemmArgs<T>& product);
  /// It is null if a vector has fewer than four lanes.
  void (*multiply_runs)(const RunProductArgs<T>& product);
  /// Computes one output channel with vectors along the rows: for each position, the sum over the taps of the input
  /// times `weights`.
  void (*convolve_runs)(const T* patch, std::span<const OutputRun> runs, Offsets taps, const T* weights, T* out);
  /// The matching gradient of the weights: for each tap, adds to `sums` the sum over the positions of the input times
  /// `outputs`.
  void (*add_tap_gradients)(const T* patch, std::span<const OutputRun> runs, Offsets taps, const T* outputs, T* sums);
};

/// Unless `dot` is none, which it must be for f64, the operands of `multiply` and `multiply_runs` are pairs of bf16.
template <class T>
DirectKernels<T> direct_kernels(Bf16Dot dot);
template <>
DirectKernels<float> direct_kernels(Bf16Dot dot);
template <>
DirectKernels<double> direct_kernels(Bf16Dot dot);

}  // namespace kiln::detail::cpu
