// The error of each approximated function over its whole range, on every target. docs/accuracy.md states the bounds.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>
#include <vector>

#include "backend/cpu/interpreter/block_kernels.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

using detail::Op;

struct Approximated {
  const char* name;
  Op op;
  /// In ULP.
  double f32_bound;
  double f64_bound;
  /// The oracles of f32 and of f64. A function of one operand ignores the second.
  double (*in_double)(double, double);
  long double (*in_long_double)(long double, long double);
};

template <class Exact>
constexpr Approximated approximated(const char* name, Op op, double f32_bound, double f64_bound, Exact exact) {
  return {name, op, f32_bound, f64_bound, exact, exact};
}

#define KILN_OF_ONE(name, ...) approximated(#name, Op::name, __VA_ARGS__, [](auto x, auto) { return std::name(x); })
#define KILN_OF_TWO(name, ...) \
  approximated(#name, Op::name, __VA_ARGS__, [](auto x, auto y) { return std::name(x, y); })

// clang-format off
constexpr Approximated functions_of_one[] = {
    KILN_OF_ONE(exp, 1.5, 1.5),  KILN_OF_ONE(expm1, 2, 2),   KILN_OF_ONE(log, 1, 1),
    KILN_OF_ONE(log1p, 2, 2),    KILN_OF_ONE(log2, 2, 2),    KILN_OF_ONE(erf, 1.5, 2),
    KILN_OF_ONE(erfc, 5, 5),     KILN_OF_ONE(sin, 2, 1),     KILN_OF_ONE(cos, 2, 1),
    KILN_OF_ONE(tan, 4.5, 1),    KILN_OF_ONE(asin, 2.5, 1),  KILN_OF_ONE(acos, 1.5, 1),
    KILN_OF_ONE(atan, 1.5, 1),   KILN_OF_ONE(sinh, 2, 2),    KILN_OF_ONE(cosh, 2, 2),
    KILN_OF_ONE(tanh, 3, 3),     KILN_OF_ONE(asinh, 2, 2),   KILN_OF_ONE(acosh, 2.5, 3),
    KILN_OF_ONE(atanh, 2, 2),    KILN_OF_ONE(log10, 2, 2),
    approximated("sigmoid", Op::sigmoid, 3, 3, [](auto x, auto) { return 1 / (1 + std::exp(-x)); }),
};
constexpr Approximated functions_of_two[] = {KILN_OF_TWO(pow, 1, 1), KILN_OF_TWO(atan2, 2, 1), KILN_OF_TWO(hypot, 1.5, 1)};
// clang-format on

#undef KILN_OF_ONE
#undef KILN_OF_TWO

/// In units of the last place of `exact` as a `T`. Zeros, infinities and NaN must be right.
template <class T, class Wide>
double error_in_ulps(T result, Wide exact) {
  using Limits = std::numeric_limits<T>;
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(rounded)) return std::isnan(result) ? 0 : inf;
  if (std::isinf(rounded) || exact == 0)
    return result == rounded && std::signbit(result) == std::signbit(rounded) ? 0 : inf;
  if (!std::isfinite(result)) return inf;
  if (result == rounded) return 0.5;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(result - exact), Limits::digits - 1 - exponent));
}

template <class T>
detail::cpu::BlockKernel kernel_of(Op op) {
  return detail::cpu::block_kernel(op, sizeof(T) == 4 ? DType::f32 : DType::f64);
}

/// Expects the very bits of `expected`, except that any NaN will do.
template <class T>
void expect_exact(Op op, const std::vector<T>& x, const std::vector<T>& y, const std::vector<T>& expected) {
  std::vector<T> results(x.size());
  on_every_target([&] {
    kernel_of<T>(op)(results.data(), x.data(), y.data(), nullptr, std::ssize(x));
    for (std::size_t i = 0; i < x.size(); ++i) {
      const bool same = results[i] == expected[i] && std::signbit(results[i]) == std::signbit(expected[i]);
      if (!same && !(std::isnan(results[i]) && std::isnan(expected[i])))
        FAIL() << std::hexfloat << x[i] << ", " << y[i] << " gave " << results[i] << ", not " << expected[i];
    }
  });
}

