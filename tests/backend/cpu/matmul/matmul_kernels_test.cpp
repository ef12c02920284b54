// Every tile, packing and division of a product, on every target. Small whole numbers make each sum exact.
#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "fusion/fusion.h"
#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/with_bf16_dot.h"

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
      // The depth is just too great for the kernels of tiny products.
      for (const std::int64_t columns : {1, 3, 8, 16, 23, 32, 41, 64, 67}) check_product(rows, 129, columns, dtype);
    }
  }
}

TEST(MatmulKernels, EveryTileShapeOfATinyProduct) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const std::int64_t rows : {1, 2, 7}) {
      for (const std::int64_t columns : {1, 2, 3, 4, 6, 8, 13, 16, 24, 41}) check_product(rows, 5, columns, dtype);
    }
    for (const std::int64_t outputs : {1, 5, 16, 19}) {
      check_product(3, 16, outputs, dtype);
      check_product(outputs, 37, 1, dtype);
    }
  }
}

TEST(MatmulKernels, SeveralBlocksOfDepthAndOfColumns) {
  check_product(55, 700, 70, DType::f32);
  check_product(55, 350, 70, DType::f64);
  check_product(7, 321, 1701, DType::f32);
}

// With so few columns and a transposed left operand, the transpose of the product is computed, in several regions.
TEST(MatmulKernels, TallAndNarrowResults) {
  const ThreadCount three(3);
  check_product(1203, 600, 13, DType::f32);
  check_product(301, 300, 9, DType::f64);
}

TEST(MatmulKernels, VectorsTimesMatrices) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    check_product(1, 4099, 7, dtype);
    check_product(2, 45, 1101, dtype);
    check_product(1101, 45, 2, dtype);
    check_product(3, 45, 1024, dtype);
    check_product(4, 263, 37, dtype);
    check_product(37, 263, 3, dtype);
  }
}

TEST(MatmulKernels, UpToSixteenVectorsTimesAMatrix) {
  for (std::int64_t count = 5; count <= 17; ++count) check_product(count, 131 + count, 133 + count, DType::f32);
  check_product(7, 1100, 130, DType::f32);
  check_product(139, 530, 11, DType::f64);
}

TEST(MatmulKernels, ALongDepthInParts) {
  check_product(19, 4500, 21, DType::f32);
  check_product(6, 9001, 7, DType::f64);
}

// Four regions of columns or more make it worth packing all of the left operand first.
TEST(MatmulKernels, ALeftOperandThatIsPackedWhole) {
  const ThreadCount two(2);
  check_product(26, 512, 1000, DType::f32);
}

TEST(MatmulKernels, RowsThatWouldCollideInTheCacheAreCopied) { check_product(21, 1024, 50, DType::f32); }

// The operands of the epilogue divide the rows into planes of 7, which the strips of 6 rows cross.
TEST(MatmulKernels, AnEpilogueOnPartsOfRows) {
  const Tensor<dynamic> a = floats(uniform(5 * 7 * 400, 1), {5, 7, 400});
  const Tensor<dynamic> b = floats(uniform(400 * 500, 2), {400, 500});
  const Tensor<dynamic> product = matmul(a, b).eval();
  for (const Shape& shape : {Shape{1}, Shape{500}, Shape{7, 1}, Shape{5, 1, 500}, Shape{7, 500}, Shape{5, 7, 500}}) {
    SCOPED_TRACE(to_string(shape));
    const Tensor<dynamic> other = floats(uniform(zeros(shape).size(), 3), shape);
    // The later repetitions run the compiled loop.
    for (int repetition = 0; repetition < 20; ++repetition) {
      expect_identical(relu(matmul(a, b) + other), relu(product + other));
    }
  }
}

TEST(MatmulKernels, EveryMethodOnPairsOfBf16) {
  const WithBf16Dot dot;
  const Autocast scope(DType::bf16);
  for (std::int64_t rows = 9; rows <= 14; ++rows) check_product(rows, 129 + rows / 3, 13 * rows - 100, DType::f32);
  check_product(20, 801, 35, DType::f32);
  check_product(301, 131, 9, DType::f32);
  check_product(18, 4099, 17, DType::f32);
  check_product(18, 600, 700, DType::f32);
}

