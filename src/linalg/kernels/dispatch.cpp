// Deals with empty matrices, and chooses a method for the others.
#include <algorithm>

#include "backend/cpu/simd/targets.h"
#include "linalg/kernels/kernels.h"
#include "linalg/kernels/lapack/lapack.h"
#include "linalg/kernels/small/small_kernels.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail::linalg_kernels {
namespace {

/// Returns whether there is nothing to compute, and if so gives every matrix the status `ok`.
bool settle_if_empty(const Matrices& a, Status* status) {
  if (a.count > 0 && a.rows > 0 && a.columns > 0) return false;
  if (status != nullptr) std::fill_n(status, a.count, Status::ok);
  return true;
}

/// Writes an identity of order `n` for each matrix of `a`, unless `out` is null.
void write_identities(const Matrices& a, std::int64_t n, void* out) {
  if (out == nullptr) return;
  lapack::with_element_type(a.dtype, [&]<class T>() {
    for (std::int64_t index = 0; index < a.count; ++index) {
      T* matrix = item<T>(out, index, n * n);
      std::fill_n(matrix, n * n, T{0});
      for (std::int64_t i = 0; i < n; ++i) matrix[i * n + i] = 1;
    }
  });
}

const Methods& methods_for(const Matrices& a, std::int64_t right_hand_sides = 0) {
  cpu::choose_target();
  return small::takes(a, right_hand_sides) ? small::methods(a.dtype) : lapack::methods;
}

}  // namespace

void lu(const Matrices& a, void* factors, std::int32_t* pivots, Status* status) {
  solve(a, {0, nullptr, nullptr}, factors, pivots, status);
}

void solve(const Matrices& a, const Sides& sides, void* factors, std::int32_t* pivots, Status* status) {
  if (settle_if_empty(a, status)) return;
  const DefaultFloatingPointMode mode;
  methods_for(a, sides.columns).solve(a, sides, factors, pivots, status);
}

void solve_lu(const Matrices& factors, const std::int32_t* pivots, Transpose transpose, const Sides& sides) {
  if (settle_if_empty(factors, nullptr) || sides.columns == 0) return;
  const DefaultFloatingPointMode mode;
  methods_for(factors, sides.columns).solve_lu(factors, pivots, transpose, sides);
}

void solve_triangular(const Matrices& a, Triangle triangle, Transpose transpose, const Sides& sides, Status* status) {
  if (settle_if_empty(a, status)) return;
  const DefaultFloatingPointMode mode;
  methods_for(a, sides.columns).solve_triangular(a, triangle, transpose, sides, status);
}

void cholesky(const Matrices& a, void* l, Status* status) {
  if (settle_if_empty(a, status)) return;
  const DefaultFloatingPointMode mode;
  methods_for(a).cholesky(a, l, status);
}

void qr(const Matrices& a, bool complete, void* q, void* r, Status* status) {
  if (settle_if_empty(a, status)) {
    if (complete) write_identities(a, a.rows, q);
    return;
  }
  const DefaultFloatingPointMode mode;
  methods_for(a).qr(a, complete, q, r, status);
}

void svd(const Matrices& a, bool full, void* u, void* s, void* vh, Status* status) {
  if (settle_if_empty(a, status)) {
    if (full) write_identities(a, a.rows, u);
    if (full) write_identities(a, a.columns, vh);
    return;
  }
  const DefaultFloatingPointMode mode;
  methods_for(a).svd(a, full, u, s, vh, status);
}

void eigh(const Matrices& a, void* values, void* vectors, Status* status) {
  if (settle_if_empty(a, status)) return;
  const DefaultFloatingPointMode mode;
  methods_for(a).eigh(a, values, vectors, status);
}

void eig(const Matrices& a, void* values, void* vectors, Status* status) {
  if (settle_if_empty(a, status)) return;
  const DefaultFloatingPointMode mode;
  cpu::choose_target();
  lapack::eig(a, values, vectors, status);
}

}  // namespace kiln::detail::linalg_kernels