template <class T>
void expect_within_bound(const Approximated& function, const std::vector<T>& x, const std::vector<T>& y) {
  constexpr bool single = sizeof(T) == 4;
  std::vector<std::conditional_t<single, double, long double>> exact(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    if constexpr (single) {
      exact[i] = function.in_double(x[i], y[i]);
    } else {
      exact[i] = function.in_long_double(x[i], y[i]);
    }
  }
  std::vector<T> results(x.size());
  on_every_target([&] {
    kernel_of<T>(function.op)(results.data(), x.data(), y.data(), nullptr, std::ssize(x));
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double error = error_in_ulps(results[i], exact[i]);
      if (error > (single ? function.f32_bound : function.f64_bound)) {
        FAIL() << function.name << ": " << error << " ULP at " << std::hexfloat << x[i] << ", " << y[i]
               << ", which gave " << results[i];
      }
    }
  });
}

/// The special values, and the neighbours of those at which a kernel changes method, overflows or underflows.
template <class T>
std::vector<T> landmarks() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> points = {Limits::quiet_NaN()};
  for (const double boundary : {0.0,
                                0x1p-25,
                                0.5,
                                1.0,
                                2.0,
                                3.0,
                                4.0,
                                10.0,
                                10.06,
                                20.0,
                                88.722839,
                                89.415986,
                                103.972077,
                                104.0,
                                105.0,
                                709.782712893384,
                                710.4758600739439,
                                745.1332191019412,
                                746.0,
                                0x1p20,
                                0x1p24,
                                0x1p53,
                                0x1p60,
                                sizeof(T) == 4 ? 0x1p-100 : 0x1p-500,
                                sizeof(T) == 4 ? 0x1p100 : 0x1p500,
                                double{Limits::min()},
                                double{Limits::max()}}) {
    const auto x = static_cast<T>(boundary);
    for (const T near : {std::nextafter(x, T{0}), x, std::nextafter(x, Limits::infinity())}) {
      points.insert(points.end(), {near, -near});
    }
  }
  return points;
}

/// Those, `count` bit patterns spread over all exponents, and as many from 2^-6 to 2^10, where the errors are largest.
template <class T>
std::vector<T> across_the_range(std::uint64_t count) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  const auto first = std::bit_cast<Bits>(T{0x1p-6});
  const auto last = std::bit_cast<Bits>(T{0x1p10});
  std::vector<T> points = landmarks<T>();
  for (std::uint64_t i = 0; i < count; ++i) {
    points.push_back(std::bit_cast<T>(static_cast<Bits>(i * (std::numeric_limits<Bits>::max() / count))));
    points.push_back(std::bit_cast<T>(static_cast<Bits>(first + i * ((last - first) / count))) * (i % 2 == 0 ? 1 : -1));
  }
  return points;
}

template <class T>
void check_functions_of_one(std::uint64_t count) {
  const std::vector<T> x = across_the_range<T>(count);
  for (const Approximated& function : functions_of_one) expect_within_bound(function, x, x);
}

template <class T>
void check_functions_of_two(std::uint64_t count) {
  std::vector<T> x;
  std::vector<T> y;
  const auto add = [&](T first, double second) {
    x.push_back(first);
    y.push_back(static_cast<T>(second));
  };
  for (const T first : landmarks<T>()) {
    for (const T second : landmarks<T>()) add(first, second);
  }
  const std::vector<T> points = across_the_range<T>(count);
  const Values shares = uniform(std::ssize(points), 1);
  constexpr double exponents = std::numeric_limits<T>::max_exponent + 30;
  for (std::size_t i = 0; i < points.size(); ++i) {
    add(points[i], points[i * 7919 % points.size()]);
    add(points[i], points[i] * 4 * shares[i]);
    add(points[i], std::round(9 * shares[i]));
    // A power anywhere from underflow to overflow.
    add(points[i], exponents * shares[i] / std::log2(std::abs(points[i])));
  }
  for (const Approximated& function : functions_of_two) expect_within_bound(function, x, y);
}

