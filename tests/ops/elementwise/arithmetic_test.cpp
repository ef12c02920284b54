// Element-wise operations: broadcasting, promotion, scalars and numeric edge cases.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/device_accuracy.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

/// Repetitions of a short pattern that make an operation run at once, and deferred.
constexpr std::int64_t repeats[] = {1, detail::tiny_elements + 1};

TEST(Broadcasting, FollowsNumPy) {
  expect_tensor(counting({2, 1, 1}) * 100 + counting({2, 1}) * 10 + counting({2}), {2, 2, 2},
                {0, 1, 10, 11, 100, 101, 110, 111});
  expect_tensor(ones({0, 1}) + ones({3}), {0, 3}, {});
  EXPECT_ERROR(ShapeError, "[2, 3]", ones({2, 3}) + ones({2}));
  EXPECT_ERROR(ShapeError, "[0]", ones({2}) * ones({0}));
  EXPECT_ERROR(ShapeError, "where", where(ones<Bool>({2}), ones({3}), 0));
}

TEST(Promotion, FollowsPyTorchWithinAKindAtAnyRank) {
  using enum DType;
  const DType table[][3] = {{f16, f16, f16},  {f16, bf16, f32}, {f16, f32, f32}, {bf16, f32, f32}, {f32, f64, f64},
                            {bf16, f64, f64}, {i8, u8, i16},    {u8, u8, u8},    {u8, i16, i16},   {i8, i32, i32},
                            {u8, i64, i64},   {i32, i64, i64},  {u16, u16, u16}, {u32, u32, u32},  {u64, u64, u64}};
  for (const auto& [a, b, common] : table) {
    for (const Shape& shape : {Shape{2}, Shape{}}) {
      if (kind_of(a) == Float) {
        expect_type(ones({2}, {.dtype = a}) + ones(shape, {.dtype = b}), common, {2});
        expect_type(ones({2}, {.dtype = b}) * ones(shape, {.dtype = a}), common, {2});
      } else {
        expect_type(ones<Int>({2}, {.dtype = a}) + ones<Int>(shape, {.dtype = b}), common, {2});
        expect_type(ones<Int>({2}, {.dtype = b}) * ones<Int>(shape, {.dtype = a}), common, {2});
      }
    }
  }
  expect_values(ints({200}, {1}, u8) - ints({-100}, {1}, i8), {300});
}

TEST(Promotion, IntegersWithNoCommonDtypeThrow) {
  const auto wide = ints({1}, {1}, DType::u64);
  for (const DType dtype : {DType::i8, DType::i16, DType::i32, DType::i64}) {
    EXPECT_ERROR(TypeError, "u64", wide + ints({1}, {1}, dtype));
    EXPECT_ERROR(TypeError, "u64", where(wide > 0, ints({1}, {1}, dtype), wide));
  }
}

TEST(Scalars, NeverChangeTheDtype) {
  for (const DType dtype : float_dtypes) {
    const auto x = floats({1, 4}, {2}, dtype);
    expect_identical(1.0 - x * 0.5 + 2 / x, floats({2.5, -0.5}, {2}, dtype));
    expect_type(where(x > 1, 2.0, x), dtype, {2});
  }
  for (const DType dtype : int_dtypes) {
    expect_identical(std::int64_t{9} - ints({1, 4}, {2}, dtype) * 2U, ints({7, 1}, {2}, dtype));
  }
}

TEST(Scalars, HalfPrecisionTakesThemAsFloat32) {
  for (const std::int64_t n : repeats) {
    expect_all(full({n}, 0x1p-10, {.dtype = DType::f16}) * 0x1p20, 1024);
    expect_all(full({n}, 1024.0, {.dtype = DType::f16}) * 0x1p-30, 0x1p-20);
    expect_all(full({n}, 256.0, {.dtype = DType::bf16}) - 257, -1);
    expect_all(ones({n}, {.dtype = DType::f64}) * 0.1, 0.1);
    expect_all(full({n}, 0x1p24) - (0x1p24 + 1), 0);
  }
}

TEST(Scalars, OneOutsideAnIntegerDtypeWrapsOnlyWhereThatIsRight) {
  const auto x = ints({1, 200}, {2}, DType::u8);
  expect_values(x + -1, {0, 199});
  expect_values(x * 257, {1, 200});
  expect_values(maximum(x, -1), {1, 200});
  expect_values(minimum(300, x), {1, 200});
  EXPECT_ERROR(ValueError, "300", x / 300);
  EXPECT_ERROR(ValueError, "300", 300 % x);
  EXPECT_ERROR(ValueError, "300", maximum(x, 300));
  EXPECT_ERROR(ValueError, "-1", where(x > 1, x, -1));
}

