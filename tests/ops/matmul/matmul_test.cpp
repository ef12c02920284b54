// Products of matrices and vectors.
#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

/// The product of two matrices, accumulated in double.
Values reference_product(const Tensor<dynamic>& a, const Tensor<dynamic>& b) {
  const Values left = a.to_vector<double>();
  const Values right = b.to_vector<double>();
  const std::int64_t inner = a.dim(1);
  const std::int64_t columns = b.dim(1);
  Values product(static_cast<std::size_t>(a.dim(0) * columns));
  for (std::int64_t i = 0; i < a.dim(0); ++i) {
    double* out = product.data() + i * columns;
    for (std::int64_t k = 0; k < inner; ++k) {
      const double factor = *(left.data() + i * inner + k);
      const double* row = right.data() + k * columns;
      for (std::int64_t j = 0; j < columns; ++j) out[j] += factor * row[j];
    }
  }
  return product;
}

/// Small whole numbers, whose products and sums are exact in any order.
Tensor<dynamic> whole(const Shape& shape, std::uint64_t seed, DType dtype = DType::f32) {
  return floats(whole_numbers(element_count(shape), seed, -4, 4), shape, dtype);
}

TEST(Matmul, MatchesTheDefinitionAtAwkwardSizesAndLayouts) {
  const std::int64_t sizes[][3] = {{1, 1, 1},    {2, 3, 4},    {1, 70, 33},   {33, 70, 1},  {7, 1, 65},
                                   {13, 29, 17}, {67, 31, 97}, {5, 1100, 19}, {301, 9, 10}, {3, 11, 1301}};
  for (const auto& [m, k, n] : sizes) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      SCOPED_TRACE(testing::Message() << m << " x " << k << " x " << n << " of " << dtype);
      const auto a = whole({m, k}, 1, dtype);
      const auto b = whole({k, n}, 2, dtype);
      const auto expected = floats(reference_product(a, b), {m, n}, dtype);
      const auto by_columns = [](const Tensor<dynamic>& x) { return x.transpose().contiguous().transpose(); };
      const auto reversed = [](const Tensor<dynamic>& x) { return x.flip({0, 1}).contiguous().flip({0, 1}); };
      const Values values = expected.to_vector<double>();
      on_every_target([&] {
        expect_values(matmul(a, b), values);
        expect_values(matmul(by_columns(a), reversed(b)), values);
        expect_values(matmul(reversed(a), by_columns(b)), values);
      });
    }
  }
}

TEST(Matmul, AVectorIsARowOnTheLeftAndAColumnOnTheRight) {
  const auto matrix = counting({2, 3});
  expect_tensor(matmul(floats({1, 2}), matrix), {3}, {6, 9, 12});
  expect_tensor(matmul(matrix, floats({1, 2, 3})), {2}, {8, 26});
  expect_tensor(matmul(floats({1, 2}), floats({3, 4})), {}, {11});
  expect_tensor(matmul(floats({1, 2}), counting({2, 2, 1})), {2, 1}, {2, 8});
  expect_tensor(matmul(counting({2, 1, 2}), floats({1, 2})), {2, 1}, {2, 8});
}

TEST(Matmul, LeadingAxesBroadcast) {
  for (const std::int64_t m : {2, 37}) {
    const auto a = whole({2, 1, m, 5}, 1);
    const auto b = whole({3, 5, 21}, 2).flip(0);
    const auto bias = whole({3, 1, 21}, 3);
    const auto product = matmul(a, b) + bias;
    expect_type(product, DType::f32, {2, 3, m, 21});
    for (int i = 0; i < 2; ++i) {
      for (int j = 0; j < 3; ++j) {
        expect_values(product.slice(i, j) - bias.slice(j), reference_product(a.slice(i, 0), b.slice(j)));
      }
    }
  }
}

TEST(Matmul, AnEmptyProductIsZeroAndStillTakesItsEpilogue) {
  for (const std::int64_t m : {std::int64_t{3}, deferred_length}) {
    expect_tensor(matmul(ones({m, 0}), ones({0, 2})), {m, 2}, repeated({0, 0}, m));
    expect_values(relu(matmul(ones({m, 0}), ones({0, 2})) + floats({-1, 5})), repeated({0, 5}, m));
  }
  expect_tensor(matmul(ones({0, 3}), ones({3, 2})), {0, 2}, {});
  expect_tensor(matmul(ones({0, 2, 3}), ones({3, 2})), {0, 2, 2}, {});
}

