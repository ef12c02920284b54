// Eigenvalues and eigenvectors.
#include <algorithm>

#include "linalg/kernels/lapack/arrays.h"
#include "linalg/kernels/lapack/batch.h"
#include "linalg/kernels/lapack/lapack.h"

namespace kiln::detail::linalg_kernels::lapack {
namespace {

/// The most elements that `syevd` and `heevd` need in a real workspace.
double syevd_workspace(double n, bool vectors) { return vectors ? 2 * n * n + 6 * n + 1 : 2 * n + 1; }

template <class T>
bool decompose_hermitian(const T* a, int n, Real<T>* values, T* vectors) {
  const Scratch<T> matrix(n * n);
  transpose(a, n, matrix.data(), n, n);
  for (int i = 0; i < n; ++i) matrix[i * n + i] = std::real(matrix[i * n + i]);
  const int integer_count = 5 * n + 3;
  const int real_count = is_complex<T> ? static_cast<int>(syevd_workspace(n, vectors != nullptr)) : 0;
  const Scratch<int> integers(integer_count);
  const Scratch<Real<T>> reals(real_count);
  int info = 0;
  with_workspace<T>([&](T* work, In size) {
    const auto call = [&](auto... real_work) {
      routine<T>(ssyevd_, dsyevd_, cheevd_, zheevd_)(vectors != nullptr ? "V" : "N", "L", &n, matrix.data(), &n, values,
                                                     work, size, real_work..., integers.data(), &integer_count, &info,
                                                     1, 1);
    };
    if constexpr (is_complex<T>) {
      call(reals.data(), &real_count);
    } else {
      call();
    }
  });
  if (vectors != nullptr) transpose(matrix.data(), n, vectors, n, n);
  return info == 0;
}

template <class T>
bool decompose_general(const T* a, int n, std::complex<Real<T>>* values, std::complex<Real<T>>* vectors) {
  constexpr auto geev = routine<T>(sgeev_, dgeev_, cgeev_, zgeev_);
  const Letter job = vectors != nullptr ? "V" : "N";
  const Scratch<T> matrix(n * n);
  const Scratch<T> right(vectors != nullptr ? n * n : 1);
  const Scratch<Real<T>> reals(2 * n);
  transpose(a, n, matrix.data(), n, n);
  int info = 0;
  if constexpr (is_complex<T>) {
    with_workspace<T>([&](T* work, In size) {
      geev("N", job, &n, matrix.data(), &n, values, nullptr, &n, right.data(), &n, work, size, reals.data(), &info, 1,
           1);
    });
    if (info == 0 && vectors != nullptr) transpose(right.data(), n, vectors, n, n);
  } else {
    T* imaginary = reals.data() + n;
    with_workspace<T>([&](T* work, In size) {
      geev("N", job, &n, matrix.data(), &n, reals.data(), imaginary, nullptr, &n, right.data(), &n, work, size, &info,
           1, 1);
    });
    if (info != 0) return false;
    for (int j = 0; j < n; ++j) values[j] = {reals[j], imaginary[j]};
    if (vectors == nullptr) return true;
    // A pair of conjugate eigenvectors comes as two columns, with the real and imaginary parts of the first.
    transpose(right.data(), n, matrix.data(), n, n);
    for (int at = 0; at < n * n; ++at) {
      if (imaginary[at % n] == 0) {
        vectors[at] = matrix[at];
      } else {
        vectors[at] = {matrix[at], matrix[at + 1]};
        vectors[at + 1] = std::conj(vectors[at]);
        ++at;
      }
    }
  }
  return info == 0;
}

/// Calls `decompose` if the matrix is `finite`, and makes the results NaN unless it succeeds.
template <class T, class Value, class Element>
Status decompose_if(bool finite, bool (*decompose)(const T*, int, Value*, Element*), const T* a, int n, Value* values,
                    Element* vectors) {
  if (finite && decompose(a, n, values, vectors)) return Status::ok;
  fill_with_nan(values, n);
  fill_with_nan(vectors, n * n);
  return finite ? Status::no_convergence : Status::not_finite;
}

}  // namespace

void eigh(const Matrices& a, void* values, void* vectors, Status* status) {
  check_size("eigh", a, syevd_workspace(static_cast<double>(a.rows), vectors != nullptr));
  const auto n = static_cast<int>(a.rows);
  with_element_type(a.dtype, [&]<class T>() {
    for_each_matrix(a, 0, [&](std::int64_t i) {
      const T* matrix = item<T>(a.data, i, n * n);
      status[i] = decompose_if(hermitian_is_finite(matrix, n), decompose_hermitian<T>, matrix, n,
                               item<Real<T>>(values, i, n), item<T>(vectors, i, n * n));
    });
  });
}

void eig(const Matrices& a, void* values, void* vectors, Status* status) {
  check_size("eig", a);
  const auto n = static_cast<int>(a.rows);
  with_element_type(a.dtype, [&]<class T>() {
    using Result = std::complex<Real<T>>;
    for_each_matrix(a, 0, [&](std::int64_t i) {
      const T* matrix = item<T>(a.data, i, n * n);
      status[i] = decompose_if(all_finite(matrix, n * n), decompose_general<T>, matrix, n, item<Result>(values, i, n),
                               item<Result>(vectors, i, n * n));
    });
  });
}

}  // namespace kiln::detail::linalg_kernels::lapack
