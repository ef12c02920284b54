// Bluestein's algorithm, which transforms a row of any length by a convolution of a length with small factors.
//
// With the chirp `c[j] = exp(-pi i j^2 / n)`, term k of the transform is `c[k] * sum(x[j] * c[j] * conj(c[k - j]))`.
#pragma once

#include <complex>
#include <cstdint>

#include "backend/cpu/fft/four_step.h"

namespace kiln::detail::cpu {

template <class T>
class Bluestein {
 public:
  /// Only the first `outputs` terms are wanted. For a real signal, that shortens the convolution by a quarter.
  Bluestein(std::int64_t length, std::int64_t outputs);

  std::int64_t bytes() const;
  std::int64_t workspace_size() const { return 2 * four_step_.length() + four_step_.workspace_size(); }

  /// As `FourStep::run`.
  void run(const T* x, PartFactors<T> before, PartFactors<T> after, T* out, T* workspace) const;

 private:
  void multiply(const T* x, PartFactors<T> before, const T* weights, PartFactors<T> after, std::int64_t count,
                T* out) const;

  const FftKernels<T>& kernels_;
  std::int64_t length_;
  std::int64_t outputs_;
  FourStep<T> four_step_;
  PoolVector<std::complex<T>> chirp_;
  /// The spectrum of the conjugate chirp, divided by its length.
  PoolVector<std::complex<T>> filter_;
};

}  // namespace kiln::detail::cpu
