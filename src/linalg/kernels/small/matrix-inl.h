// Matrices whose elements are vectors, and what all the kernels do with them. Included once for each target.
#if defined(KILN_LINALG_MATRIX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_LINALG_MATRIX_INL_H
#undef KILN_LINALG_MATRIX_INL_H
#else
#define KILN_LINALG_MATRIX_INL_H
#endif

#include <cstdint>
#include <limits>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::linalg_kernels::small::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using cpu::HWY_NAMESPACE::lanes;
using cpu::HWY_NAMESPACE::splat;
using cpu::HWY_NAMESPACE::Tag;
using cpu::HWY_NAMESPACE::Vector;

template <class T>
using Mask = hn::Mask<Tag<T>>;

template <class T>
using Limits = std::numeric_limits<T>;

template <class T>
HWY_INLINE Mask<T> no_lanes() {
  return hn::FirstN(Tag<T>(), 0);
}

template <class T>
HWY_INLINE bool any(Mask<T> mask) {
  return !hn::AllFalse(Tag<T>(), mask);
}

/// A view of one matrix in each lane.
template <class T>
struct Matrix {
  Vector<T>* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t column_stride;

  HWY_INLINE Vector<T>& operator()(std::int64_t i, std::int64_t j) const {
    return data[i * row_stride + j * column_stride];
  }
  /// Counts elements as they are stored.
  HWY_INLINE Vector<T>& operator[](std::int64_t i) const { return data[i]; }
  HWY_INLINE std::int64_t size() const { return rows * columns; }
  HWY_INLINE Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
};

template <class T>
HWY_INLINE void set_identity(Matrix<T> a) {
  for (std::int64_t i = 0; i < a.size(); ++i) a[i] = splat<T>(0);
  for (std::int64_t i = 0; i < HWY_MIN(a.rows, a.columns); ++i) a(i, i) = splat<T>(1);
}

template <class T>
HWY_INLINE void clear_above_diagonal(Matrix<T> a) {
  for (std::int64_t j = 1; j < a.columns; ++j) {
    for (std::int64_t i = 0; i < HWY_MIN(j, a.rows); ++i) a(i, j) = splat<T>(0);
  }
}

/// Exchanges two rows in the chosen lanes.
template <class T>
HWY_INLINE void swap_rows(Matrix<T> a, std::int64_t p, std::int64_t q, Mask<T> chosen) {
  for (std::int64_t j = 0; j < a.columns; ++j) {
    const Vector<T> x = a(p, j);
    const Vector<T> y = a(q, j);
    a(p, j) = hn::IfThenElse(chosen, y, x);
    a(q, j) = hn::IfThenElse(chosen, x, y);
  }
}

/// The power of two that brings a magnitude near 1: into [1, 4) if it is normal. Its reciprocal is a normal number too.
template <class T>
HWY_INLINE Vector<T> unit_scale(Vector<T> magnitude) {
  constexpr T largest = 1 / Limits<T>::min();
  const hn::RebindToUnsigned<Tag<T>> bits;
  const Vector<T> clamped = hn::Min(hn::Max(magnitude, splat(Limits<T>::min())), splat(largest));
  const auto exponent = hn::BitCast(bits, hn::And(clamped, splat(Limits<T>::infinity())));
  return hn::BitCast(Tag<T>(), hn::BitCast(bits, splat(2 * largest)) - exponent);
}

}  // namespace kiln::detail::linalg_kernels::small::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