TEST(Arithmetic, EachOperationRoundsOnceToItsDtype) {
  on_every_target([] {
    for (const std::int64_t n : repeats) {
      const auto x = full({n}, 1 + 0x1p-12).eval();
      expect_all(x * x - (1 + 0x1p-11), 0);
      expect_all(full({n}, 2048.0, {.dtype = DType::f16}) + 1 + 1, 2048);
      expect_all(full({n}, 256.0, {.dtype = DType::bf16}) + 1 + 1, 256);
      expect_all(full({n}, 5.0) / 3, 5.0F / 3.0F);
      expect_all((full<Int>({n}, 100, {.dtype = DType::i8}) * 2).to<Float>(), -56);
    }
  });
}

TEST(Arithmetic, IntegersWrapAround) {
  for (const std::int64_t n : repeats) {
    expect_all(full({n}, 250, {.dtype = DType::u8}) + 10, 4);
    expect_all(-full({n}, 1, {.dtype = DType::u16}), 65535);
    expect_all(square(full({n}, 65535, {.dtype = DType::u16})), 1);
    expect_all(abs(full({n}, INT32_MIN, {.dtype = DType::i32})), INT32_MIN);
    expect_identical(full({n}, INT64_MAX) + 1, full({n}, INT64_MIN));
    expect_identical(full({n}, INT64_MIN) / -1, full({n}, INT64_MIN));
    expect_all(full({n}, INT64_MIN) % -1, 0);
  }
}

TEST(Arithmetic, IntegerDivisionFloors) {
  for (const std::int64_t n : lengths) {
    for (const DType dtype : {DType::i64, DType::i32, DType::i8}) {
      const auto a = ints({-9, 9, -9}, {3}, dtype).expand({n, 3});
      const auto b = ints({4, -4, -4}, {3}, dtype);
      expect_identical(a / b, ints({-3, -3, 2}, {3}, dtype).expand({n, 3}));
      expect_identical(a % b, ints({3, -3, -1}, {3}, dtype).expand({n, 3}));
    }
  }
  const auto top = full({1}, UINT64_MAX, {.dtype = DType::u64});
  EXPECT_EQ((top / 2).item<std::uint64_t>(), UINT64_MAX / 2);
  expect_values(top % 10, {5});
}

TEST(Arithmetic, QuotientTimesDivisorPlusRemainderIsTheDividend) {
  const auto a = arange(-128, 128, {.dtype = DType::i8}).unsqueeze(1);
  const auto b = where(a == 0, 1, a).transpose();
  expect_all((a / b) * b + a % b == a, 1);
  expect_all((a % b == 0) | (sign(a % b) == sign(b)), 1);
}

TEST(Arithmetic, SpecialValuesFollowPyTorch) {
  constexpr double nan = not_a_number;
  for (const std::int64_t n : repeats) {
    for (const DType dtype : float_dtypes) {
      const auto of = [&](const Values& pattern) { return floats(repeated(pattern, n), {-1}, dtype); };
      const auto x = of({nan, -inf, inf, 0, -2});
      expect_values(relu(x), repeated({nan, 0, inf, 0, 0}, n));
      expect_values(sign(x), repeated({0, -1, 1, 0, -1}, n));
      expect_values(maximum(-1, x), repeated({nan, -1, inf, 0, -1}, n));
      expect_values(minimum(x, -1), repeated({nan, -inf, -1, -1, -2}, n));
      expect_values(x / 0, repeated({nan, -inf, inf, nan, -inf}, n));
      expect_values(x * 0, repeated({nan, nan, nan, 0, 0}, n));
      expect_values(sqrt(x), repeated({nan, nan, inf, 0, nan}, n));
      expect_values(log(x), repeated({nan, nan, inf, -inf, nan}, n));
      expect_values(exp(x * 1000), repeated({nan, 0, inf, 1, 0}, n));
      expect_values(tanh(x * 1000), repeated({nan, -1, 1, 0, -1}, n));
      expect_all(pow(x, 0), 1);
      expect_values(pow(x, 3), repeated({nan, -inf, inf, 0, -8}, n));
      expect_exact_on_cpu(pow(2, x), repeated({nan, 0, inf, 1, 0.25}, n), 16);
      expect_values(of({-5.5, 5.5, 1, inf}) % of({2, -2, 0, 2}), repeated({0.5, -0.5, nan, nan}, n));
      expect_identical(-of({0, -0.0}), of({-0.0, 0}));
      expect_identical(round(of({-2.5, -0.5, 0.5, 1.5, inf})), of({-2, -0.0, 0, 2, inf}));
      expect_values(is_nan(x), repeated({1, 0, 0, 0, 0}, n));
      expect_values(is_inf(x), repeated({0, 1, 1, 0, 0}, n));
      expect_values(is_finite(x), repeated({0, 0, 0, 1, 1}, n));
    }
  }
  expect_all(is_finite(arange(3)) & !is_inf(arange(3)), 1);
}

