// LU, Cholesky and substitution. Included once for each target.
#if defined(KILN_LINALG_ELIMINATION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_LINALG_ELIMINATION_INL_H
#undef KILN_LINALG_ELIMINATION_INL_H
#else
#define KILN_LINALG_ELIMINATION_INL_H
#endif

#include <cstdint>

#include "linalg/kernels/methods.h"
#include "linalg/kernels/pivots.h"
#include "linalg/kernels/small/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::linalg_kernels::small::HWY_NAMESPACE {

/// `swap_with_pivot` for the `Width` columns from `first` on, whose part of row `k` stays in registers.
template <int Width, class T>
HWY_INLINE void swap_in_columns(Matrix<T> a, std::int64_t k, Vector<T> pivot, std::int64_t first) {
  Vector<T> top[Width];
  for (int j = 0; j < Width; ++j) top[j] = a(k, first + j);
  // Skipping the rows that no lane names would cost more in mispredicted branches.
  Vector<T> row = splat(static_cast<T>(k));
  for (std::int64_t i = k + 1; i < a.rows; ++i) {
    row = row + splat<T>(1);
    const Mask<T> chosen = pivot == row;
    for (int j = 0; j < Width; ++j) {
      const Vector<T> other = a(i, first + j);
      a(i, first + j) = hn::IfThenElse(chosen, top[j], other);
      top[j] = hn::IfThenElse(chosen, other, top[j]);
    }
  }
  for (int j = 0; j < Width; ++j) a(k, first + j) = top[j];
}

/// Exchanges row `k` with the one that `pivot` names in each lane, which is no earlier.
template <class T>
HWY_INLINE void swap_with_pivot(Matrix<T> a, std::int64_t k, Vector<T> pivot) {
  if (k + 1 == a.rows) return;
  std::int64_t j = 0;
  for (; j + 4 <= a.columns; j += 4) swap_in_columns<4>(a, k, pivot, j);
  for (; j < a.columns; ++j) swap_in_columns<1>(a, k, pivot, j);
}

/// The first row from `k` on that has the largest magnitude in column `k`.
template <class T>
HWY_INLINE Vector<T> choose_pivot(Matrix<T> a, std::int64_t k) {
  Vector<T> row = splat(static_cast<T>(k));
  Vector<T> pivot = row;
  Vector<T> largest = hn::Abs(a(k, k));
  for (std::int64_t i = k + 1; i < a.rows; ++i) {
    const Vector<T> magnitude = hn::Abs(a(i, k));
    row = row + splat<T>(1);
    pivot = hn::IfThenElse(magnitude > largest, row, pivot);
    largest = hn::Max(largest, magnitude);
  }
  return pivot;
}

/// Those of the `suspects` in which `has_lost_a_pivot` holds.
template <class T>
HWY_NOINLINE Mask<T> confirmed_singular(Matrix<T> factors, Mask<T> suspects) {
  constexpr std::int64_t width = sizeof(Vector<T>) / sizeof(T);
  HWY_ALIGN T verdicts[width] = {};
  hn::Store(hn::IfThenElseZero(suspects, splat<T>(1)), Tag<T>(), verdicts);
  StridedLu<T> lane = {reinterpret_cast<const T*>(factors.data), HWY_MIN(factors.rows, factors.columns),
                       factors.row_stride * width, factors.column_stride * width};
  for (T& verdict : verdicts) {
    if (verdict != 0 && !has_lost_a_pivot(lane)) verdict = 0;
    ++lane.data;
  }
  return hn::Load(Tag<T>(), verdicts) == splat<T>(1);
}

/// Replaces `a` with L and U. Returns the lanes that have a pivot that is zero or noise.
template <class T>
HWY_INLINE Mask<T> factor_lu(Matrix<T> a, Matrix<T> pivots) {
  Mask<T> suspects = no_lanes<T>();
  for (std::int64_t k = 0; k < pivots.rows; ++k) {
    pivots[k] = choose_pivot(a, k);
    swap_with_pivot(a, k, pivots[k]);

    Vector<T> above = splat<T>(0);
    for (std::int64_t i = 0; i < k; ++i) above = hn::Max(above, hn::Abs(a(i, k)));
    suspects = hn::Or(suspects, hn::Abs(a(k, k)) <= splat(suspect_pivot<T>(pivots.rows)) * above);

    // Only zeros lie below a zero pivot. A reciprocal could overflow where the quotients do not.
    const Vector<T> divisor = hn::IfThenElse(a(k, k) == splat<T>(0), splat<T>(1), a(k, k));
    for (std::int64_t i = k + 1; i < a.rows; ++i) {
      const Vector<T> multiplier = a(i, k) / divisor;
      a(i, k) = multiplier;
      for (std::int64_t j = k + 1; j < a.columns; ++j) a(i, j) = hn::NegMulAdd(multiplier, a(k, j), a(i, j));
    }
  }
  return any<T>(suspects) ? confirmed_singular(a, suspects) : suspects;
}

/// Solves op(A) X = B in place.
template <class T>
HWY_INLINE void substitute(Matrix<T> a, Triangle triangle, Transpose transpose, Matrix<T> x) {
  if (transpose != Transpose::no) a = a.transposed();
  // With its rows and columns reversed, an upper triangle is a lower one.
  if (triangle.upper == (transpose == Transpose::no)) {
    a = {&a(a.rows - 1, a.rows - 1), a.rows, a.rows, -a.row_stride, -a.column_stride};
    x = {&x(x.rows - 1, 0), x.rows, x.columns, -x.row_stride, x.column_stride};
  }
  for (std::int64_t i = 0; i < x.rows; ++i) {
    for (std::int64_t j = 0; j < x.columns; ++j) {
      Vector<T> rest = x(i, j);
      for (std::int64_t k = 0; k < i; ++k) rest = hn::NegMulAdd(a(i, k), x(k, j), rest);
      x(i, j) = triangle.unit ? rest : rest / a(i, i);
    }
  }
}

template <class T>
HWY_INLINE void substitute_lu(Matrix<T> factors, Matrix<T> pivots, Transpose transpose, Matrix<T> x) {
  const bool plain = transpose == Transpose::no;
  for (std::int64_t k = 0; plain && k < x.rows; ++k) swap_with_pivot(x, k, pivots[k]);
  substitute(factors, {.upper = !plain, .unit = plain}, transpose, x);
  substitute(factors, {.upper = plain, .unit = !plain}, transpose, x);
  for (std::int64_t k = x.rows - 1; !plain && k >= 0; --k) swap_with_pivot(x, k, pivots[k]);
}

/// Replaces the lower triangle of `a` with L. Returns the lanes that are not positive definite.
template <class T>
HWY_INLINE Mask<T> factor_cholesky(Matrix<T> a) {
  Mask<T> indefinite = no_lanes<T>();
  for (std::int64_t j = 0; j < a.rows; ++j) {
    Vector<T> pivot = a(j, j);
    for (std::int64_t k = 0; k < j; ++k) pivot = hn::NegMulAdd(a(j, k), a(j, k), pivot);
    indefinite = hn::Or(indefinite, hn::Not(pivot > splat<T>(0)));
    const Vector<T> root = hn::Sqrt(pivot);
    a(j, j) = root;
    for (std::int64_t i = j + 1; i < a.rows; ++i) {
      Vector<T> rest = a(i, j);
      for (std::int64_t k = 0; k < j; ++k) rest = hn::NegMulAdd(a(i, k), a(j, k), rest);
      a(i, j) = rest / root;
    }
  }
  return indefinite;
}

}  // namespace kiln::detail::linalg_kernels::small::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
