// QR by Householder reflections. Included once for each target.
//
// Reflection k is I - tau[k] v v^T, where v is zero above row k, 1 in it, and below it what the factored matrix holds
// under its diagonal.
#if defined(KILN_LINALG_HOUSEHOLDER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_LINALG_HOUSEHOLDER_INL_H
#undef KILN_LINALG_HOUSEHOLDER_INL_H
#else
#define KILN_LINALG_HOUSEHOLDER_INL_H
#endif

#include <cstdint>

#include "linalg/kernels/small/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::linalg_kernels::small::HWY_NAMESPACE {

/// Applies reflection `k` of `factored` to the columns of `x` from `first` on.
template <class T>
HWY_INLINE void reflect(Matrix<T> factored, std::int64_t k, Vector<T> tau, Matrix<T> x, std::int64_t first) {
  for (std::int64_t j = first; j < x.columns; ++j) {
    Vector<T> product = x(k, j);
    for (std::int64_t i = k + 1; i < x.rows; ++i) product = hn::MulAdd(factored(i, k), x(i, j), product);
    const Vector<T> amount = tau * product;
    x(k, j) = x(k, j) - amount;
    for (std::int64_t i = k + 1; i < x.rows; ++i) x(i, j) = hn::NegMulAdd(amount, factored(i, k), x(i, j));
  }
}

/// Makes the reflection that clears column `k` below the diagonal, and returns its tau. As in LAPACK, it is the
/// identity if only zeros are there, and otherwise it changes the sign of the diagonal element.
template <class T>
HWY_INLINE Vector<T> make_reflection(Matrix<T> a, std::int64_t k) {
  Vector<T> largest = splat<T>(0);
  for (std::int64_t i = k + 1; i < a.rows; ++i) largest = hn::Max(largest, hn::Abs(a(i, k)));
  const Mask<T> needed = largest > splat<T>(0);
  const Vector<T> scale = unit_scale<T>(hn::Max(largest, hn::Abs(a(k, k))));

  const Vector<T> head = a(k, k) * scale;
  Vector<T> squares = head * head;
  for (std::int64_t i = k + 1; i < a.rows; ++i) squares = hn::MulAdd(a(i, k) * scale, a(i, k) * scale, squares);
  const Vector<T> norm = hn::CopySign(hn::Sqrt(squares), head);

  const Vector<T> reciprocal = hn::IfThenElseZero(needed, splat<T>(1) / (head + norm));
  for (std::int64_t i = k + 1; i < a.rows; ++i) a(i, k) = a(i, k) * scale * reciprocal;
  a(k, k) = hn::IfThenElse(needed, hn::Neg(norm) / scale, a(k, k));
  return hn::IfThenElseZero(needed, (head + norm) / norm);
}

/// Replaces `a` with R and the reflections.
template <class T>
HWY_NOINLINE void factor_qr(Matrix<T> a, Matrix<T> tau) {
  for (std::int64_t k = 0; k < tau.rows; ++k) {
    tau[k] = make_reflection(a, k);
    reflect(a, k, tau[k], a, k + 1);
  }
}

/// Fills `q` with the leading columns of the product of the reflections.
template <class T>
HWY_NOINLINE void form_q(Matrix<T> factored, Matrix<T> tau, Matrix<T> q) {
  set_identity(q);
  for (std::int64_t k = tau.rows - 1; k >= 0; --k) reflect(factored, k, tau[k], q, k);
}

}  // namespace kiln::detail::linalg_kernels::small::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
