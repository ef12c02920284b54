// Every tile, packing and division of a product, on every target. Small whole numbers make each sum exact.
#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

enum class Arrangement { by_rows, by_columns, stepped };

/// The same matrix in another layout.
Tensor<dynamic> arranged(const Tensor<dynamic>& x, Arrangement arrangement) {
  if (arrangement == Arrangement::by_rows) return x;
  if (arrangement == Arrangement::by_columns) return x.transpose().contiguous().eval().transpose();
  const Tensor<dynamic> spaced =
      zeros({x.dim(0), 2 * x.dim(1)}, {.dtype = x.dtype()}).slice(Range{.step = -1}, Range{.step = 2});
  spaced.assign(x);
  return spaced;
}

void check_product(std::int64_t rows, std::int64_t depth, std::int64_t columns, DType dtype) {
  SCOPED_TRACE(to_string(Shape{rows, depth, columns}) + " in " + to_string(dtype));
  const Values a = whole_numbers(rows * depth, 1, -4, 4);
  const Values b = whole_numbers(depth * columns, 2, -4, 4);
  const Values bias = whole_numbers(columns, 3, -9, 9);
  Values product(static_cast<std::size_t>(rows * columns));
  Values activated = product;
  for (std::int64_t i = 0; i < rows * columns; ++i) {
    const double* left = a.data() + i / columns * depth;
    const double* right = b.data() + i % columns;
    double total = 0;
    for (std::int64_t k = 0; k < depth; ++k) total += left[k] * right[k * columns];
    product[static_cast<std::size_t>(i)] = total;
    activated[static_cast<std::size_t>(i)] = std::max(total + bias[static_cast<std::size_t>(i % columns)], 0.0);
  }
  const Tensor<dynamic> expected = floats(product, {rows, columns}, dtype);
  const Tensor<dynamic> expected_activated = floats(activated, {rows, columns}, dtype);
  const Tensor<dynamic> offsets = floats(bias, {-1}, dtype);

  constexpr std::array arrangements = {Arrangement::by_rows, Arrangement::by_columns, Arrangement::stepped};
  for (const Arrangement of_a : arrangements) {
    const Tensor<dynamic> left = arranged(floats(a, {rows, depth}, dtype), of_a);
    for (const Arrangement of_b : arrangements) {
      const Tensor<dynamic> right = arranged(floats(b, {depth, columns}, dtype), of_b);
      on_every_target([&] {
        assert_tensor(matmul(left, right)).equals(expected);
        assert_tensor(relu(matmul(left, right) + offsets)).equals(expected_activated);
      });
    }
  }
}

TEST(MatmulKernels, EveryTileShape) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (std::int64_t rows = 1; rows <= 7; ++rows) {
      for (const std::int64_t columns : {1, 3, 8, 16, 23, 32, 41, 64, 67}) check_product(rows, 5, columns, dtype);
    }
  }
}

TEST(MatmulKernels, SeveralBlocksOfDepthAndOfColumns) {
  check_product(55, 700, 70, DType::f32);
  check_product(55, 350, 70, DType::f64);
  check_product(7, 321, 1701, DType::f32);
}

TEST(MatmulKernels, VectorsTimesMatrices) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    check_product(1, 4099, 7, dtype);
    check_product(2, 45, 1101, dtype);
    check_product(1101, 45, 2, dtype);
    check_product(3, 45, 1024, dtype);
  }
}

TEST(MatmulKernels, NoDivisionAmongThreadsChangesABit) {
  for (const Shape& sizes : {Shape{301, 400, 200}, Shape{500, 333, 10}, Shape{13, 700, 129}, Shape{1, 500, 3000}}) {
    const Tensor<dynamic> a = floats(uniform(sizes[0] * sizes[1], 1), {sizes[0], sizes[1]});
    const Tensor<dynamic> b = floats(uniform(sizes[1] * sizes[2], 2), {sizes[2], sizes[1]}).transpose();
    on_every_target([&] {
      const ThreadCount one(1);
      const Tensor<dynamic> expected = (matmul(a, b).eval() * 0.1).eval();
      for (const int threads : {2, 3, 7}) {
        const ThreadCount several(threads);
        expect_identical(matmul(a, b) * 0.1, expected);
      }
    });
  }
}

}  // namespace
}  // namespace kiln::test