TEST(MatmulKernels, OperandsOfBf16AreReadAsPairs) {
  const WithBf16Dot dot;
  for (const std::int64_t rows : {1, 5, 16, 23}) {
    for (const std::int64_t depth : {150, 151}) {
      // Sums of these are exact in bf16. An odd offset leaves the pairs unaligned.
      const Tensor<dynamic> a = floats(whole_numbers(rows * depth, 1, -1, 1), {rows, depth});
      const Tensor<dynamic> b = floats(whole_numbers(37 * depth + 1, 2, -1, 1));
      const auto weight = [&](const Tensor<dynamic>& all) { return all.narrow(0, 1, 37 * depth).reshape({37, depth}); };
      const Tensor<dynamic> narrow = weight(b.to(DType::bf16).eval());
      const Tensor<dynamic> expected = linear(a, weight(b)).to(DType::bf16);
      on_every_target([&] {
        assert_tensor(linear(a.to(DType::bf16), narrow)).equals(expected);
        assert_tensor(matmul(a.to(DType::bf16), narrow.transpose().contiguous())).equals(expected);
        assert_tensor(linear(narrow, a.to(DType::bf16))).equals(expected.transpose());
      });
    }
  }
}

TEST(MatmulKernels, NoDivisionAmongThreadsChangesABit) {
  for (const Shape& sizes :
       {Shape{301, 400, 200}, Shape{500, 333, 10}, Shape{13, 700, 129}, Shape{1, 500, 3000}, Shape{40, 9000, 30}}) {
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

TEST(MatmulKernels, ThreadsThatDivideTheDepthOfAVectorChangeNoBit) {
  for (const Shape& sizes : {Shape{1, 1603, 300}, Shape{2, 1030, 2100}}) {
    const Tensor<dynamic> a = floats(uniform(sizes[0] * sizes[1], 1), {sizes[0], sizes[1]});
    const Tensor<dynamic> b = floats(uniform(sizes[1] * sizes[2], 2), {sizes[1], sizes[2]});
    const Tensor<dynamic> halves = b.to(DType::f16).eval();
    const auto products = [&] {
      return cat({matmul(a, b) * 0.1, matmul(a, halves), matmul(b.transpose(), a.transpose()).transpose() + 1}).eval();
    };
    on_every_target([&] {
      const ThreadCount one(1);
      const Tensor<dynamic> expected = products();
      for (const int threads : {2, 3}) {
        const ThreadCount several(threads);
        expect_identical(products(), expected);
      }
    });
  }
}

/// The back end's product of `narrow`, on either side, must be that of `wide`, which has its values and layout.
void check_narrow_factor(const Tensor<dynamic>& narrow, const Tensor<dynamic>& wide) {
  const auto product = [](const Tensor<dynamic>& a, const Tensor<dynamic>& b) {
    return detail::typed<dynamic, Float>(detail::fusion::product(a, b));
  };
  for (const std::int64_t count : {1, 3, 13}) {
    SCOPED_TRACE(to_string(narrow.shape()) + " with " + std::to_string(count));
    Shape shape = narrow.shape();
    shape[shape.rank() - 2] = count;
    const Tensor<dynamic> other = floats(uniform(narrow.size() / narrow.dim(-2) * count, 4), shape);
    on_every_target([&] {
      expect_identical(product(other, narrow.transpose()), product(other, wide.transpose()));
      expect_identical(product(narrow, other.transpose()), product(wide, other.transpose()));
    });
  }
}

TEST(MatmulKernels, NarrowFactorsAreWidenedInParts) {
  using View = Tensor<dynamic> (*)(const Tensor<dynamic>&);
  const View views[] = {
      [](const Tensor<dynamic>& x) { return x; },
      [](const Tensor<dynamic>& x) { return x.slice(1).narrow(1, 5, 301); },
      [](const Tensor<dynamic>& x) { return x.slice(1).narrow(1, 5, 301).transpose(); },
      [](const Tensor<dynamic>& x) { return x.slice(0, Range{.step = 2}, Range{.step = -3}); },
      [](const Tensor<dynamic>& x) { return x.narrow(1, 3, 2).narrow(2, 7, 3); },
  };
  const Tensor<dynamic> x = floats(uniform(2 * 37 * 512, 3), {2, 37, 512});
  for (const Tensor<dynamic>& narrow : {x.to(DType::f16), x.to(DType::bf16), quantize(x, Scheme::int8_affine()),
                                        quantize(x, Scheme::int8_symmetric().per_channel(1))}) {
    const Tensor<dynamic> wide = narrow.eval().to(DType::f32).eval();
    for (const View view : views) check_narrow_factor(view(narrow), view(wide));
  }
}

}  // namespace
}  // namespace kiln::test
