// Plain matrices of complex doubles, with which the kernels' results are checked.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "linalg/kernels/kernels.h"

namespace kiln::test::host {

using Number = std::complex<double>;

struct Matrix {
  Matrix(std::int64_t m, std::int64_t n, std::vector<Number> given = {});

  Number& operator()(std::int64_t i, std::int64_t j) { return values[i * columns + j]; }
  Number operator()(std::int64_t i, std::int64_t j) const { return values[i * columns + j]; }

  std::int64_t rows;
  std::int64_t columns;
  std::vector<Number> values;
};

Matrix operator*(const Matrix& a, const Matrix& b);
Matrix transposed(const Matrix& a, bool conjugate = true);
/// With `values` on the diagonal, or else ones.
Matrix diagonal(std::int64_t m, std::int64_t n, const std::vector<Number>& values = {});
/// With zeros outside the triangle, and ones on a unit diagonal.
Matrix triangle_of(Matrix a, detail::linalg_kernels::Triangle triangle);
/// The Hermitian matrix that has the lower triangle of `a`.
Matrix hermitian(Matrix a);

/// The largest magnitude of an element, or of a difference. Both give NaN if any is NaN.
double largest(const Matrix& a);
double distance(const Matrix& a, const Matrix& b);

Matrix random_matrix(DType dtype, std::int64_t m, std::int64_t n, std::uint64_t seed);

/// Random, zero, diagonal, rank-deficient, ill-conditioned, graded, huge and tiny matrices.
std::vector<Matrix> hard_matrices(DType dtype, std::int64_t m, std::int64_t n);

DType real_dtype(DType dtype);
DType complex_dtype(DType dtype);
double epsilon(DType dtype);

/// Matrices as the kernels take them.
class Batch {
 public:
  /// Its elements are a huge number until a kernel writes them.
  Batch(DType dtype, std::int64_t count, std::int64_t m, std::int64_t n);
  Batch(DType dtype, const std::vector<Matrix>& matrices);

  Matrix operator[](std::int64_t index) const;
  std::vector<std::byte> bytes_of(std::int64_t index) const;
  void* data() { return bytes_.data(); }
  detail::linalg_kernels::Matrices view() const { return {dtype_, count_, rows_, columns_, bytes_.data()}; }

 private:
  DType dtype_;
  std::int64_t count_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t matrix_bytes_;
  std::vector<std::byte> bytes_;
};

}  // namespace kiln::test::host
