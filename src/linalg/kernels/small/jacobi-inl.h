// Jacobi's methods: two-sided for symmetric eigenproblems, and one-sided for singular values. Included once for each
// target.
//
// Sweeps go on until every lane has converged. Those that have get rotations by an angle of zero, which can change only
// the sign of a zero. Nothing here depends on that sign, and `unsign_zeros` removes it afterwards.
#if defined(KILN_LINALG_JACOBI_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_LINALG_JACOBI_INL_H
#undef KILN_LINALG_JACOBI_INL_H
#else
#define KILN_LINALG_JACOBI_INL_H
#endif

#include <cstdint>

#include "linalg/kernels/small/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::linalg_kernels::small::HWY_NAMESPACE {

/// Most matrices take fewer than ten.
inline constexpr int max_sweeps = 60;

/// The largest order that the functions below take.
inline constexpr std::int64_t max_order = 16;

/// A matrix is scaled until its largest element is near this, so that sums of squares use the whole range of `T`.
template <class T>
inline constexpr T working_magnitude = static_cast<T>(sizeof(T) == 4 ? 0x1p56 : 0x1p504);

/// Scales `a` by powers of two, and returns what `unscaled` needs to undo that.
template <class T>
HWY_INLINE Vector<T> scale_for_jacobi(Matrix<T> a) {
  Vector<T> largest = splat<T>(0);
  for (std::int64_t i = 0; i < a.size(); ++i) largest = hn::Max(largest, hn::Abs(a[i]));
  const Vector<T> scale = unit_scale<T>(largest);
  for (std::int64_t i = 0; i < a.size(); ++i) a[i] = a[i] * scale * splat(working_magnitude<T>);
  return splat<T>(1) / scale;
}

template <class T>
HWY_INLINE Vector<T> unscaled(Vector<T> value, Vector<T> factor) {
  return value * splat(1 / working_magnitude<T>) * factor;
}

template <class T>
HWY_INLINE void unsign_zeros(Matrix<T> a) {
  for (std::int64_t i = 0; i < a.size(); ++i) a[i] = a[i] + splat<T>(0);
}

/// A plane rotation of columns `p` and `q`.
template <class T>
struct Rotation {
  Vector<T> sine = {};
  Vector<T> tangent = {};
  Vector<T> half_tangent = {};
  std::int64_t p = 0;
  std::int64_t q = 0;

  /// This form adds a correction to each element, so a small angle rounds less than with a cosine.
  HWY_INLINE void apply(Vector<T>& first, Vector<T>& second) const {
    const Vector<T> x = first;
    const Vector<T> y = second;
    first = hn::NegMulAdd(sine, hn::MulAdd(half_tangent, x, y), x);
    second = hn::MulAdd(sine, hn::NegMulAdd(half_tangent, y, x), y);
  }

  HWY_INLINE void apply(Matrix<T> a) const {
    for (std::int64_t i = 0; i < a.rows; ++i) apply(a(i, p), a(i, q));
  }
};

/// The symmetric matrix [[first, off], [off, second]].
template <class T>
struct Plane {
  Vector<T> first = {};
  Vector<T> second = {};
  Vector<T> off = {};
};

/// Sets the angle that makes `plane` diagonal, and returns the lanes that need it. The others get an angle of zero:
/// there `off` squared is at most `tolerance` times the product of the diagonal, or is far too small to matter.
template <class T>
HWY_INLINE Mask<T> choose_angle(Plane<T> plane, T tolerance, Rotation<T>& rotation) {
  constexpr T cube = Limits<T>::epsilon() * Limits<T>::epsilon() * Limits<T>::epsilon();
  constexpr T negligible = cube * Limits<T>::epsilon() * Limits<T>::epsilon();
  const Vector<T> scale = unit_scale<T>(hn::Max(hn::Max(hn::Abs(plane.first), hn::Abs(plane.second)),
                                                hn::Max(hn::Abs(plane.off), splat(Limits<T>::min() / cube))));
  const Vector<T> a = plane.first * scale;
  const Vector<T> b = plane.second * scale;
  const Vector<T> off = plane.off * scale;
  const Mask<T> needed = off * off > hn::MulAdd(hn::Abs(a * b), splat(tolerance), splat(negligible));

  // The tangent is `opposite / adjacent`, the smaller root of its quadratic equation.
  const Vector<T> gap = (b - a) * splat(T{0.5});
  const Vector<T> opposite = hn::IfThenElseZero(needed, hn::IfThenElse(b < a, hn::Neg(off), off));
  const Vector<T> adjacent =
      hn::IfThenElse(needed, hn::Abs(gap) + hn::Sqrt(hn::MulAdd(gap, gap, off * off)), splat<T>(1));
  const Vector<T> hypotenuse = hn::Sqrt(hn::MulAdd(adjacent, adjacent, opposite * opposite));
  rotation.sine = opposite / hypotenuse;
  rotation.tangent = opposite / adjacent;
  rotation.half_tangent = opposite / (adjacent + hypotenuse);
  return needed;
}

