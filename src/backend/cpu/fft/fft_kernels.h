// The vector loops of the Fourier transform.
//
// Most work on a *panel*, which holds one sequence in each lane of a vector. Each of its entries is a vector of real
// parts and then one of imaginary parts. So butterflies need no shuffles, and no lane affects another.
#pragma once

#include <cstdint>

#include "backend/cpu/fft/passes.h"

namespace kiln::detail::cpu {

/// A copy between `width` lines in memory and panels. Distances count real numbers.
struct PanelCopy {
  std::int64_t width;
  /// The numbers in each line.
  std::int64_t length;
  /// In memory: between rows, or between the entries of a column.
  std::int64_t stride;
  /// In a panel: between the numbers of a line.
  std::int64_t step;
  /// Between panels, where there are more columns than lanes.
  std::int64_t panel_stride;
};

/// Multipliers for the parts of complex numbers. Opposite signs conjugate them, which is how a forward transform
/// computes an inverse.
template <class T>
struct PartFactors {
  T real = 1;
  T imaginary = 1;

  static PartFactors of(T scale, bool conjugate) { return {scale, conjugate ? -scale : scale}; }
  bool is_identity() const { return real == 1 && imaginary == 1; }
};

template <class T>
struct FftKernels {
  using Copy = void (*)(const T* from, const PanelCopy& copy, T* to);

  std::int64_t lanes;

  /// Writes the forward transform of the panel `work`, which it destroys, to the panel `out`.
  void (*transform)(const ButterflyPasses<T>& passes, T* work, T* out);
  void (*scale)(T* panel, std::int64_t length, PartFactors<T> factors);

  /// Contiguous rows of real numbers, at most one for each lane. A complex row is twice as many real numbers.
  Copy load_rows;
  Copy store_rows;
  /// Adjacent columns.
  Copy load_real_columns;
  Copy store_real_columns;
  Copy load_complex_columns;
  Copy store_complex_columns;

  /// Multiplies a panel by one of `twiddles`, and transposes each square of it. Square `i` goes to `to + i * stride`.
  /// The panel is destroyed, and its `length` is a multiple of the lanes.
  void (*twiddle_and_transpose)(T* panel, const T* twiddles, std::int64_t length, T* to, std::int64_t stride);

  /// `panel` is the spectrum of `a + i b`, for real signals of an odd `length`. Writes the half spectrum of each.
  void (*separate_pair)(const T* panel, std::int64_t length, T* of_a, T* of_b);

  /// Converts between the half spectrum of a real signal of length `2 * half`, and the spectrum of that signal read as
  /// `half` complex numbers. With `a = x[k]` and `b = conj(x[half - k])` after `factors`, entry `k` becomes
  /// `(a + b) + twiddles[k] * (a - b)`, and entry `half - k` the conjugate of the difference of those terms. This does
  /// so in place, for `k` from 0 to `half / 2`.
  void (*untangle_panel)(T* panel, const T* twiddles, std::int64_t half, PartFactors<T> factors);
  /// The same for interleaved numbers and `k` from `begin` to `end - 1`. `out` may be `x`.
  void (*untangle_row)(const T* x, const T* twiddles, std::int64_t half, PartFactors<T> factors, std::int64_t begin,
                       std::int64_t end, T* out);

  /// `out = after(before(x) * weights)`, for `count` interleaved numbers. `out` may be `x`.
  void (*multiply)(const T* x, PartFactors<T> before, const T* weights, PartFactors<T> after, std::int64_t count,
                   T* out);
};

/// Those of the current target.
template <class T>
const FftKernels<T>& fft_kernels();
template <>
const FftKernels<float>& fft_kernels();
template <>
const FftKernels<double>& fft_kernels();

}  // namespace kiln::detail::cpu
