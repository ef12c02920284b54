// The passes over a matrix before and after a routine of LAPACK.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "backend/cpu/parallel/scratch.h"
#include "linalg/kernels/kernels.h"
#include "linalg/kernels/lapack/fortran.h"

namespace kiln::detail::linalg_kernels::lapack {

using cpu::Scratch;

bool all_finite(const float* values, std::int64_t count);
bool all_finite(const double* values, std::int64_t count);

template <class T>
bool all_finite(const std::complex<T>* values, std::int64_t count) {
  return all_finite(reinterpret_cast<const T*>(values), 2 * count);
}

/// Whether all that is read of a row-major Hermitian matrix is finite.
template <class T>
bool hermitian_is_finite(const T* a, std::int64_t n) {
  for (std::int64_t i = 0; i < n; ++i) {
    if (!all_finite(a + i * n, i) || !std::isfinite(std::real(a[i * n + i]))) return false;
  }
  return true;
}

/// Does nothing if `values` is null.
template <class T>
void fill_with_nan(T* values, std::int64_t count) {
  if (values == nullptr) return;
  std::fill_n(reinterpret_cast<Real<T>*>(values), is_complex<T> ? 2 * count : count,
              std::numeric_limits<Real<T>>::quiet_NaN());
}

void transpose_elements(const void* from, std::int64_t from_stride, void* to, std::int64_t rows, std::int64_t columns,
                        std::int64_t element_size);

/// Sets `to[c * rows + r] = from[r * from_stride + c]`.
template <class T>
void transpose(const T* from, std::int64_t from_stride, T* to, std::int64_t rows, std::int64_t columns) {
  transpose_elements(from, from_stride, to, rows, columns, sizeof(T));
}

/// Calls `routine(work, &size)` to ask for the best size of workspace, and then again with such a workspace.
template <class T>
void with_workspace(const auto& routine) {
  T best = 0;
  int size = -1;
  routine(&best, &size);
  // The answer is a floating-point number, which may have been rounded down.
  const double enough = std::ceil(static_cast<double>(std::real(best)) * (1 + 0x1p-22));
  size = static_cast<int>(std::clamp<double>(enough, 1, std::numeric_limits<int>::max()));
  const Scratch<T> work(size);
  routine(work.data(), &size);
}

}  // namespace kiln::detail::linalg_kernels::lapack
