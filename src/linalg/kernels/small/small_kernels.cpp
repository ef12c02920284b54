// The functions of kernels.h on groups of small matrices.
#include "linalg/kernels/small/small_kernels.h"

#include <cstdint>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "linalg/kernels/small/small_kernels.cpp"
#include <hwy/foreach_target.h>

#include "linalg/kernels/small/elimination-inl.h"
#include "linalg/kernels/small/group-inl.h"
#include "linalg/kernels/small/householder-inl.h"
#include "linalg/kernels/small/jacobi-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::linalg_kernels::small::HWY_NAMESPACE {
namespace {

static_assert(max_elements <= max_order * max_order);

template <class T>
void solve(const Matrices& in, const Sides& sides, void* factors, std::int32_t* pivots, Status* status) {
  const std::int64_t m = in.rows, n = in.columns, size = m * (n + sides.columns + 1);
  Group<T>::for_each(in, status, n * size, size, [&](Group<T>& group) HWY_ATTR {
    const Matrix<T> a = group.load(in.data, m, n);
    const Matrix<T> rows = group.take(HWY_MIN(m, n), 1);
    group.set_aside_non_finite(a);
    group.report(factor_lu(a, rows), Status::singular);
    if (sides.columns > 0) {
      const Matrix<T> x = group.load(sides.b, n, sides.columns);
      substitute_lu(a, rows, Transpose::no, x);
      group.store(x, sides.x);
    }
    group.store(a, factors);
    group.store_pivots(rows, pivots);
  });
}

template <class T>
void solve_lu(const Matrices& in, const std::int32_t* pivots, Transpose transpose, const Sides& sides) {
  const std::int64_t n = in.rows, size = n * (n + sides.columns + 1);
  Group<T>::for_each(in, nullptr, n * size, size, [&](Group<T>& group) HWY_ATTR {
    const Matrix<T> factors = group.load(in.data, n, n);
    const Matrix<T> x = group.load(sides.b, n, sides.columns);
    substitute_lu(factors, group.load_pivots(pivots, n), transpose, x);
    group.store(x, sides.x);
  });
}

template <class T>
void solve_triangular(const Matrices& in, Triangle triangle, Transpose transpose, const Sides& sides, Status* status) {
  const std::int64_t n = in.rows, size = n * (n + sides.columns);
  Group<T>::for_each(in, status, n * size, size, [&](Group<T>& group) HWY_ATTR {
    const Matrix<T> a = group.load(in.data, n, n);
    clear_above_diagonal(triangle.upper ? a.transposed() : a);
    for (std::int64_t i = 0; triangle.unit && i < n; ++i) a(i, i) = splat<T>(1);
    group.set_aside_non_finite(a);
    Mask<T> singular = no_lanes<T>();
    for (std::int64_t i = 0; i < n; ++i) singular = hn::Or(singular, a(i, i) == splat<T>(0));
    group.report(singular, Status::singular);
    if (sides.columns == 0) return;
    const Matrix<T> x = group.load(sides.b, n, sides.columns);
    substitute(a, triangle, transpose, x);
    group.store(x, sides.x);
  });
}

template <class T>
void cholesky(const Matrices& in, void* l, Status* status) {
  const std::int64_t n = in.rows;
  Group<T>::for_each(in, status, n * n * n, n * n, [&](Group<T>& group) HWY_ATTR {
    const Matrix<T> a = group.load(in.data, n, n);
    clear_above_diagonal(a);
    group.set_aside_non_finite(a);
    group.report(factor_cholesky(a), Status::indefinite);
    group.store(a, l);
  });
}

template <class T>
void qr(const Matrices& in, bool complete, void* q, void* r, Status* status) {
  const std::int64_t m = in.rows, n = in.columns, k = HWY_MIN(m, n), inner = complete ? m : k;
  Group<T>::for_each(in, status, 4 * m * n * k, m * (n + inner) + k, [&](Group<T>& group) HWY_ATTR {
    Matrix<T> a = group.load(in.data, m, n);
    const Matrix<T> tau = group.take(k, 1);
    group.set_aside_non_finite(a);
    factor_qr(a, tau);
    if (q != nullptr) {
      const Matrix<T> product = group.take(m, inner);
      form_q(a, tau, product);
      group.store(product, q);
    }
    a.rows = inner;
    clear_above_diagonal(a.transposed());
    group.store(a, r);
  });
}

/// Gives the singular values of a matrix that is not wide. Unless `u` and `v` have no rows, it also fills them.
template <class T>
HWY_INLINE void decompose_tall(Group<T>& group, Matrix<T> a, Matrix<T> u, Matrix<T> s, Matrix<T> v) {
  const Vector<T> factor = scale_for_jacobi(a);
  set_identity(v);
  // A computed product of two columns has an error of this order.
  const T tolerance = static_cast<T>(a.rows) * Limits<T>::epsilon() * Limits<T>::epsilon();
  const OneSided<T> method = {a, v};
  group.report(sweep_until_converged(a.columns, tolerance, method), Status::no_convergence);
  for (std::int64_t j = 0; j < a.columns; ++j) s[j] = hn::Sqrt(method.plane(j, j).off);
  sort_columns(s, true, a, v);
  for (std::int64_t j = 0; j < a.columns; ++j) s[j] = unscaled<T>(s[j], factor);
  if (u.rows == 0) return;

  // The columns are now U diag(s). Unlike a division by their norms, QR makes U orthonormal whatever the rank.
  unsign_zeros(a);
  unsign_zeros(v);
  const Matrix<T> tau = group.take(a.columns, 1);
  factor_qr(a, tau);
  form_q(a, tau, u);
  for (std::int64_t j = 0; j < a.columns; ++j) {
    const Vector<T> sign = hn::CopySign(splat<T>(1), a(j, j));
    for (std::int64_t i = 0; i < u.rows; ++i) u(i, j) = u(i, j) * sign;
  }
}

template <class T>
void svd(const Matrices& in, bool full, void* u, void* s, void* vh, Status* status) {
  const std::int64_t m = in.rows, n = in.columns, k = HWY_MIN(m, n);
  Group<T>::for_each(in, status, 40 * m * n * k, m * n + m * m + n * n + 2 * k, [&](Group<T>& group) HWY_ATTR {
    const Matrix<T> a = group.load(in.data, m, n);
    const Matrix<T> left = group.take(u != nullptr ? m : 0, full ? m : k);
    const Matrix<T> right = group.take(full ? n : k, u != nullptr ? n : 0);
    const Matrix<T> values = group.take(k, 1);
    group.set_aside_non_finite(a);
    const bool tall = m >= n;
    decompose_tall(group, tall ? a : a.transposed(), tall ? left : right.transposed(), values,
                   tall ? right.transposed() : left);
    group.store(left, u);
    group.store(values, s);
    group.store(right, vh);
  });
}

template <class T>
void eigh(const Matrices& in, void* values, void* vectors, Status* status) {
  const std::int64_t n = in.rows;
  Group<T>::for_each(in, status, 30 * n * n * n, 2 * n * n + n, [&](Group<T>& group) HWY_ATTR {
    const Matrix<T> a = group.load(in.data, n, n);
    const Matrix<T> v = group.take(vectors != nullptr ? n : 0, n);
    const Matrix<T> diagonal = group.take(n, 1);
    clear_above_diagonal(a);
    group.set_aside_non_finite(a);
    const Vector<T> factor = scale_for_jacobi(a);
    set_identity(v);
    constexpr T tolerance = Limits<T>::epsilon() * Limits<T>::epsilon();
    group.report(sweep_until_converged(n, tolerance, TwoSided<T>{a, v}), Status::no_convergence);
    for (std::int64_t i = 0; i < n; ++i) diagonal[i] = unscaled<T>(a(i, i), factor);
    sort_columns(diagonal, false, v, group.take(0, n));
    unsign_zeros(diagonal);
    unsign_zeros(v);
    group.store(diagonal, values);
    group.store(v, vectors);
  });
}

template <class T>
constexpr Methods methods_in = {solve<T>, solve_lu<T>, solve_triangular<T>, cholesky<T>, qr<T>, svd<T>, eigh<T>};

const Methods* choose_methods(DType dtype) { return dtype == DType::f32 ? &methods_in<float> : &methods_in<double>; }

}  // namespace
}  // namespace kiln::detail::linalg_kernels::small::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::linalg_kernels::small {

HWY_EXPORT(choose_methods);

const Methods& methods(DType dtype) { return *HWY_DYNAMIC_DISPATCH(choose_methods)(dtype); }

}  // namespace kiln::detail::linalg_kernels::small
#endif
