// The functions that depend on how floats are represented, at zeros, subnormals, infinities and NaN.
#include "kiln/floating_point.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/check_gradients.h"
#include "kiln/comparison.h"
#include "kiln/complex.h"
#include "kiln/creation.h"
#include "kiln/dtype_info.h"
#include "kiln/error.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(BitCast, KeepsEveryPatternInAnyLayout) {
  const Tensor<2, Int> patterns = arange(65536).to(DType::u16).reshape({256, 256});
  for (const DType half : {DType::f16, DType::bf16}) {
    const Tensor<2> x = bit_cast<Float>(patterns, half);
    expect_identical(bit_cast<Int>(x, DType::u16), patterns);
    expect_identical(bit_cast<Int>(x.transpose(), DType::u16), patterns.transpose());
  }
  expect_values(bit_cast(Tensor<1, Int>({-1, 5}, {.dtype = DType::i8}), DType::u8), {255, 5});
  expect_values(bit_cast(AnyTensor(floats({1, -2})), DType::u32), {0x3F800000, 0xC0000000});
  expect_type(bit_cast<Int>(floats({}, {0, 3}), DType::i32), DType::i32, {0, 3});
}

TEST(BitCast, ReadsPendingWorkInItsOwnDtypeAndCopies) {
  const auto x = counting({deferred_length}) * 0.5 + 1;
  const auto bits = bit_cast<Int>(x, DType::i32);
  x.fill(0);
  EXPECT_EQ(bits(3), std::bit_cast<std::int32_t>(2.5F));
  EXPECT_FALSE(bit_cast(floats({1}).require_grad(), DType::f32).requires_grad());
}

TEST(BitCast, RefusesOtherSizesAndKinds) {
  const auto x = floats({1});
  EXPECT_ERROR(TypeError, "bit_cast: f32 to i64: both must be", bit_cast<Int>(x, DType::i64));
  EXPECT_ERROR(TypeError, "bit_cast: i32 is of kind Int", bit_cast(x, DType::i32));
  EXPECT_ERROR(TypeError, "bit_cast: u8 to bool", bit_cast(AnyTensor(ints({2}, {1}, DType::u8)), DType::boolean));
}

TEST(Copysign, SeesTheSignsOfZerosInfinitiesAndNan) {
  for (const DType dtype : float_dtypes) {
    for (const std::int64_t times : {1, 500}) {
      const auto signs = floats(repeated({0.0, -0.0, inf, -inf, not_a_number, -not_a_number}, times), {-1}, dtype);
      expect_values(signbit(signs), repeated({0, 1, 0, 1, 0, 1}, times));
      expect_identical(copysign(-2, signs), floats(repeated({2, -2}, 3 * times), {-1}, dtype));
      expect_identical(copysign(0, signs), floats(repeated({0.0, -0.0}, 3 * times), {-1}, dtype));
      expect_all(signbit(copysign(signs, -0.0)), 1);
      expect_all(signbit(copysign(signs, 1)), 0);
    }
  }
  expect_values(signbit(ints({-1, 0, 1})), {1, 0, 0});
  expect_values(copysign(floats({3}), -1e-300), {-3});
}

TEST(Nextafter, StepsThroughEveryHalf) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const auto count = bit_cast<Int>(floats({inf}, {}, dtype), DType::i16).item<std::int64_t>();
    const Tensor<1> ladder = bit_cast<Float>(arange(count + 1).to(DType::i16), dtype);
    const Tensor<1> below = ladder.narrow(0, 0, count);
    const Tensor<1> above = ladder.narrow(0, 1, count);
    expect_identical(nextafter(below, inf), above);
    expect_identical(nextafter(above, -inf), below);
    expect_identical(nextafter(-below, -inf), -above);
    expect_identical(nextafter(-above, 0), -below);
  }
}

template <class T>
void expect_nextafter_of_c() {
  using Limits = std::numeric_limits<T>;
  Values edges = {0, Limits::denorm_min(), Limits::min(), 1, Limits::max(), inf, not_a_number};
  for (const double value : Values(edges)) edges.push_back(-value);
  Values expected;
  for (const double from : edges) {
    for (const double towards : edges)
      expected.push_back(std::nextafter(static_cast<T>(from), static_cast<T>(towards)));
  }
  const auto x = floats(edges, {-1}, dtype_of<T>);
  expect_identical(nextafter(x.unsqueeze(1), x), floats(expected, {14, 14}, dtype_of<T>));
}

