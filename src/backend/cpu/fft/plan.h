// A plan holds the tables for transforms of one kind and length, and runs them.
//
// Each comes down to a forward complex transform. An inverse conjugates before and after it. A real signal of even
// length is read as half as many complex numbers, and its spectrum is untangled from theirs. One of odd length gets
// imaginary parts of zero, unless the four-step method pairs its columns. Pairing it with another row would halve the
// cost too, but would mix their errors and NaNs.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>

#include "backend/cpu/fft/roots.h"
#include "backend/fft.h"
#include "core/memory/ref.h"

namespace kiln::detail::cpu {

class FftPlan : public RefCounted {
 public:
  virtual void run(const Fft& problem, const std::byte* x, std::byte* out) const = 0;
  /// The size of its tables.
  virtual std::int64_t bytes() const = 0;
};

inline bool is_real_transform(FftKind kind) { return kind == FftKind::real_forward || kind == FftKind::real_inverse; }

inline bool is_odd_real(const Fft& problem) { return is_real_transform(problem.kind) && problem.dims.length % 2 == 1; }

/// The length of the complex transform.
inline std::int64_t complex_length(const Fft& problem) {
  const std::int64_t length = problem.dims.length;
  return is_real_transform(problem.kind) && length % 2 == 0 ? length / 2 : length;
}

/// The twiddle factors of `FftKernels::untangle_panel`, if the problem needs them.
template <class T>
PoolVector<std::complex<T>> untangling_twiddles(const Fft& problem) {
  const std::int64_t length = problem.dims.length;
  if (complex_length(problem) == length) return {};
  const UnitRoots<T> root(length);
  const T sign = problem.kind == FftKind::real_forward ? 1 : -1;
  PoolVector<std::complex<T>> twiddles(static_cast<std::size_t>(length / 4 + 1));
  for (std::int64_t k = 0; std::complex<T> & twiddle : twiddles) {
    const std::complex<T> turn = root(k++);
    twiddle = {sign * turn.imag(), -sign * turn.real()};
  }
  return twiddles;
}

/// A plan with one line of the batch in each lane. The complex length must have small factors.
template <class T>
Ref<const FftPlan> make_batch_plan(const Fft& problem);

/// A plan with vectors within each line, for any length.
template <class T>
Ref<const FftPlan> make_row_plan(const Fft& problem);

}  // namespace kiln::detail::cpu
