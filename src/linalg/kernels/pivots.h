// Decides from an LU factorization whether a matrix is singular.
//
// Rounding seldom leaves a singular matrix with a pivot of zero, and leaves a badly scaled one with tiny pivots that
// are sound. So a pivot is compared with the rounding errors that have reached it. Scaling a row or a column scales
// both alike.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <type_traits>

namespace kiln::detail::linalg_kernels {

/// A pivot that exceeds this share of every element above it is taken for sound, so most matrices need no closer look.
/// The rounding errors grow with the `order`.
template <class Real>
constexpr Real suspect_pivot(std::int64_t order) {
  constexpr Real least = std::is_same_v<Real, float> ? Real{0x1p-9} : Real{0x1p-26};
  return least * static_cast<Real>(std::clamp<std::int64_t>(order / 32, 1, 32));
}

/// Within a factor of 1.5 of the absolute value.
template <class T>
auto cheap_magnitude(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::abs(x);
  } else {
    return std::abs(x.real()) + std::abs(x.imag());
  }
}

/// The leading square of the factors that `lu` gives.
template <class T>
struct StridedLu {
  T operator()(std::int64_t i, std::int64_t j) const { return data[i * row_stride + j * column_stride]; }

  const T* data;
  std::int64_t order;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// Whether a pivot is zero, or no larger than its rounding errors. It costs a few passes over the factors at most.
template <class T>
bool has_lost_a_pivot(const StridedLu<T>& factors);

}  // namespace kiln::detail::linalg_kernels