TEST(Nextafter, IsThatOfC) {
  expect_nextafter_of_c<float>();
  expect_nextafter_of_c<double>();
}

TEST(Logaddexp, NeitherOverflowsNorLosesASmallTerm) {
  const auto a = floats({1000, -1000, 0, 0, inf, -inf, inf, not_a_number}, {-1}, DType::f64).require_grad();
  const auto b = floats({1000, -1001, -50, -inf, inf, -inf, -inf, 1}, {-1}, DType::f64).require_grad();
  const auto y = logaddexp(a, b);
  expect_near(y, {1000.6931471805599, -999.68673831248179, 1.9287498479639178e-22, 0, inf, -inf, inf, not_a_number},
              4 * f64_epsilon);
  const Gradients gradients = backward(y, ones_like(y));
  const double e = std::numbers::e;
  expect_near(gradients[a], {0.5, e / (1 + e), 1, 1, 0.5, 0, 1, not_a_number}, 4 * f64_epsilon);
  expect_near(gradients[b], {0.5, 1 / (1 + e), 1.9287498479639178e-22, 0, 0.5, 0, 0, not_a_number}, 4 * f64_epsilon);
  expect_identical(logaddexp(floats({60000, 1}, {-1}, DType::f16), 2), floats({60000, 2.3132616875}, {-1}, DType::f16));
  check_gradients([](const auto& x, const auto& z) { return logaddexp(x, z); },
                  std::tuple(floats({1, 2}, {2, 1}), floats({1, -3})), {.order = 2});
}

TEST(FloorDivide, IsPythonsOperator) {
  const auto a = floats({1, -1, 1, -7.5, 0, -0.0, 5, -5, 1, 0, inf, 1e308, -1e-300}, {-1}, DType::f64);
  const auto b = floats({0.1, 0.1, -0.1, 2, -3, 3, inf, inf, 0, 0, 2, 1e-10, 1e300}, {-1}, DType::f64);
  expect_identical(
      floor_divide(a, b),
      floats({9, -10, -10, -4, -0.0, -0.0, 0, -1, inf, not_a_number, not_a_number, inf, -1}, {-1}, DType::f64));
  expect_values(floor_divide(ints({7, -7}), 2), {3, -4});
  EXPECT_ERROR(ValueError, "division by zero", floor_divide(1, ints({0})));
}

TEST(NanToNum, ReplacesWhatIsNotFinite) {
  for (const DType dtype : float_dtypes) {
    const auto x = floats({not_a_number, inf, -inf, 2}, {-1}, dtype).require_grad();
    expect_values(nan_to_num(x), {0, finfo(dtype).max, finfo(dtype).min, 2});
    expect_values(nan_to_num(x, {.nan = 1, .posinf = 3, .neginf = -4}), {1, 3, -4, 2});
    expect_values(backward(sum(nan_to_num(x)))[x], {0, 0, 0, 1});
  }
  expect_values(as_real(nan_to_num(make_complex(floats({not_a_number}), floats({5})))), {0, 5});
}

TEST(FloatingPoint, FollowsTheRulesForOperands) {
  const Tensor<2> column = {{1}, {2}};
  static_assert(std::is_same_v<decltype(logaddexp(1, column)), Tensor<2>>);
  static_assert(std::is_same_v<decltype(copysign(column, AnyTensor())), AnyTensor>);
  expect_type(nextafter(column.to(DType::f16), floats({1, 2, 3}, {3}, DType::f64)), DType::f64, {2, 3});
  const AnyTensor integers = ints({1});
  EXPECT_ERROR(TypeError, "logaddexp: the operands are i64", logaddexp(integers, 1));
  EXPECT_ERROR(TypeError, "copysign: f32 and i64 are of different kinds", copysign(floats({1}), integers));
  EXPECT_ERROR(TypeError, "floor_divide: the operands are c64", floor_divide(AnyTensor(floats({1}).to<Complex>()), 1));
  EXPECT_ERROR(ShapeError, "nextafter: [2] and [3] do not broadcast", nextafter(zeros({2}), zeros({3})));
}

}  // namespace
}  // namespace kiln::test
