// Matrix products against libtorch.
#include "differential/harness.h"
#include "kiln/arithmetic.h"
#include "kiln/products.h"
#include "kiln/trigonometry.h"

namespace kiln::differential {
namespace {

// clang-format off
const Table matmul_lines("Matmul", {
  {"matrices", {values(n, n + 2), values(n + 2, n + 1)}, FLOAT(matmul(a, b)), ATEN(at::matmul(a, b))},
  {"many_rows", {values(n, 7), values(7, 5)}, FLOAT(matmul(a, b)), ATEN(at::matmul(a, b))},
  {"many_columns", {values(7, 3), values(3, n)}, FLOAT(matmul(a, b)), ATEN(at::matmul(a, b))},
  {"deep", {values(5, n), values(n, 3)}, FLOAT(matmul(a, b)), ATEN(at::matmul(a, b))},
  {"vector_matrix", {values(n), values(n, n + 1)}, FLOAT(matmul(a, b)), ATEN(at::matmul(a, b))},
  {"matrix_vector", {values(2, n + 1, n), values(n)}, FLOAT(matmul(a, b)), ATEN(at::matmul(a, b))},
  {"vectors", {values(n), values(n)}, FLOAT(matmul(a, b)), ATEN(at::matmul(a, b))},
  {"batched", {values(n, 3, 5), values(n, 5, 4)}, FLOAT(matmul(a, b)), ATEN(at::matmul(a, b))},
  {"broadcast", {values(2, 1, n, 5), values(3, 5, n)}, FLOAT(matmul(a, b)), ATEN(at::matmul(a, b))},
  {"batch_by_matrix", {values(3, n, n), values(n, 9)}, FLOAT(matmul(a, b)), ATEN(at::matmul(a, b))},
  {"with_itself", {values(n, 9)}, FLOAT(matmul(a, a.transpose())), ATEN(at::matmul(a, a.t()))},
  {"with_epilogue", {values(n, 9).within(-1, 1), values(9, n).within(-1, 1), values(n)}, FLOAT(tanh(matmul(a, b) + c) * 2), ATEN(at::tanh(at::matmul(a, b) + c) * 2)},
  {"linear", {values(n, n + 1), values(7, n + 1)}, FLOAT(linear(a, b)), ATEN(at::linear(a, b))},
  {"linear_with_bias", {values(2, n, 6), values(n, 6), values(n)}, FLOAT(linear(a, b, c)), ATEN(at::linear(a, b, c))},
  {"linear_of_vector", {values(n), values(n + 3, n), values(n + 3)}, FLOAT(linear(a, b, c)), ATEN(at::linear(a, b, c))},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
