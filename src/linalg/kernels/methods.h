// What LAPACK and Kiln's own kernels each provide.
#pragma once

#include "linalg/kernels/kernels.h"

namespace kiln::detail::linalg_kernels {

/// The functions of kernels.h for one dtype. They need the default floating-point mode, and matrices that are not
/// empty.
struct Methods {
  /// Both `lu` and `solve`. The former has no columns in its `sides`.
  decltype(&linalg_kernels::solve) solve;
  decltype(&linalg_kernels::solve_lu) solve_lu;
  decltype(&linalg_kernels::solve_triangular) solve_triangular;
  decltype(&linalg_kernels::cholesky) cholesky;
  decltype(&linalg_kernels::qr) qr;
  decltype(&linalg_kernels::svd) svd;
  decltype(&linalg_kernels::eigh) eigh;
};

/// Returns item `index` of an array whose items have `size` elements, or null if there is no array.
template <class T>
T* item(void* array, std::int64_t index, std::int64_t size) {
  return array != nullptr ? static_cast<T*>(array) + index * size : nullptr;
}

template <class T>
const T* item(const void* array, std::int64_t index, std::int64_t size) {
  return static_cast<const T*>(array) + index * size;
}

}  // namespace kiln::detail::linalg_kernels
