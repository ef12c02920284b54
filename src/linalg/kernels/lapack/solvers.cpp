// LU, Cholesky and triangular systems. LAPACK sees a row-major matrix as its transpose, which often saves a copy.
#include <algorithm>
#include <numeric>

#include "linalg/kernels/lapack/arrays.h"
#include "linalg/kernels/lapack/batch.h"
#include "linalg/kernels/lapack/lapack.h"
#include "linalg/kernels/pivots.h"

namespace kiln::detail::linalg_kernels::lapack {
namespace {

/// Whether any of the first `k` pivots of the column-major `factors` is lost in its rounding errors.
template <class T>
bool has_noisy_pivot(const T* factors, std::int64_t m, std::int64_t k) {
  for (std::int64_t j = 0; j < k; ++j) {
    const T* column = factors + j * m;
    const Real<T> harmless = cheap_magnitude(column[j]) / suspect_pivot<Real<T>>(k);
    Real<T> suspect = harmless == 0 ? 1 : 0;
    for (std::int64_t i = 0; i < j; ++i) suspect = cheap_magnitude(column[i]) >= harmless ? 1 : suspect;
    if (suspect != 0) return has_lost_a_pivot<T>({factors, k, 1, m});
  }
  return false;
}

template <class T>
Status solve_one(const T* a, int m, int n, int columns, const T* b, T* x, T* factors, std::int32_t* pivots) {
  const int k = std::min(m, n);
  if (!all_finite(a, m * n)) {
    fill_with_nan(x, n * columns);
    fill_with_nan(factors, m * n);
    if (pivots != nullptr) std::iota(pivots, pivots + k, 0);
    return Status::not_finite;
  }
  const Scratch<T> work(m * n);
  const Scratch<int> swaps(k);
  int info = 0;
  transpose(a, n, work.data(), m, n);
  routine<T>(sgetrf_, dgetrf_, cgetrf_, zgetrf_)(&m, &n, work.data(), &m, swaps.data(), &info);
  if (factors != nullptr) transpose(work.data(), m, factors, n, m);
  for (int i = 0; pivots != nullptr && i < k; ++i) pivots[i] = swaps[i] - 1;
  if (columns > 0) {
    const Scratch<T> sides(n * columns);
    transpose(b, columns, sides.data(), n, columns);
    routine<T>(sgetrs_, dgetrs_, cgetrs_, zgetrs_)("N", &n, &columns, work.data(), &n, swaps.data(), sides.data(), &n,
                                                   &info, 1);
    transpose(sides.data(), n, x, columns, n);
  }
  return has_noisy_pivot(work.data(), m, k) ? Status::singular : Status::ok;
}

/// Solves op(A) X = B in place. To LAPACK that is X^T op(A^T) = B^T, with the other triangle.
template <class T>
void substitute(const T* a, int n, Triangle triangle, Transpose transpose, T* x, int columns) {
  const Letter op = transpose == Transpose::no ? "N" : (transpose == Transpose::conjugate && is_complex<T> ? "C" : "T");
  const T one = 1;
  routine<T>(strsm_, dtrsm_, ctrsm_, ztrsm_)("R", triangle.upper ? "L" : "U", op, triangle.unit ? "U" : "N", &columns,
                                             &n, &one, a, &n, x, &columns, 1, 1, 1, 1);
}

template <class T>
void solve_lu_one(const T* factors, int n, const std::int32_t* pivots, Transpose transpose, T* x, int columns) {
  const auto swap_row = [&](int i) {
    if (pivots[i] != i) std::swap_ranges(x + i * columns, x + (i + 1) * columns, x + pivots[i] * columns);
  };
  const bool plain = transpose == Transpose::no;
  for (int i = 0; plain && i < n; ++i) swap_row(i);
  for (const bool upper : {!plain, plain}) substitute(factors, n, {upper, !upper}, transpose, x, columns);
  for (int i = n - 1; !plain && i >= 0; --i) swap_row(i);
}

template <class T>
Status status_of_triangle(const T* a, std::int64_t n, Triangle triangle) {
  Status status = Status::ok;
  for (std::int64_t i = 0; i < n; ++i) {
    const T* diagonal = a + i * n + i;
    const bool finite = triangle.upper ? all_finite(diagonal + 1, n - 1 - i) : all_finite(diagonal - i, i);
    if (!finite || !(triangle.unit || all_finite(diagonal, 1))) return Status::not_finite;
    if (!triangle.unit && *diagonal == T{0}) status = Status::singular;
  }
  return status;
}

/// LAPACK sees the upper triangle of conj(A), and its factor U is what L looks like to it.
template <class T>
Status cholesky_one(const T* a, int n, T* l) {
  if (!hermitian_is_finite(a, n)) {
    fill_with_nan(l, n * n);
    return Status::not_finite;
  }
  for (int i = 0; i < n; ++i) {
    T* diagonal = std::copy_n(a + i * n, i, l + i * n);
    *diagonal = std::real(a[i * n + i]);
    std::fill_n(diagonal + 1, n - 1 - i, T{0});
  }
  int info = 0;
  routine<T>(spotrf_, dpotrf_, cpotrf_, zpotrf_)("U", &n, l, &n, &info, 1);
  // The factor of an indefinite matrix can overflow, and OpenBLAS takes the NaN that follows for a positive pivot.
  return info == 0 && all_finite(l + n * n - 1, 1) ? Status::ok : Status::indefinite;
}

void check_system(const char* operation, const Matrices& a, const Sides& sides) {
  check_size(operation, a, static_cast<double>(a.rows) * static_cast<double>(sides.columns));
}

}  // namespace

void solve(const Matrices& a, const Sides& sides, void* factors, std::int32_t* pivots, Status* status) {
  check_system(sides.columns > 0 ? "solve" : "lu", a, sides);
  const auto m = static_cast<int>(a.rows), n = static_cast<int>(a.columns), columns = static_cast<int>(sides.columns);
  with_element_type(a.dtype, [&]<class T>() {
    for_each_matrix(a, columns, [&](std::int64_t i) {
      status[i] = solve_one(item<T>(a.data, i, m * n), m, n, columns, item<T>(sides.b, i, n * columns),
                            item<T>(sides.x, i, n * columns), item<T>(factors, i, m * n),
                            item<std::int32_t>(pivots, i, std::min(m, n)));
    });
  });
}

void solve_lu(const Matrices& factors, const std::int32_t* pivots, Transpose transpose, const Sides& sides) {
  check_system("solve", factors, sides);
  const auto n = static_cast<int>(factors.rows), columns = static_cast<int>(sides.columns);
  with_element_type(factors.dtype, [&]<class T>() {
    for_each_matrix(factors, columns, [&](std::int64_t i) {
      T* x = item<T>(sides.x, i, n * columns);
      std::copy_n(item<T>(sides.b, i, n * columns), n * columns, x);
      solve_lu_one(item<T>(factors.data, i, n * n), n, pivots + i * n, transpose, x, columns);
    });
  });
}

void solve_triangular(const Matrices& a, Triangle triangle, Transpose transpose, const Sides& sides, Status* status) {
  check_system("solve_triangular", a, sides);
  const auto n = static_cast<int>(a.rows), columns = static_cast<int>(sides.columns);
  with_element_type(a.dtype, [&]<class T>() {
    for_each_matrix(a, columns, [&](std::int64_t i) {
      const T* matrix = item<T>(a.data, i, n * n);
      T* x = item<T>(sides.x, i, n * columns);
      status[i] = status_of_triangle(matrix, n, triangle);
      if (status[i] != Status::ok || columns == 0) return fill_with_nan(x, n * columns);
      std::copy_n(item<T>(sides.b, i, n * columns), n * columns, x);
      substitute(matrix, n, triangle, transpose, x, columns);
    });
  });
}

void cholesky(const Matrices& a, void* l, Status* status) {
  check_size("cholesky", a);
  const auto n = static_cast<int>(a.rows);
  with_element_type(a.dtype, [&]<class T>() {
    for_each_matrix(
        a, 0, [&](std::int64_t i) { status[i] = cholesky_one(item<T>(a.data, i, n * n), n, item<T>(l, i, n * n)); });
  });
}

}  // namespace kiln::detail::linalg_kernels::lapack
