#include "linalg/host_matrices.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "linalg/kernels/lapack/lapack.h"
#include "support/data.h"

namespace kiln::test::host {

using detail::linalg_kernels::lapack::with_element_type;

Matrix::Matrix(std::int64_t m, std::int64_t n, std::vector<Number> given)
    : rows(m), columns(n), values(std::move(given)) {
  values.resize(m * n);
}

Matrix operator*(const Matrix& a, const Matrix& b) {
  Matrix product(a.rows, b.columns);
  for (std::int64_t i = 0; i < a.rows; ++i) {
    for (std::int64_t k = 0; k < a.columns; ++k) {
      for (std::int64_t j = 0; j < b.columns; ++j) product(i, j) += a(i, k) * b(k, j);
    }
  }
  return product;
}

Matrix transposed(const Matrix& a, bool conjugate) {
  Matrix result(a.columns, a.rows);
  for (std::int64_t i = 0; i < a.rows; ++i) {
    for (std::int64_t j = 0; j < a.columns; ++j) result(j, i) = conjugate ? std::conj(a(i, j)) : a(i, j);
  }
  return result;
}

Matrix diagonal(std::int64_t m, std::int64_t n, const std::vector<Number>& values) {
  Matrix result(m, n);
  for (std::int64_t i = 0; i < std::min(m, n); ++i) result(i, i) = values.empty() ? 1 : values[i];
  return result;
}

Matrix triangle_of(Matrix a, detail::linalg_kernels::Triangle triangle) {
  for (std::int64_t i = 0; i < a.rows; ++i) {
    for (std::int64_t j = 0; j < a.columns; ++j) {
      if (triangle.upper ? j < i : i < j) a(i, j) = 0;
      if (triangle.unit && i == j) a(i, j) = 1;
    }
  }
  return a;
}

Matrix hermitian(Matrix a) {
  for (std::int64_t i = 0; i < a.rows; ++i) {
    a(i, i) = a(i, i).real();
    for (std::int64_t j = 0; j < i; ++j) a(j, i) = std::conj(a(i, j));
  }
  return a;
}

double largest(const Matrix& a) { return distance(a, Matrix(a.rows, a.columns)); }

double distance(const Matrix& a, const Matrix& b) {
  double most = 0;
  for (std::size_t i = 0; i < a.values.size(); ++i) {
    const Number difference = a.values[i] - b.values.at(i);
    if (std::isnan(difference.real()) || std::isnan(difference.imag())) return not_a_number;
    most = std::max({most, std::abs(difference.real()), std::abs(difference.imag())});
  }
  return most;
}

Matrix random_matrix(DType dtype, std::int64_t m, std::int64_t n, std::uint64_t seed) {
  const Values parts = uniform(2 * m * n, seed);
  Matrix a(m, n);
  for (std::int64_t i = 0; i < m * n; ++i)
    a.values[i] = {parts[2 * i], kind_of(dtype) == Complex ? parts[2 * i + 1] : 0};
  return a;
}

std::vector<Matrix> hard_matrices(DType dtype, std::int64_t m, std::int64_t n) {
  const Matrix random = random_matrix(dtype, m, n, 1);
  const double extreme = real_dtype(dtype) == DType::f32 ? 1e30 : 1e290;
  const auto made_of = [&](const auto& element) {
    Matrix a(m, n);
    for (std::int64_t i = 0; i < m; ++i) {
      for (std::int64_t j = 0; j < n; ++j) a(i, j) = element(i, j);
    }
    return a;
  };
  const auto grade = [&](std::int64_t i, std::int64_t count) {
    return std::pow(extreme, -static_cast<double>(i) / static_cast<double>(count));
  };
  using Index = std::int64_t;
  return {random,
          Matrix(m, n),
          diagonal(m, n),
          random_matrix(dtype, m, (n + 1) / 2, 2) * random_matrix(dtype, (n + 1) / 2, n, 3),
          made_of([](Index, Index) { return -1; }),
          made_of([&](Index i, Index j) { return i % 2 == 0 || j == 1 ? 0 : random(i, j); }),
          made_of([](Index i, Index j) { return std::abs(i - j) == 1 ? 1 : 0; }),
          made_of([](Index i, Index j) { return 1 / static_cast<double>(i + j + 1); }),
          made_of([&](Index i, Index j) { return (i == j ? 1.0 : 0.0) + 4 * epsilon(dtype) * random(i, j); }),
          made_of([&](Index i, Index j) { return random(i, j) * grade(i, m); }),
          made_of([&](Index i, Index j) { return random(i, j) * grade(n - j, n); }),
          made_of([&](Index i, Index j) { return random(i, j) * extreme; }),
          made_of([&](Index i, Index j) { return random(i, j) / extreme; })};
}

DType real_dtype(DType dtype) { return dtype == DType::f32 || dtype == DType::c64 ? DType::f32 : DType::f64; }
DType complex_dtype(DType dtype) { return real_dtype(dtype) == DType::f32 ? DType::c64 : DType::c128; }
double epsilon(DType dtype) { return real_dtype(dtype) == DType::f32 ? f32_epsilon : f64_epsilon; }

Batch::Batch(DType dtype, std::int64_t count, std::int64_t m, std::int64_t n)
    : dtype_(dtype), count_(count), rows_(m), columns_(n), matrix_bytes_(m * n) {
  with_element_type(dtype, [&]<class T>() { matrix_bytes_ *= sizeof(T); });
  bytes_.assign(count * matrix_bytes_, std::byte{0x7E});
}

Batch::Batch(DType dtype, const std::vector<Matrix>& matrices)
    : Batch(dtype, std::ssize(matrices), matrices[0].rows, matrices[0].columns) {
  with_element_type(dtype, [&]<class T>() {
    auto* to = static_cast<T*>(data());
    for (const Matrix& a : matrices) {
      for (const Number value : a.values) {
        if constexpr (detail::NativeComplex<T>) {
          *to++ = static_cast<T>(value);
        } else {
          *to++ = static_cast<T>(value.real());
        }
      }
    }
  });
}

Matrix Batch::operator[](std::int64_t index) const {
  Matrix a(rows_, columns_);
  with_element_type(dtype_, [&]<class T>() {
    std::copy_n(reinterpret_cast<const T*>(bytes_.data() + index * matrix_bytes_), rows_ * columns_, a.values.begin());
  });
  return a;
}

std::vector<std::byte> Batch::bytes_of(std::int64_t index) const {
  return {bytes_.begin() + index * matrix_bytes_, bytes_.begin() + (index + 1) * matrix_bytes_};
}

}  // namespace kiln::test::host