/// Makes sweeps over all pairs of `n` columns, and returns the lanes that did not converge. As in a tournament, the
/// pairs of a round are disjoint, so the long computations of their angles can overlap.
template <class T, class Method>
HWY_INLINE Mask<T> sweep_until_converged(std::int64_t n, T tolerance, const Method method) {
  const std::int64_t rounds = n - 1 + n % 2;
  Rotation<T> rotations[max_order / 2] = {};
  Mask<T> active = no_lanes<T>();
  for (int sweep = 0; sweep < max_sweeps; ++sweep) {
    active = no_lanes<T>();
    for (std::int64_t round = 0; round < rounds; ++round) {
      Rotation<T>* end = rotations;
      for (std::int64_t table = n % 2; table <= rounds / 2; ++table) {
        const std::int64_t one = round + table - (round + table < rounds ? 0 : rounds);
        const std::int64_t other = table == 0 ? rounds : round - table + (round < table ? rounds : 0);
        end->p = HWY_MIN(one, other);
        end->q = HWY_MAX(one, other);
        const Mask<T> needed = choose_angle(method.plane(end->p, end->q), tolerance, *end);
        active = hn::Or(active, needed);
        end += any<T>(needed) ? 1 : 0;
      }
      for (const Rotation<T>* each = rotations; each != end; ++each) method.rotate(*each);
    }
    if (!any<T>(active)) break;
  }
  return active;
}

/// Makes the symmetric matrix in the lower triangle of `a` diagonal. `vectors`, which may have no rows, is rotated too.
template <class T>
struct TwoSided {
  Matrix<T> a;
  Matrix<T> vectors;

  HWY_INLINE Plane<T> plane(std::int64_t p, std::int64_t q) const { return {a(p, p), a(q, q), a(q, p)}; }

  HWY_INLINE void rotate(const Rotation<T> rotation) const {
    const std::int64_t p = rotation.p;
    const std::int64_t q = rotation.q;
    const Plane<T> old = plane(p, q);
    // The loop also spoils the three elements of the plane, which costs less than skipping them.
    for (std::int64_t k = 0; k < a.rows; ++k) {
      rotation.apply(a(HWY_MAX(k, p), HWY_MIN(k, p)), a(HWY_MAX(k, q), HWY_MIN(k, q)));
    }
    a(p, p) = hn::NegMulAdd(rotation.tangent, old.off, old.first);
    a(q, q) = hn::MulAdd(rotation.tangent, old.off, old.second);
    a(q, p) = hn::IfThenElseZero(rotation.tangent == splat<T>(0), old.off);
    rotation.apply(vectors);
  }
};

/// Makes the columns of `a` orthogonal. `vectors`, which may have no rows, is rotated too.
template <class T>
struct OneSided {
  Matrix<T> a;
  Matrix<T> vectors;

  HWY_INLINE Plane<T> plane(std::int64_t p, std::int64_t q) const {
    Plane<T> sums = {splat<T>(0), splat<T>(0), splat<T>(0)};
    for (std::int64_t i = 0; i < a.rows; ++i) {
      sums.first = hn::MulAdd(a(i, p), a(i, p), sums.first);
      sums.second = hn::MulAdd(a(i, q), a(i, q), sums.second);
      sums.off = hn::MulAdd(a(i, p), a(i, q), sums.off);
    }
    return sums;
  }

  HWY_INLINE void rotate(const Rotation<T> rotation) const {
    rotation.apply(a);
    rotation.apply(vectors);
  }
};

/// Sorts `values`, and moves the columns of two matrices with them.
template <class T>
HWY_NOINLINE void sort_columns(Matrix<T> values, bool descending, Matrix<T> a, Matrix<T> b) {
  for (std::int64_t p = 0; p < values.rows; ++p) {
    for (std::int64_t q = p + 1; q < values.rows; ++q) {
      const Mask<T> chosen = descending ? values[p] < values[q] : values[q] < values[p];
      if (!any<T>(chosen)) continue;
      swap_rows(values, p, q, chosen);
      swap_rows(a.transposed(), p, q, chosen);
      swap_rows(b.transposed(), p, q, chosen);
    }
  }
}

}  // namespace kiln::detail::linalg_kernels::small::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