TEST(Comparison, AScalarOutsideAnIntegerDtypeStaysMathematicallyRight) {
  for (const std::int64_t n : repeats) {
    const auto bytes = ints(repeated({0, 44, 255}, n), {-1}, DType::u8);
    expect_all((bytes < 300) & (bytes != 300) & (bytes > -1) & (-1 <= bytes) & (256 > bytes) & (bytes < inf), 1);
    expect_all((bytes == 300) | (bytes == -1) | (bytes >= 256) | (bytes <= -1) | (bytes >= not_a_number), 0);
    expect_values(bytes > 43.5, repeated({0, 1, 1}, n));
    expect_values(bytes <= 44.5, repeated({1, 1, 0}, n));
    expect_values(44.5 <= bytes, repeated({0, 0, 1}, n));
    expect_values(bytes == 44.0, repeated({0, 1, 0}, n));
    expect_all((bytes != 44.5) & (bytes != not_a_number) & (bytes > -0.5), 1);

    const auto most = full({n}, INT64_MAX);
    expect_all((most < 0x1p63) & (most != 0x1p63) & (most < UINT64_MAX) & (most > INT64_MAX - 1), 1);
    expect_all((full({n}, INT64_MIN) == -0x1p63) & (full({n}, -1) != UINT64_MAX), 1);
    const auto top = full({n}, UINT64_MAX, {.dtype = DType::u64});
    expect_all((top != -1) & (top > INT64_MAX) & (top == UINT64_MAX) & (top < 0x1p64) & (top > 0x1p63), 1);
    expect_all((ones<Bool>({n}) < 2) & (ones<Bool>({n}) == 1) & (ones<Bool>({n}) > 0.5), 1);
  }
}

TEST(Comparison, AFloatTensorTakesTheScalarInItsOwnDtype) {
  for (const DType dtype : float_dtypes) expect_all(floats({0.1}, {1}, dtype) == 0.1, 1);
  expect_all(floats({0.1}) == floats({0.1}, {1}, DType::f64), 0);
}

TEST(Comparison, LogicAndSelection) {
  const Tensor<1, Bool> a = {false, false, true, true};
  const Tensor<1, Bool> b = {false, true, false, true};
  expect_values(a & b, {0, 0, 0, 1});
  expect_values(a | b, {0, 1, 1, 1});
  expect_values(a ^ b, {0, 1, 1, 0});
  expect_identical(~a, !a);
  expect_values(~ints({0, 5}), {-1, -6});
  expect_identical(where(a, 1, 2), ints({2, 2, 1, 1}));
  expect_identical(where(a, 1, 2.5), floats({2.5, 2.5, 1, 1}));
  expect_values(where(b, floats({not_a_number, 1, inf, 3}), 0), {0, 1, 0, 3});
}

TEST(Conversion, EveryDtypeConvertsToEveryOther) {
  std::vector<DType> dtypes(int_dtypes.begin(), int_dtypes.end());
  dtypes.insert(dtypes.end(), float_dtypes.begin(), float_dtypes.end());
  for (const std::int64_t n : {1, 1001}) {
    const Values values = repeated({0, 1, 127}, n);
    for (const DType from : dtypes) {
      const AnyTensor x = AnyTensor(floats(values)).to(from).eval();
      for (const DType to : dtypes) expect_values(x.to(to), values);
      expect_values(x.to(DType::boolean).to(from), repeated({0, 1, 1}, n));
    }
  }
}

TEST(Conversion, FloatsTruncateAndIntegersWrap) {
  for (const std::int64_t n : repeats) {
    expect_values(floats(repeated({-1.9, 1.9, -0.5}, n)).to<Int>(), repeated({-1, 1, 0}, n));
    expect_values(floats(repeated({not_a_number, 0.5, -0.0}, n)).to<Bool>(), repeated({1, 1, 0}, n));
    expect_values(ints(repeated({256, -1, 300}, n)).to(DType::u8), repeated({0, 255, 44}, n));
    expect_all(full({n}, 256).to<Bool>(), 1);
    expect_all(full({n}, UINT64_MAX, {.dtype = DType::u64}).to<Float>(), 0x1p64);
    expect_values(floats(repeated({65519, 65520, 0x1p-25, 0x1.8p-25}, n)).to(DType::f16),
                  repeated({65504, inf, 0, 0x1p-24}, n));
  }
  EXPECT_ERROR(TypeError, "i32", ones({1}).to(DType::i32));
  EXPECT_ERROR(TypeError, "f32", ones({1}).to<Int>(DType::f32));
}

}  // namespace
}  // namespace kiln::test