TEST(Transcendental, F32FunctionsOfOneOperand) { check_functions_of_one<float>(65'521); }

TEST(Transcendental, F64FunctionsOfOneOperand) { check_functions_of_one<double>(8'191); }

TEST(Transcendental, F64AnglesNearQuarterTurnsKeepTheirDigits) {
  std::vector<double> x;
  for (int n = 1; n < 700'000; n += 1 + n / 3000)
    x.push_back(static_cast<double>(n * std::numbers::pi_v<long double> / 2));
  for (const Approximated& function : functions_of_one) {
    if (function.op == Op::sin || function.op == Op::cos || function.op == Op::tan) expect_within_bound(function, x, x);
  }
}

TEST(Transcendental, F32FunctionsOfTwoOperands) { check_functions_of_two<float>(16'381); }

TEST(Transcendental, F64FunctionsOfTwoOperands) { check_functions_of_two<double>(1'021); }

TEST(Transcendental, F64WhereTheErrorsPeak) {
  const Values shares = uniform(8'000, 2);
  // Plainer forms of `expm1` and `log2` exceed their bounds at the first two, without fused multiply-add.
  std::vector<double> x = {0.35864657956669127, 1.3977819669173412};
  std::vector<double> y = x;
  for (std::size_t i = 0; i + 1 < shares.size(); i += 2) {
    // These are the ends of the polynomials' intervals. The exponent magnifies the logarithm's error 700 times.
    constexpr double ends[] = {std::numbers::ln2 / 2, 0.5, std::numbers::sqrt2 / 2,
                               std::numbers::pi / 4,  1,   std::numbers::sqrt2};
    x.push_back(ends[i / 2 % std::size(ends)] * (1 + shares[i] / 32));
    y.push_back(std::copysign(700, shares[i + 1]) / std::log(x.back()) + shares[i + 1]);
  }
  for (const Approximated& function : functions_of_one) expect_within_bound(function, x, x);
  for (const Approximated& function : functions_of_two) {
    expect_within_bound(function, x, function.op == Op::pow ? y : std::vector<double>(x.rbegin(), x.rend()));
  }
}

TEST(Transcendental, APowerThatF64CanHoldIsExact) {
  std::vector<double> x;
  std::vector<double> y;
  std::vector<double> expected;
  const auto add = [&](double base, double exponent, double power) {
    x.push_back(base);
    y.push_back(exponent);
    expected.push_back(power);
  };
  for (int base = 3; base < 2000; base += 2) {
    double power = base;
    for (int exponent = 1; power < 0x1p53; ++exponent, power *= base) {
      add(-base, exponent, exponent % 2 == 0 ? power : -power);
      add(2 * base, exponent, std::ldexp(power, exponent));
      add(std::ldexp(base, -1074 / exponent), exponent, std::ldexp(power, -1074 / exponent * exponent));
      add(base * base, exponent / 2.0, power);
      if (std::has_single_bit(static_cast<unsigned>(exponent))) add(power, 1.0 / exponent, base);
    }
  }
  for (int exponent = -1074; exponent < 1024; ++exponent) {
    add(2, exponent, std::ldexp(1.0, exponent));
    add(0.25, -exponent / 2.0, std::ldexp(1.0, exponent));
  }
  expect_exact(Op::pow, x, y, expected);
}

template <class T>
void check_exact_logarithms(int largest_power_of_ten) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> x;
  std::vector<T> expected;
  for (int exponent = Limits::min_exponent - Limits::digits; exponent < Limits::max_exponent; ++exponent) {
    x.push_back(std::ldexp(T{1}, exponent));
    expected.push_back(static_cast<T>(exponent));
  }
  expect_exact(Op::log2, x, x, expected);
  x = {1};
  expected = {0};
  for (int exponent = 1; exponent <= largest_power_of_ten; ++exponent) {
    x.push_back(10 * x.back());
    expected.push_back(static_cast<T>(exponent));
  }
  expect_exact(Op::log10, x, x, expected);
}

TEST(Transcendental, TheLogarithmOfAPowerOfItsBaseIsExact) {
  check_exact_logarithms<float>(10);
  check_exact_logarithms<double>(22);
}

TEST(Transcendental, TheCosineOfASmallAngleFallsSteadilyFromOne) {
  std::vector<float> x(20'000);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i) * 1e-6F;
  std::vector<float> results(x.size());
  on_every_target([&] {
    detail::cpu::block_kernel(Op::cos, DType::f32)(results.data(), x.data(), nullptr, nullptr, std::ssize(x));
    EXPECT_EQ(results[200], 1);
    EXPECT_TRUE(std::is_sorted(results.rbegin(), results.rend()));
  });
  constexpr float pi = std::numbers::pi_v<float>;
  const std::vector<float> half_turns = {3 * pi, 4 * pi, 5 * pi, 100 * pi};
  expect_exact<float>(Op::cos, half_turns, half_turns, {-1, 1, -1, 1});
}

TEST(Transcendental, BoundedFunctionsReachOneAndNeverExceedIt) {
  constexpr float pi = std::numbers::pi_v<float>;
  const std::vector<float> large = {20, 1e30F, std::numeric_limits<float>::infinity()};
  expect_exact<float>(Op::tanh, large, large, {1, 1, 1});
  expect_exact<float>(Op::sigmoid, large, large, {1, 1, 1});
  expect_exact<float>(Op::sin, {pi / 2, -pi / 2, 3 * pi / 2}, large, {1, -1, -1});
  expect_exact<float>(Op::cos, {0, pi, 2 * pi}, large, {1, -1, 1});
  std::vector<float> x;
  for (int step = -4000; step < 4000; ++step) {
    const auto offset = static_cast<float>(step);
    x.insert(x.end(), {offset * 0x1p-23F, pi / 2 + offset * 0x1p-23F, 8 + offset / 1000});
  }
  std::vector<float> results(x.size());
  on_every_target([&] {
    for (const Op op : {Op::sin, Op::cos, Op::tanh}) {
      kernel_of<float>(op)(results.data(), x.data(), nullptr, nullptr, std::ssize(x));
      EXPECT_EQ(std::ranges::max(results), 1);
    }
  });
}

template <class T>
void check_remainders() {
  std::vector<T> x;
  std::vector<T> y;
  const auto add = [&](T dividend, T divisor) {
    x.push_back(dividend);
    y.push_back(divisor);
  };
  for (const T dividend : landmarks<T>()) {
    for (const T divisor : landmarks<T>()) add(dividend, divisor);
  }
  const std::vector<T> points = across_the_range<T>(2'039);
  const Values shares = uniform(std::ssize(points), 3);
  for (std::size_t i = 0; i < points.size(); ++i) {
    add(points[i], points[i * 7919 % points.size()]);
    add(points[i], 2 * std::numbers::pi_v<T>);
    // Quotients of every size, which are whole or nearly so.
    const T multiple = points[i] * static_cast<T>(std::round(std::ldexp(shares[i], static_cast<int>(i % 61))));
    for (const T near : {std::nextafter(multiple, T{0}), multiple, std::nextafter(multiple, 2 * multiple)}) {
      add(near, points[i]);
    }
  }
  std::vector<T> truncated(x.size());
  std::vector<T> floored(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    truncated[i] = std::fmod(x[i], y[i]);
    floored[i] = truncated[i] != 0 && (truncated[i] < 0) != (y[i] < 0) ? truncated[i] + y[i] : truncated[i];
  }
  expect_exact(Op::fmod, x, y, truncated);
  expect_exact(Op::remainder, x, y, floored);
}

TEST(Transcendental, RemaindersAreExact) {
  check_remainders<float>();
  check_remainders<double>();
}

void check_gelu(Op op, double (*gate)(double)) {
  const std::vector<float> x = across_the_range<float>(65'521);
  std::vector<float> results(x.size());
  on_every_target([&] {
    detail::cpu::block_kernel(op, DType::f32)(results.data(), x.data(), nullptr, nullptr, std::ssize(x));
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double exact = x[i] < -40 ? -0.0 : x[i] * gate(x[i]);
      const double tail = std::clamp(-double{x[i]}, 0.0, 40.0);
      const double bound = op == Op::gelu ? 6 + 1.5 * tail * tail : 4 + 3 * tail + 0.25 * tail * tail * tail;
      const double error = error_in_ulps(results[i], exact);
      if (error > (std::isnan(exact) ? 0 : bound))
        FAIL() << error << " ULP at " << x[i] << ", which gave " << results[i];
    }
  });
}

TEST(Transcendental, GeluKeepsItsDigitsInTheTail) {
  check_gelu(Op::gelu, [](double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; });
  check_gelu(Op::tanh_gelu, [](double x) {
    return 1 / (1 + std::exp(-std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  });
}

TEST(Transcendental, GeluSlopeKeepsItsDigitsInTheTail) {
  const std::vector<float> x = across_the_range<float>(65'521);
  std::vector<float> results(x.size());
  on_every_target([&] {
    detail::cpu::block_kernel(Op::gelu_slope, DType::f32)(results.data(), x.data(), nullptr, nullptr, std::ssize(x));
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double bent = std::clamp<double>(x[i], -40, 40);
      const double gate = std::erfc(-bent / std::numbers::sqrt2) / 2;
      const double exact = gate + bent * std::exp(-bent * bent / 2) / std::sqrt(2 * std::numbers::pi);
      const double tail = std::max(-bent, 0.0);
      // The slope is zero near -0.75179, and that place is rounded by 2^-26.
      const double for_zero = 0.25 / std::abs(bent + 0.7517915247);
      const double error = error_in_ulps(results[i], exact);
      if (error > (std::isnan(exact) ? 0 : 8 + 1.5 * tail * tail + for_zero))
        FAIL() << error << " ULP at " << x[i] << ", which gave " << results[i];
    }
  });
}

TEST(Transcendental, AnglesNextToAMultipleOfAQuarterTurn) {
  // The first is 1/32 past one, where rounding the rest twice costs most. The other two are among the floats that come
  // closest to one.
  std::vector<float> x = {504847.6875F, 0x1.f9cbe2p+7F, 0x1.f37c8ap+95F};
  for (int count = 1; count < 700'000; count += 1 + count / 4096) {
    x.push_back(static_cast<float>(count * std::numbers::pi / 2));
  }
  for (const Approximated& function : functions_of_one) {
    if (function.op == Op::sin || function.op == Op::cos || function.op == Op::tan) expect_within_bound(function, x, x);
  }
}

template <class T>
void expect_lanes_independent(const Approximated& function) {
  const std::vector<T> x = across_the_range<T>(101);
  const std::vector<T> y(x.rbegin(), x.rend());
  const detail::cpu::BlockKernel kernel = kernel_of<T>(function.op);
  std::vector<T> together = x;
  kernel(together.data(), together.data(), y.data(), nullptr, std::ssize(x));
  for (std::size_t i = 0; i < x.size(); ++i) {
    T alone = 0;
    kernel(&alone, &x[i], &y[i], nullptr, 1);
    if (alone != together[i] && !(std::isnan(alone) && std::isnan(together[i])))
      FAIL() << function.name << " at " << x[i];
  }
}

TEST(Transcendental, AResultDependsOnNeitherItsPositionNorItsNeighbours) {
  on_every_target([] {
    const auto check = [](const Approximated& function) {
      expect_lanes_independent<float>(function);
      expect_lanes_independent<double>(function);
    };
    std::ranges::for_each(functions_of_one, check);
    std::ranges::for_each(functions_of_two, check);
  });
}

}  // namespace
}  // namespace kiln::test
