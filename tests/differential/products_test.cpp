// The products of matrices and vectors against libtorch.
#include "kiln/products.h"

#include "differential/harness.h"

namespace kiln::differential {
namespace {

/// libtorch multiplies matrices of few integer dtypes, so this does it in 64 bits and wraps afterwards.
at::Tensor wrapping_matmul(const at::Tensor& a, const at::Tensor& b) {
  return a.is_floating_point() ? at::matmul(a, b) : at::matmul(a.to(at::kLong), b.to(at::kLong)).to(a.scalar_type());
}

// clang-format off
const Table products_lines("Products", {
  {"matmul", {values(n, 7), values(7, 5)}, NUMERIC(matmul(a, b)), ATEN(wrapping_matmul(a, b))},
  {"matmul_deep", {values(3, n), values(n, 4)}, NUMERIC(matmul(a, b)), ATEN(wrapping_matmul(a, b))},
  {"matmul_broadcast", {values(2, 1, 3, 4), values(n, 4, 2)}, NUMERIC(matmul(a, b)), ATEN(wrapping_matmul(a, b))},
  {"matmul_vectors", {values(5), values(2, 5, n), values(n)}, NUMERIC(matmul(a, b), matmul(b, c)), ATEN(wrapping_matmul(a, b), wrapping_matmul(b, c))},
  {"linear", {values(2, n, 6), values(4, 6), values(4)}, NUMERIC(linear(a, b, c)), ATEN(wrapping_matmul(a, b.t()) + c)},
  {"dot", {values(n), values(n)}, NUMERIC(dot(a, b)), ATEN(at::dot(a, b))},
  {"outer", {values(n), values(5)}, NUMERIC(outer(a, b)), ATEN(at::outer(a, b))},
  {"cross", {values(n, 3), values(n, 3)}, NUMERIC(cross(a, b)), ATEN(at::linalg_cross(a, b))},
  {"cross_broadcast", {values(3, n), values(3, 1)}, NUMERIC(cross(a, b, 0)), ATEN(at::linalg_cross(a, b, 0))},
  {"trace", {values(n, n + 2)}, ANY_KIND(trace(a)), ATEN(a.diagonal().sum())},
  {"cosine_similarity", {values(n, 5).nonzero(), values(n, 5).nonzero()}, FLOAT(cosine_similarity(a, b)), ATEN(at::cosine_similarity(a, b)), {.tolerance = {4, "the gradient of one value repeated along the axis is 0, as a sum of terms near 1 that each round"}}},
  {"cosine_similarity_broadcast", {values(n, 3), values(1, 3).nonzero()}, FLOAT(cosine_similarity(a, b, 0), cosine_similarity(a, b, -1)), ATEN(at::cosine_similarity(a, b, 0), at::cosine_similarity(a, b, -1)), {.tolerance = {2, "along an axis of size 1 the gradient is 0, as a difference of two terms that each round"}}},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
