// QR and the singular value decomposition.
#include <algorithm>

#include "linalg/kernels/lapack/arrays.h"
#include "linalg/kernels/lapack/batch.h"
#include "linalg/kernels/lapack/lapack.h"

namespace kiln::detail::linalg_kernels::lapack {
namespace {

/// Q is [m, inner], and R is [inner, n].
template <class T>
Status qr_one(const T* a, int m, int n, int inner, T* q, T* r) {
  if (!all_finite(a, m * n)) {
    fill_with_nan(q, std::int64_t{m} * inner);
    fill_with_nan(r, inner * n);
    return Status::not_finite;
  }
  const int k = std::min(m, n);
  const Scratch<T> matrix(m * (q != nullptr ? std::max(n, inner) : n));
  const Scratch<T> tau(k);
  int info = 0;
  transpose(a, n, matrix.data(), m, n);
  with_workspace<T>([&](T* work, In size) {
    routine<T>(sgeqrf_, dgeqrf_, cgeqrf_, zgeqrf_)(&m, &n, matrix.data(), &m, tau.data(), work, size, &info);
  });
  transpose(matrix.data(), m, r, n, k);
  for (int i = 1; i < inner; ++i) std::fill_n(r + i * n, std::min(i, n), T{0});
  if (q == nullptr) return Status::ok;
  with_workspace<T>([&](T* work, In size) {
    routine<T>(sorgqr_, dorgqr_, cungqr_, zungqr_)(&m, &inner, &k, matrix.data(), &m, tau.data(), work, size, &info);
  });
  transpose(matrix.data(), m, q, inner, m);
  return Status::ok;
}

/// The elements of real workspace that the complex `gesdd` needs. The real one needs fewer of its own.
double gesdd_workspace(double m, double n, bool vectors) {
  const double k = std::min(m, n);
  return vectors ? std::max(5 * k * k + 7 * k, 2 * m * n + 2 * k * k + k) : 7 * k;
}

/// Decomposes a column-major matrix with m >= n, which it destroys. `u` is [m, width], and `vh` is [n, n].
template <class T>
bool decompose_tall(T* a, int m, int n, int width, T* u, Real<T>* s, T* vh) {
  const Letter job = u == nullptr ? "N" : (width > n ? "A" : "S");
  const Scratch<int> integers(8 * n);
  const Scratch<Real<T>> reals(is_complex<T> ? static_cast<std::int64_t>(gesdd_workspace(m, n, u != nullptr)) : 0);
  int info = 0;
  with_workspace<T>([&](T* work, In size) {
    const auto call = [&](auto... real_work) {
      routine<T>(sgesdd_, dgesdd_, cgesdd_, zgesdd_)(job, &m, &n, a, &m, s, u, &m, vh, &n, work, size, real_work...,
                                                     integers.data(), &info, 1);
    };
    if constexpr (is_complex<T>) {
      call(reals.data());
    } else {
      call();
    }
  });
  return info == 0;
}

/// LAPACK is faster on tall matrices. It sees a wide one as its tall transpose, whose factors, exchanged, are then the
/// row-major results. `width` is the number of singular vectors on the longer side.
template <class T>
bool decompose(const T* a, int m, int n, int width, T* u, Real<T>* s, T* vh) {
  const Scratch<T> matrix(m * n);
  if (m <= n) {
    std::copy_n(a, m * n, matrix.data());
    return decompose_tall(matrix.data(), n, m, width, vh, s, u);
  }
  transpose(a, n, matrix.data(), m, n);
  if (u == nullptr) return decompose_tall(matrix.data(), m, n, width, u, s, vh);
  const Scratch<T> left(m * width);
  const Scratch<T> right(n * n);
  if (!decompose_tall(matrix.data(), m, n, width, left.data(), s, right.data())) return false;
  transpose(left.data(), m, u, width, m);
  transpose(right.data(), n, vh, n, n);
  return true;
}

}  // namespace

void qr(const Matrices& a, bool complete, void* q, void* r, Status* status) {
  const auto rows = static_cast<double>(a.rows);
  // The best workspace has a block of 32 rows.
  check_size("qr", a, std::max(complete && q != nullptr ? rows * rows : 0, 32 * static_cast<double>(a.columns)));
  const auto m = static_cast<int>(a.rows), n = static_cast<int>(a.columns), inner = complete ? m : std::min(m, n);
  with_element_type(a.dtype, [&]<class T>() {
    for_each_matrix(a, 0, [&](std::int64_t i) {
      status[i] =
          qr_one(item<T>(a.data, i, m * n), m, n, inner, item<T>(q, i, a.rows * inner), item<T>(r, i, inner * n));
    });
  });
}

void svd(const Matrices& a, bool full, void* u, void* s, void* vh, Status* status) {
  const auto longer = static_cast<double>(std::max(a.rows, a.columns));
  const auto shorter = static_cast<double>(std::min(a.rows, a.columns));
  const double workspace = gesdd_workspace(kind_of(a.dtype) == Complex ? longer : shorter, shorter, u != nullptr);
  check_size("svd", a, std::max(full && u != nullptr ? longer * longer : 0, workspace));
  const auto m = static_cast<int>(a.rows), n = static_cast<int>(a.columns), k = std::min(m, n);
  const std::int64_t u_size = a.rows * (full ? m : k);
  const std::int64_t vh_size = (full ? n : k) * a.columns;
  with_element_type(a.dtype, [&]<class T>() {
    for_each_matrix(a, 0, [&](std::int64_t i) {
      const T* matrix = item<T>(a.data, i, m * n);
      T* left = item<T>(u, i, u_size);
      T* right = item<T>(vh, i, vh_size);
      auto* values = item<Real<T>>(s, i, k);
      status[i] = all_finite(matrix, m * n) ? Status::ok : Status::not_finite;
      if (status[i] == Status::ok) {
        if (decompose(matrix, m, n, full ? std::max(m, n) : k, left, values, right)) return;
        status[i] = Status::no_convergence;
      }
      fill_with_nan(left, u_size);
      fill_with_nan(values, k);
      fill_with_nan(right, vh_size);
    });
  });
}

}  // namespace kiln::detail::linalg_kernels::lapack
