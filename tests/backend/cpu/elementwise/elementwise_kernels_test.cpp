// Every block kernel, cast and opcode of the interpreter, on every target, against scalar C++.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

using FloatTensor = Tensor<dynamic>;
using IntTensor = Tensor<dynamic, Int>;

/// Lengths that end in each stage of the interpreter: wide, narrow, whole vectors and a partial one.
constexpr std::array<std::int64_t, 6> kernel_lengths = {1, 37, 2048 + 64, 2048 + 256 + 16, 4096 + 255, 40'001};

/// Ordinary values, with every pair of special ones at the start when the two seeds are 0 and 1.
Values with_specials(std::int64_t count, std::uint64_t seed) {
  const Values specials = {0.0, -0.0, inf, -inf, not_a_number, 0.5, -1.5, 2.5, 0x1p-140, -0x1p127};
  Values values = uniform(count, seed, -9, 9);
  for (std::size_t i = 0; i < std::min(values.size(), specials.size() * specials.size()); ++i) {
    values[i] = specials[seed == 0 ? i % specials.size() : i / specials.size()];
  }
  return values;
}

Values pairwise(const Values& a, const Values& b, const std::function<double(double, double)>& function) {
  Values results(a.size());
  std::transform(a.begin(), a.end(), b.begin(), results.begin(), function);
  return results;
}

struct FloatCase {
  const char* name;
  FloatTensor (*tensor)(const FloatTensor& a, const FloatTensor& b);
  /// Rounding this double to f32 gives the correctly rounded f32 result of these operations.
  double (*scalar)(double a, double b);
};

#define FLOAT_CASE(on_tensors, on_scalars)                                                               \
  FloatCase {                                                                                            \
    #on_tensors, [](const FloatTensor& a, [[maybe_unused]] const FloatTensor& b) { return on_tensors; }, \
        [](double a, [[maybe_unused]] double b) -> double { return on_scalars; }                         \
  }

constexpr std::array float_cases = {
    FLOAT_CASE(a + b, a + b),
    FLOAT_CASE(a - b, a - b),
    FLOAT_CASE((a * b), (a * b)),
    FLOAT_CASE(a / b, a / b),
    FLOAT_CASE(a - -b, a - -b),
    FLOAT_CASE(a / -b, a / -b),
    FLOAT_CASE(2 - a, 2 - a),
    FLOAT_CASE(2 / -a, 2 / -a),
    FLOAT_CASE(maximum(a, b), std::isnan(a) || a > b ? a : b),
    FLOAT_CASE(minimum(a, b), std::isnan(a) || a < b ? a : b),
    FLOAT_CASE(maximum(a, -b), std::isnan(a) || a > -b ? a : -b),
    FLOAT_CASE(minimum(0, -a), 0 < -a ? 0 : -a),
    FLOAT_CASE(abs(a), std::abs(a)),
    FLOAT_CASE(square(a), (a * a)),
    FLOAT_CASE(sqrt(a), std::sqrt(a)),
    FLOAT_CASE(relu(a), a < 0 ? 0 : a),
    FLOAT_CASE(sign(a), (a > 0 ? 1 : 0) - (a < 0 ? 1 : 0)),
    FLOAT_CASE(floor(a), std::floor(a)),
    FLOAT_CASE(ceil(a), std::ceil(a)),
    FLOAT_CASE(round(a), std::nearbyint(a)),
    FLOAT_CASE(trunc(a), std::trunc(a)),
    FLOAT_CASE(where(a < b, a, 7), a < b ? a : 7),
    FLOAT_CASE(where(a <= b, 7, b), a <= b ? 7 : b),
    FLOAT_CASE(where(a > b, a, b), a > b ? a : b),
    FLOAT_CASE(where(a >= b, a, b), a >= b ? a : b),
    FLOAT_CASE(where(a == b, a, 7), a == b ? a : 7),
    FLOAT_CASE(where(a != b, a, 7), a != b ? a : 7),
};

#undef FLOAT_CASE

TEST(ElementwiseKernels, FloatOperationsRoundExactlyOnce) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const std::int64_t length : kernel_lengths) {
      const Values a = with_specials(length, 0);
      const Values b = with_specials(length, 1);
      for (const FloatCase& one : float_cases) {
        SCOPED_TRACE(std::string(one.name) + " in " + to_string(dtype) + " x " + std::to_string(length));
        const FloatTensor expected = floats(pairwise(a, b, one.scalar), {-1}, dtype);
        on_every_target(
            [&] { expect_identical(one.tensor(floats(a, {-1}, dtype), floats(b, {-1}, dtype)), expected); });
      }
    }
  }
}

double floored_quotient(double a, double b) { return std::floor(a / b); }

