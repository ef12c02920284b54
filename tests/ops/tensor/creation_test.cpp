// Tensors of constant or regular content.
#include <gtest/gtest.h>

#include <cstdint>
#include <type_traits>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Creation, ConstantsHaveTheirKindsDefaultDtype) {
  expect_identical(zeros({2, 1}), floats({0, 0}, {2, 1}));
  expect_identical(ones<Int>({2}), ints({1, 1}));
  expect_identical(full({2}, 7), ints({7, 7}));
  expect_identical(full<Float>({2}, 7), floats({7, 7}));
  expect_identical(scalar(-0.0), floats({-0.0}, {}));
  expect_type(full({3}, true), DType::boolean, {3});
  expect_tensor(ones({3, 0}), {3, 0}, {});
}

TEST(Creation, EveryDtypeAtEveryLength) {
  for (const std::int64_t n : {std::int64_t{3}, deferred_length}) {
    for (const DType dtype : float_dtypes) {
      expect_identical(full({n}, -1.5, {.dtype = dtype}), floats(repeated({-1.5}, n), {n}, dtype));
    }
    for (const DType dtype : int_dtypes) {
      expect_identical(full({n}, 100, {.dtype = dtype}), ints(repeated({100}, n), {n}, dtype));
    }
  }
}

TEST(Creation, AConstantIsAnOrdinaryWritableTensor) {
  for (const std::int64_t n : lengths) {
    const auto x = ones({n});
    EXPECT_EQ(x.strides(), Strides{1});
    x(1) = 5;
    expect_values(x.narrow(0, 0, 3), {1, 5, 1});
  }
}

TEST(Creation, LikeFollowsItsModelUnlessTold) {
  const auto model = counting({2, 3}, DType::bf16).require_grad().transpose();
  expect_identical(ones_like(model), floats(repeated({1}, 6), {3, 2}, DType::bf16));
  expect_identical(full_like(model, 0.1, {.dtype = DType::f64}), floats(repeated({0.1}, 6), {3, 2}, DType::f64));
  EXPECT_FALSE(zeros_like(model).requires_grad());
}

TEST(Creation, NestedBracesGiveShapeAndValues) {
  expect_identical(Tensor<2>{{1, 2.5}, {3, 4}}, floats({1, 2.5, 3, 4}, {2, 2}));
  expect_identical(Tensor<1>({0.1}, {.dtype = DType::f64}), floats({0.1}, {1}, DType::f64));
  EXPECT_EQ((Tensor<1, Int>{INT64_MAX - 1}.item<std::int64_t>()), INT64_MAX - 1);
  EXPECT_ERROR(ValueError, "300", Tensor<1, Int>({1, 300}, {.dtype = DType::u8}));
}

TEST(Creation, BadSizesDtypesAndValuesThrow) {
  EXPECT_ERROR(ShapeError, "zeros", zeros({2, -1}));
  EXPECT_ERROR(TypeError, "i32", ones({2}, {.dtype = DType::i32}));
  EXPECT_ERROR(TypeError, "f32", zeros_like(arange(2), {.dtype = DType::f32}));
  EXPECT_ERROR(ValueError, "128", full({2}, 128, {.dtype = DType::i8}));
  EXPECT_ERROR(ValueError, "-1", scalar(-1, {.dtype = DType::u64}));
  EXPECT_ERROR(ValueError, "i64", scalar(UINT64_MAX));
}

TEST(Creation, ArangeStopsBeforeItsEnd) {
  static_assert(std::is_same_v<decltype(arange(3)), Tensor<1, Int>> &&
                std::is_same_v<decltype(arange(3.0)), Tensor<1>>);
  expect_identical(arange(2, 9, 3), ints({2, 5, 8}));
  expect_identical(arange(3, -3, -2), ints({3, 1, -1}));
  expect_identical(arange(0, 1, 0.25), floats({0, 0.25, 0.5, 0.75}));
  expect_tensor(arange(4, 4), {0}, {});
  expect_values(arange(256, {.dtype = DType::u8}), sequence(256));
  expect_values(arange(lengths.back()), sequence(lengths.back()));
}

TEST(Creation, ArangeAccumulatesNoError) {
  expect_identical(arange(0, 1000, 0.1), floats(sequence(10'000, 0, 0.1)));
  expect_identical(arange(INT64_MAX - 2, INT64_MAX), Tensor<1, Int>{INT64_MAX - 2, INT64_MAX - 1});
  expect_identical(arange(INT64_MIN, INT64_MAX, INT64_MAX), Tensor<1, Int>{INT64_MIN, -1, INT64_MAX - 1});
}

TEST(Creation, ArangeRefusesRangesThatItCannotHoldOrEnd) {
  EXPECT_ERROR(ValueError, "step", arange(0, 5, 0));
  EXPECT_ERROR(ValueError, "step", arange(0, 5, -1));
  EXPECT_ERROR(ValueError, "step", arange(5.0, 0.0));
  EXPECT_ERROR(ValueError, "arange", arange(inf));
  EXPECT_ERROR(ValueError, "arange", arange(0, 1, not_a_number));
  EXPECT_ERROR(ValueError, "u8", arange(300, {.dtype = DType::u8}));
}

TEST(Creation, LinspaceIsExactAtBothEnds) {
  for (const std::int64_t n : lengths) {
    const Tensor<1> x = linspace(0.1, 1e-9, n, {.dtype = DType::f64});
    expect_values(x.slice(Range{.step = n - 1}), {0.1, 1e-9});
  }
  expect_identical(linspace(2, 5, 1), floats({2}));
  expect_identical(linspace(2, 5, 2), floats({2, 5}));
  expect_values(linspace(-0x1p1023, 0x1p1023, 5, {.dtype = DType::f64}), {-0x1p1023, -0x1p1022, 0, 0x1p1022, 0x1p1023});
  EXPECT_ERROR(ValueError, "linspace: from 0 to inf", linspace(0, inf, 3));
  EXPECT_ERROR(ShapeError, "linspace: [-1]", linspace(0, 1, -1));
}

TEST(Creation, EyeAndOneHotOfEveryKind) {
  expect_identical(eye<Int>(2, {.dtype = DType::u8}), ints({1, 0, 0, 1}, {2, 2}, DType::u8));
  expect_tensor(eye<Bool>(1, 2), {1, 2}, {1, 0});
  expect_identical(one_hot<Float>(scalar(1), 3), floats({0, 1, 0}));
  expect_type(one_hot<Bool>(ints({}, {0}), 2), DType::boolean, {0, 2});
  EXPECT_ERROR(ShapeError, "eye: [-1, -1]", eye(-1));
  EXPECT_ERROR(IndexError, "one_hot: index 3 is out of range", one_hot(ints({0, 3}), 3));
  EXPECT_ERROR(IndexError, "one_hot: index -1 is out of range", one_hot(ints({-1})));
  EXPECT_ERROR(ValueError, "one_hot: [0] has no indices", one_hot(ints({}, {0})));
}

TEST(Creation, MeshgridGivesIndependentTensors) {
  const auto [row, column] = meshgrid({arange(2), arange(3)});
  static_assert(std::is_same_v<decltype(row), const Tensor<2, Int>>);
  row(0, 0) = 7;
  expect_values(row, {7, 0, 0, 1, 1, 1});
  expect_values(column, {0, 1, 2, 0, 1, 2});
  EXPECT_ERROR(ShapeError, "meshgrid: tensor 1 is [1, 2]", meshgrid({counting({2}), counting({1, 2})}));
}

}  // namespace
}  // namespace kiln::test
