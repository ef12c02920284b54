// The functions of kernels.h on LAPACK, for matrices of any size that are not empty.
#pragma once

#include <complex>

#include "linalg/kernels/methods.h"

namespace kiln::detail::linalg_kernels::lapack {

void solve(const Matrices& a, const Sides& sides, void* factors, std::int32_t* pivots, Status* status);
void solve_lu(const Matrices& factors, const std::int32_t* pivots, Transpose transpose, const Sides& sides);
void solve_triangular(const Matrices& a, Triangle triangle, Transpose transpose, const Sides& sides, Status* status);
void cholesky(const Matrices& a, void* l, Status* status);
void qr(const Matrices& a, bool complete, void* q, void* r, Status* status);
void svd(const Matrices& a, bool full, void* u, void* s, void* vh, Status* status);
void eigh(const Matrices& a, void* values, void* vectors, Status* status);
void eig(const Matrices& a, void* values, void* vectors, Status* status);

inline constexpr Methods methods = {solve, solve_lu, solve_triangular, cholesky, qr, svd, eigh};

/// Calls `body.operator()<T>()` with the type that `dtype` stores.
void with_element_type(DType dtype, const auto& body) {
  if (dtype == DType::f32) return body.template operator()<float>();
  if (dtype == DType::f64) return body.template operator()<double>();
  if (dtype == DType::c64) return body.template operator()<std::complex<float>>();
  return body.template operator()<std::complex<double>>();
}

}  // namespace kiln::detail::linalg_kernels::lapack