TEST(Matmul, NanAndInfinityStayInTheirRows) {
  const auto a = zeros({9, 9});
  a(2, 3) = inf;
  const auto product = matmul(a, zeros({9, 300}));
  expect_values(sum(is_nan(product), 1), {0, 0, 300, 0, 0, 0, 0, 0, 0});
}

TEST(Matmul, PromotesAndAccumulatesHalvesInFloat32) {
  expect_type(matmul(whole({2, 2}, 1), whole({2, 2}, 2, DType::f64)), DType::f64, {2, 2});
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const auto row = ones({1, 4096}, {.dtype = dtype});
    expect_identical(matmul(row, row.transpose()), floats({4096}, {1, 1}, dtype));
  }
  const auto left = floats({256, 1}, {1, 2}, DType::bf16).expand({60, 2});
  expect_all(matmul(left, ones({2, 60}, {.dtype = DType::bf16})) + 1, 256);
}

TEST(Matmul, ShapesThatDoNotFitThrow) {
  EXPECT_ERROR(ShapeError, "inner sizes 3 and 2 differ", matmul(ones({2, 3}), ones({2})));
  EXPECT_ERROR(ShapeError, "inner sizes 1 and 3 differ", matmul(ones({2, 1}), ones({3, 2})));
  EXPECT_ERROR(ShapeError, "matmul", matmul(ones({2, 1, 3}), ones({3, 3, 1})));
  EXPECT_ERROR(ShapeError, "matmul", matmul(ones(Shape{}), ones({1})));
}

TEST(Matmul, IntegersAreExactAndWrap) {
  constexpr std::int64_t large = (std::int64_t{1} << 60) + 1;
  const Tensor<1, Int> odd = {large, 1};
  EXPECT_EQ(matmul(odd, Tensor<1, Int>{3, 2}).item<std::int64_t>(), 3 * large + 2);
  EXPECT_EQ(matmul(odd, Tensor<1, Int>{16, 0}).item<std::int64_t>(), 16);
  for (const DType dtype : int_dtypes) {
    const auto a = ints(whole_numbers(2 * 9 * 70, 1, 0, 100), {2, 1, 9, 70});
    const auto b = ints(whole_numbers(3 * 70 * 11, 2, 0, 100), {3, 70, 11});
    expect_identical(matmul(a.to(dtype), b.to(dtype)), matmul(a.to<Float>(), b.to<Float>()).to<Int>().to(dtype));
  }
  expect_values(linear(ones<Int>({3, 0}), ones<Int>({2, 0}), ints({-1, 5})), repeated({-1, 5}, 3));
  const auto full_rank = ones<Int>({2, 1, 1, 1, 1, 2, 2, 3});
  expect_all(matmul(full_rank, full_rank.transpose()), 3);
}

