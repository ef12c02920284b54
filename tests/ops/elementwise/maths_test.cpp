// What libtorch cannot show of the element-wise functions: errors, extreme arguments and deliberate differences.
#include <gtest/gtest.h>

#include <cmath>
#include <sstream>

#include "kiln/autodiff.h"
#include "kiln/comparison.h"
#include "kiln/error.h"
#include "kiln/print.h"
#include "kiln/reduction.h"
#include "kiln/trigonometry.h"
#include "support/data.h"
#include "support/device_accuracy.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

TEST(Maths, SimpleValuesAreExact) {
  on_every_target([] {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const auto of = [&](const Values& values) { return floats(values, {-1}, dtype); };
      const auto zero = of({0});
      expect_exact_on_cpu(exp(zero) * cos(zero) * cosh(zero) * erfc(zero), {1}, 16);
      expect_exact_on_cpu(log2(of({0x1p-140, 0.5, 1, 1024})), {-140, -1, 0, 10}, 3);
      expect_exact_on_cpu(log10(of({1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10})),
                          {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, 3);
      expect_exact_on_cpu(pow(of({3, 10, -2, 81, 7}), of({4, 7, 5, 0.25, 1})), {81, 1e7, -32, 3, 7}, 16);
      expect_exact_on_cpu(hypot(of({3, 0x3p100, 0x3p-140}), of({4, 0x4p100, 0x4p-140})), {5, 0x5p100, 0x5p-140}, 4);
      expect_exact_on_cpu(erf(of({-inf, 6})), {-1, 1}, 16);
      expect_values(lerp(of({0x1p70, 1}), of({1, 0x1p70}), of({1, 0})), {1, 1});
    }
  });
}

TEST(Maths, LerpHoldsWhereItsSpanOverflows) {
  const auto start = full({3}, -0x1p127);
  expect_values(lerp(start, -start, floats({0, 0.75, 1})), {-0x1p127, 0x1p126, 0x1p127});
  expect_all(lerp(start, -start, 0.25), -0x1p126);
}

TEST(Maths, IntegerFmodTruncatesAndRefusesZero) {
  for (const std::int64_t n : lengths) {
    const auto a = ints(repeated({-9, 9, -9, INT32_MIN}, n), {-1}, DType::i32);
    expect_values(fmod(a, ints(repeated({4, -4, -4, -1}, n), {-1}, DType::i32)), repeated({-1, 1, -1, 0}, n));
    const auto divisors = ints(repeated({4, 4, 0, 4}, n));
    EXPECT_ERROR(ValueError, "fmod: integer division by zero", fmod(a, divisors));
    EXPECT_ERROR(ValueError, "divide: integer division by zero", a / divisors);
    EXPECT_ERROR(ValueError, "remainder: integer division by zero", a % divisors);
  }
  EXPECT_ERROR(ValueError, "fmod: integer division by zero", fmod(ints({1}), 0));
}

TEST(Maths, IntegerPowersWrapAround) {
  EXPECT_EQ(pow(ints({3}, {1}, DType::u64), 40).item<std::uint64_t>(), 12'157'665'459'056'928'801U);
  expect_values(pow(ints({-1, 1, 2, 0}), ints({-3, -3, -1, -1})), {-1, 1, 0, 0});
  expect_values(pow(-2, ints({0, 7, 8}, {3}, DType::i8)), {1, -128, 0});
  EXPECT_ERROR(ValueError, "pow: a tensor of i64 has no negative powers, such as -1", pow(ints({2}), -1));
}

TEST(Maths, AnyShiftCountHasAResult) {
  const auto x = ints({-128, 127}, {2}, DType::i8);
  for (const int count : {-1000, -1, 8, 256, 1000}) {
    expect_values(x << count, {0, 0});
    expect_values(x >> count, {-1, 0});
  }
  const auto top = full({1}, UINT64_MAX, {.dtype = DType::u64});
  expect_values(top >> 63, {1});
  expect_values(top >> 64, {0});
  expect_values(top >> -1, {0});
}

TEST(Maths, ShiftsWriteInPlaceAndLeaveStreamsAlone) {
  const Tensor<1, Int> x = {1, 2, 3};
  x <<= 4;
  x.slice(Range{1}) >>= Tensor<1, Int>{1, 3};
  expect_values(x, {16, 16, 6});
  std::ostringstream stream;
  stream << (x >> 1) << x(2);
  EXPECT_EQ(stream.str(), to_string(x / 2) + "6");
}

TEST(Maths, ClampChecksItsBoundsInItsOwnName) {
  const auto bytes = ints({0, 255}, {2}, DType::u8);
  expect_values(clamp(bytes, -5, 300), {0, 255});
  expect_type(clamp(bytes, 300, ints({400})), DType::i64, {2});
  EXPECT_ERROR(ValueError, "clamp: 300 is outside the range of u8", clamp(bytes, 300));
  EXPECT_ERROR(ValueError, "clamp: -1 is outside the range of u8", clamp(bytes, {}, -1));
  EXPECT_ERROR(ShapeError, "clamp: [2] and [3]", clamp(zeros({2}), 0, zeros({3})));
  EXPECT_ERROR(ShapeError, "lerp: [2] and [3]", lerp(zeros({2}), zeros({2}), zeros({3})));
  static_assert(std::same_as<decltype(clamp(zeros({2}), {}, zeros({3, 1}))), Tensor<2>>);
}

TEST(Maths, ClampBetweenEqualBoundsKeepsTheGradient) {
  const auto bound = floats({1}).require_grad();
  expect_values(backward(sum(clamp(floats({0, 2}), bound, bound)))[bound], {2});
}

TEST(Maths, ClosenessOfIntegersIsExact) {
  const auto big = full({1}, INT64_MAX);
  EXPECT_FALSE(all_close(big, big - 2, {.absolute = 1, .relative = 0}));
  EXPECT_TRUE(all_close(big, big - 1, {.absolute = 1, .relative = 0}));
  EXPECT_FALSE(all_close(big, -big - 1, {.absolute = 1e19, .relative = 0}));
  expect_values(is_close(floats({0, 1e-9, 1, inf}), 0, {.relative = inf}), {1, 1, 0, 0});
  EXPECT_ERROR(ValueError, "all_close: absolute -1", all_close(big, big, {.absolute = -1}));
  EXPECT_ERROR(ShapeError, "is_close: [2] and [3]", is_close(zeros({2}), zeros({3})));
}

TEST(Maths, GradientsSurviveExtremeArguments) {
  for (const std::int64_t n : {std::int64_t{1}, deferred_length}) {
    const auto x = floats(repeated({0, 0x1p100, 0x1p-100}, n)).require_grad();
    const auto y = x.detach();
    expect_values(backward(sum(hypot(x, 0)))[x], repeated({0, 1, 1}, n));
    expect_values(backward(sum(atan2(x - y, y)))[x], repeated({0, 0x1p-100, 0x1p100}, n));
    expect_exact_on_cpu(backward(sum(asinh(x)))[x], repeated({1, 0x1p-100, 1}, n), 5);
    expect_values(backward(sum(erf(x + 200)))[x], repeated({0, 0, 0}, n));
  }
}

TEST(Maths, GradientsOfHalvesAreComputedWide) {
  const auto x = floats({512}, {1}, DType::f16).require_grad();
  expect_values(backward(sum(atan(x)))[x], {0x1p-18});
}

}  // namespace
}  // namespace kiln::test
