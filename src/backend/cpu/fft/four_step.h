// The transform of one complex row by the four-step method, with vectors within the row.
//
// The row is read as a matrix. Its columns are transformed a panel at a time, multiplied by twiddle factors and
// transposed, and then the columns of that are transformed. Panels fit in cache, and threads share those of a long row.
#pragma once

#include <cstdint>

#include "backend/cpu/fft/fft_kernels.h"

namespace kiln::detail::cpu {

/// A row of at least this many complex numbers is shared among threads, unless there are rows for them all.
inline constexpr std::int64_t long_fft_row = 16384;

/// The height of the matrix that fills the lanes best, and the share of them that it fills.
struct FourStepSplit {
  static FourStepSplit of(std::int64_t length, std::int64_t lanes);

  std::int64_t height;
  double occupancy;
};

template <class T>
class FourStep {
 public:
  /// `length` has small factors.
  explicit FourStep(std::int64_t length);

  std::int64_t length() const { return first_.length * second_.length; }
  std::int64_t bytes() const;
  /// In real numbers.
  std::int64_t workspace_size() const;

  /// `out = after(fft(before(x)))`, for interleaved numbers. `out` may be `x`.
  void run(const T* x, PartFactors<T> before, PartFactors<T> after, T* out, T* workspace) const;
  /// The half spectrum of a real row of odd length, times `factor`. Two real columns make a complex one, and half of
  /// the transposed columns give the others by symmetry.
  void run_real(const T* x, T factor, T* out, T* workspace) const;

 private:
  /// The distance between panels of `entries`, in real numbers.
  std::int64_t panel_size(std::int64_t entries) const;
  std::int64_t panels_size() const;
  /// Calls `task(first, width, panels)` for each group of the `columns`.
  template <class Task>
  void for_each_group(std::int64_t columns, T* panels, const Task& task) const;

  const FftKernels<T>& kernels_;
  ButterflyPasses<T> first_;
  ButterflyPasses<T> second_;
  /// The sizes of the matrix, rounded up to whole vectors.
  std::int64_t height_;
  std::int64_t width_;
  PoolVector<T> twiddles_;
};

}  // namespace kiln::detail::cpu