TEST(Matmul, WideIntegerResultsEqualTheSumsOfTheirProducts) {
  for (const DType dtype : {DType::i64, DType::u32, DType::i32, DType::i8}) {
    const auto draw = [&](const Shape& shape, std::uint64_t seed) {
      return ints(whole_numbers(element_count(shape), seed, 0, 2'000'000'000), shape).to(dtype);
    };
    const auto a = draw({2, 37, 35}, 1).transpose();
    const auto b = draw({2, 37, 530}, 2).flip(1);
    const auto expected = sum(a.unsqueeze(-1) * b.unsqueeze(1), -2).to(dtype);
    on_every_target([&] { expect_identical(matmul(a, b) + 1, expected + 1); });
  }
}

TEST(Matmul, IntegerProductsAreNeverWrittenOut) {
  auto a = ones<Int>({64, 100}).eval();
  for (int step = 0; step < 48; ++step) {
    a = a + 0;
    const Meter meter;
    expect_all(matmul(a, a.transpose()), 100);
    EXPECT_LT(meter.elements(), 64 * 64 * 100 * 5 / 4);
  }
}

TEST(VectorProducts, ShapesThatDoNotFitThrow) {
  EXPECT_ERROR(ShapeError, "dot: [1] and [3]: the lengths differ", dot(ones({1}), ones({3})));
  EXPECT_ERROR(ShapeError, "outer: [2, 2] and [3]", outer(counting({2, 2}), ones({3})));
  EXPECT_ERROR(ShapeError, "cross: [3] and [1]", cross(ones({3}), ones({1})));
  EXPECT_ERROR(ShapeError, "cross: [2, 3] and [4, 3] do not broadcast", cross(ones({2, 3}), ones({4, 3})));
  EXPECT_ERROR(IndexError, "cross", cross(ones({3}), ones({3}), 1));
  EXPECT_ERROR(ShapeError, "trace: [3]", trace(counting({3})));
  EXPECT_ERROR(IndexError, "cosine_similarity", cosine_similarity(ones({3}), ones({3})));
  EXPECT_ERROR(ValueError, "epsilon is -1", cosine_similarity(ones({3}), ones({3}), 0, {.epsilon = -1}));
}

TEST(VectorProducts, ParallelVectorsHaveACosineOfOneAndNoMore) {
  expect_values(cosine_similarity(floats({1, 1, 4}), floats({1, 1, 4}), 0), {1});
  for (const DType dtype : float_dtypes) {
    const auto x = floats(uniform(300 * 21, 1), {300, 21}, dtype);
    for (const int axis : {0, 1}) {
      expect_all(cosine_similarity(x, x, axis), 1);
      expect_all(cosine_similarity(x, -x, axis), -1);
      expect_values(max(abs(cosine_similarity(x, x * 1.7, axis))), {1});
    }
  }
  // The cosine is rounded to 1, but it has a slope.
  const auto a = floats({1, 0x1p-14}).require_grad();
  expect_near(backward(cosine_similarity(a, floats({1, 0}), 0))[a].slice(1), {-0x1p-14}, 1e-6);
}

TEST(VectorProducts, CosinesAndTheirGradientsHoldForVectorsOfAnySize) {
  for (const auto& [dtype, size] : {std::pair(DType::f32, 0x1p120), {DType::f32, 0x1p-120}, {DType::f64, 0x1p1020}}) {
    const auto a = floats({3 * size, 4 * size}, {2}, dtype).require_grad();
    const auto cosine = cosine_similarity(a, floats({0, 1 / size}, {2}, dtype), 0, {.epsilon = 0});
    // A cosine is a quotient by two rounded norms. Its second slope is 0.2 - 0.128, which magnifies their errors.
    expect_near(cosine, {0.8}, 2 * f32_epsilon);
    expect_near(backward(cosine)[a] * size, {-0.096, 0.072}, 8 * f32_epsilon);
  }
  // Its norm is beyond f32.
  expect_values(cosine_similarity(full({4}, 3e38), full({4}, 3e38), 0), {1});
}

TEST(VectorProducts, AZeroVectorHasCosineZeroAndFiniteGradients) {
  const auto a = floats({0, 0, 3, 4}, {2, 2}).require_grad();
  const auto cosines = cosine_similarity(a, floats({0, 2}), 1, {.epsilon = 0.5});
  expect_near(cosines, {0, 0.8}, 1e-6);
  expect_near(backward(sum(cosines))[a], {0, 2, -0.096, 0.072}, 1e-6);
}

TEST(Linear, MultipliesByTheTransposedWeightAndAddsTheBias) {
  const auto x = whole({2, 41, 7}, 1);
  const auto weight = whole({33, 7}, 2);
  const auto bias = whole({33}, 3);
  const Values expected = reference_product(x.flatten(0, 1), weight.transpose());
  expect_tensor(linear(x, weight), {2, 41, 33}, expected);
  expect_values(linear(x, weight, bias) - bias, expected);
  expect_identical(linear(x.slice(0, 0), weight, bias), linear(x, weight, bias).slice(0, 0));
  EXPECT_ERROR(ShapeError, "linear", linear(x, weight.transpose()));
  EXPECT_ERROR(ShapeError, "linear", linear(x, weight, ones({1})));
  EXPECT_ERROR(ShapeError, "linear", linear(x, x));
}

TEST(Products, CosinesOfHugeVectorsDoNotOverflow) {
  const Tensor<dynamic> x = floats({3e19, 4e19});
  expect_near(cosine_similarity(x, x, 0), {1}, 1e-6);
}

TEST(Products, ManyTinyMatricesTakeTheirEpilogue) {
  const Tensor<dynamic> a = floats(repeated({1, 2, 3, 4}, 20'000), {-1, 2, 2});
  expect_values(matmul(a, a.transpose()) + 1, repeated({6, 12, 12, 26}, 20'000));
}

TEST(Products, ABiasWithNoValueIsLeftOut) {
  expect_values(linear(floats({1, 2}), floats({3, 4}, {1, 2}), Tensor<1>()), {11});
}

}  // namespace
}  // namespace kiln::test