TEST(ElementwiseKernels, IntegerOperationsOfEveryWidth) {
  for (const DType dtype : int_dtypes) {
    SCOPED_TRACE(to_string(dtype));
    const bool is_signed = dtype < DType::u8;
    const Values a = whole_numbers(deferred_length, 1, is_signed ? -11 : 0, 11);
    Values b = whole_numbers(deferred_length, 2, is_signed ? -11 : 0, 11);
    std::replace(b.begin(), b.end(), 0.0, 5.0);
    const auto bits = [](double x) { return static_cast<int>(x); };
    on_every_target([&] {
      const IntTensor x = ints(a, {-1}, dtype);
      const IntTensor y = ints(b, {-1}, dtype);
      expect_values(x * y + x - x, pairwise(a, b, std::multiplies<>()));
      expect_values(x / y, pairwise(a, b, floored_quotient));
      expect_values(x % y, pairwise(a, b, [](double p, double q) { return p - floored_quotient(p, q) * q; }));
      expect_values(maximum(x, y) - minimum(x, y), pairwise(a, b, [](double p, double q) { return std::abs(p - q); }));
      expect_values(abs(x) * sign(x), a);
      expect_values(square(-relu(x)), pairwise(a, a, [](double p, double q) { return p > 0 ? p * q : 0; }));
      expect_values(~~((x & y) | (x ^ y)), pairwise(a, b, [&](double p, double q) { return bits(p) | bits(q); }));
      expect_values((x < y) ^ !(x != y), pairwise(a, b, std::less_equal<>()));
      expect_values((x >= y) & (x <= y), pairwise(a, b, std::equal_to<>()));
      expect_values(where((x > y) | (x == y), floor(x), y),
                    pairwise(a, b, [](double p, double q) { return std::max(p, q); }));
    });
  }
}

TEST(ElementwiseKernels, EveryDtypeCastsToEveryOther) {
  std::vector<DType> dtypes(float_dtypes.begin(), float_dtypes.end());
  dtypes.insert(dtypes.end(), int_dtypes.begin(), int_dtypes.end());
  const Values values = whole_numbers(deferred_length, 3, 0, 127);
  const Values nonzero = pairwise(values, values, [](double x, double /*same*/) { return x != 0; });
  on_every_target([&] {
    for (const DType from : dtypes) {
      const AnyTensor source = AnyTensor(floats(values)).to(from).eval();
      expect_values(source.to(DType::boolean).eval().to(from), nonzero);
      for (const DType to : dtypes) expect_values(source.to(to), values);
    }
  });
}

TEST(ElementwiseKernels, FloatsOutOfRangeCastToDefinedIntegers) {
  const Values values = repeated({-2.9, 2.9, 300, 3e9, -3e9, 1e30, -inf, not_a_number}, 300);
  on_every_target([&] {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const FloatTensor x = floats(values, {-1}, dtype);
      expect_values(x.to<Int>(DType::i32), repeated({-2, 2, 300, 0x1p31 - 1, -0x1p31, 0x1p31 - 1, -0x1p31, 0}, 300));
      expect_values(x.to<Int>(), repeated({-2, 2, 300, 3e9, -3e9, 0x1p63, -0x1p63, 0}, 300));
      expect_values(x.to<Int>(DType::u8), repeated({254, 2, 44, 255, 0, 255, 0, 0}, 300));
    }
  });
}

/// Every finite half that is not negative, then the points halfway between neighbours and one f32 to either side.
template <class Half>
void check_half_rounding(int infinity_bits, int fraction_bits, int bias) {
  const auto value_of = [&](int bits) {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    return std::ldexp(exponent > 0 ? fraction + (1 << fraction_bits) : fraction,
                      std::max(exponent, 1) - bias - fraction_bits);
  };
  Values inputs;
  Values expected;
  for (int bits = 0; bits < infinity_bits; ++bits) {
    const double below = value_of(bits);
    const double above = bits + 1 == infinity_bits ? inf : value_of(bits + 1);
    const auto middle = static_cast<float>((below + value_of(bits + 1)) / 2);
    inputs.insert(inputs.end(), {-below, std::nextafter(middle, 0.0F), middle, std::nextafter(middle, INFINITY)});
    expected.insert(expected.end(), {-below, below, bits % 2 == 0 ? below : above, above});
  }
  inputs.insert(inputs.end(), {inf, not_a_number});
  expected.insert(expected.end(), {inf, not_a_number});
  on_every_target([&] { expect_identical(floats(inputs).to(dtype_of<Half>).eval().to(DType::f32), floats(expected)); });
}

TEST(ElementwiseKernels, EveryHalfConvertsExactlyAndTiesRoundToEven) {
  check_half_rounding<Float16>(0x7C00, 10, 15);
  check_half_rounding<BFloat16>(0x7F80, 7, 127);
}

TEST(ElementwiseKernels, TransposedCopiesOfEveryWidth) {
  for (const DType dtype : {DType::u8, DType::i16, DType::i32, DType::i64}) {
    for (const Shape& shape : {Shape{1, 129, 67}, Shape{3, 17, 100}, Shape{2, 256, 128}}) {
      const Values values = whole_numbers(element_count(shape), 4, 0, 100);
      Values expected;
      Indices index = {0, 0, 0};
      do {
        expected.push_back(values[static_cast<std::size_t>((index[0] * shape[1] + index[2]) * shape[2] + index[1])]);
      } while (advance(index, {shape[0], shape[2], shape[1]}));
      on_every_target([&] {
        const IntTensor transposed = ints(values, shape, dtype).transpose();
        expect_values(transposed.contiguous(), expected);
        expect_values(transposed * 2 - transposed, expected);
      });
    }
  }
}

}  // namespace
}  // namespace kiln::test
