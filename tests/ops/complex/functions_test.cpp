// The element-wise functions of complex numbers, against the C++ library's in long double.
#include <cmath>
#include <limits>
#include <numbers>

#include "ops/complex/complex_values.h"

namespace kiln::test {
namespace {

using WideZ = std::complex<long double>;

struct ComplexFunction {
  const char* name;
  AnyTensor (*ours)(const AnyTensor&);
  WideZ (*exact)(const WideZ&);
  /// Whether each part is accurate on its own, and not only beside the magnitude of the result.
  bool by_parts = true;
};

WideZ wide_log1p(const WideZ& z) {
  if (std::abs(z) > 0.25L) return std::log(WideZ(1 + z.real(), z.imag()));
  return {std::log1p(z.real() * (2 + z.real()) + z.imag() * z.imag()) / 2, std::atan2(z.imag(), 1 + z.real())};
}

WideZ wide_expm1(const WideZ& z) {
  return std::abs(z) > 1 ? std::exp(z) - 1.0L : 2.0L * std::exp(z / 2.0L) * std::sinh(z / 2.0L);
}

#define KILN_COMPLEX_ROW(name, ...) \
  {                                 \
    #name, [](const AnyTensor& z) { return name(z); }, [](const WideZ& z) { return WideZ(__VA_ARGS__); }
const ComplexFunction complex_functions[] = {KILN_COMPLEX_ROW(sqrt, std::sqrt(z))}, KILN_COMPLEX_ROW(exp, std::exp(z))
}
, KILN_COMPLEX_ROW(expm1, wide_expm1(z)), false
}
, KILN_COMPLEX_ROW(log, std::log(z))
}
, KILN_COMPLEX_ROW(log1p, wide_log1p(z)), false
}
, KILN_COMPLEX_ROW(log2, std::log(z) / std::numbers::ln2_v<long double>)
}
, KILN_COMPLEX_ROW(log10, std::log(z) / std::numbers::ln10_v<long double>)
}
, KILN_COMPLEX_ROW(sin, std::sin(z))
}
, KILN_COMPLEX_ROW(cos, std::cos(z))
}
, KILN_COMPLEX_ROW(tan, std::tan(z))
}
, KILN_COMPLEX_ROW(sinh, std::sinh(z))
}
, KILN_COMPLEX_ROW(cosh, std::cosh(z))
}
, KILN_COMPLEX_ROW(tanh, std::tanh(z))
}
, KILN_COMPLEX_ROW(asin, std::asin(z)), false
}
, KILN_COMPLEX_ROW(acos, std::acos(z)), false
}
, KILN_COMPLEX_ROW(atan, std::atan(z))
}
, KILN_COMPLEX_ROW(asinh, std::asinh(z)), false
}
, KILN_COMPLEX_ROW(acosh, std::acosh(z)), false
}
, KILN_COMPLEX_ROW(atanh, std::atanh(z))
}
, KILN_COMPLEX_ROW(sign, z == 0.0L ? z : z / std::abs(z))
}
,
}
;
#undef KILN_COMPLEX_ROW

/// Every pair of some sizes from zero to the largest, with each sign. It has the axes, and both sides of every cut.
template <class T>
AnyTensor hard_points(bool has_few = false) {
  using Limits = std::numeric_limits<T>;
  const double overflows = std::log(double{Limits::max()});
  Values sizes = {0, Limits::denorm_min() * 3, Limits::min(), 1e-25, 0.6, 1, 3, 1e25, Limits::max()};
  if (!has_few) {
    sizes.insert(sizes.end(), {1e-9, 1e-3, 0.8, 1 - Limits::epsilon(), 1 + Limits::epsilon(), std::numbers::pi / 2, 25,
                               overflows + 0.2, overflows * 1.5, 1e9});
  }
  std::vector<std::complex<T>> points;
  for (const double x : sizes) {
    for (const double y : sizes) {
      for (const Z& z : {Z(x, y), Z(-x, y), Z(x, -y), Z(-x, -y)}) points.emplace_back(z);
    }
  }
  return to_tensor(points);
}

/// Whether `actual` is `exact` as a `T`, within 8 epsilons of `size`, or a few steps of the subnormal numbers.
template <class T>
bool is_accurate_part(long double actual, long double exact, long double size) {
  using Limits = std::numeric_limits<T>;
  if (std::abs(exact) > Limits::max() * (1 - 8.0L * Limits::epsilon()) && std::isinf(actual)) return actual * exact > 0;
  return std::abs(actual - exact) <= 8 * (Limits::epsilon() * size + Limits::denorm_min());
}

template <class T>
bool is_accurate_complex(const WideZ& actual, const WideZ& exact, bool by_parts) {
  return is_accurate_part<T>(actual.real(), exact.real(), by_parts ? std::abs(exact.real()) : std::abs(exact)) &&
         is_accurate_part<T>(actual.imag(), exact.imag(), by_parts ? std::abs(exact.imag()) : std::abs(exact));
}

template <class T>
void check_complex_functions() {
  const AnyTensor z = hard_points<T>();
  const Zs points = z.to_vector<Z>();
  for (const ComplexFunction& function : complex_functions) {
    const Zs results = function.ours(z).template to_vector<Z>();
    int failures = 0;
    for (std::size_t i = 0; i < points.size() && failures < 3; ++i) {
      const WideZ exact = function.exact(points[i]);
      // At a pole the reference's own division by a real number may give NaN.
      if (std::isnan(exact.real()) || std::isnan(exact.imag())) continue;
      if (is_accurate_complex<T>(results[i], exact, function.by_parts)) continue;
      ++failures;
      ADD_FAILURE() << function.name << points[i] << " in " << z.dtype() << " is " << results[i] << ", not " << exact;
    }
  }
}

TEST(ComplexFunctions, AreAccurateFromZeroToTheLargestValuesAndOnBothSidesOfTheirCuts) {
  check_complex_functions<float>();
  check_complex_functions<double>();
}

template <class T>
void check_complex_quotients() {
  const AnyTensor z = hard_points<T>(true).slice(Range{.step = 3});
  const Zs points = z.to_vector<Z>();
  const Zs quotients = (z.unsqueeze(1) / z).to_vector<Z>();
  for (std::size_t i = 0; i < quotients.size(); ++i) {
    const Z a = points[i / points.size()];
    const Z b = points[i % points.size()];
    if (b == 0.0) continue;
    const WideZ exact = WideZ(a) / WideZ(b);
    if (std::abs(exact) > std::numeric_limits<T>::max()) continue;
    ASSERT_TRUE(is_accurate_complex<T>(quotients[i], exact, false)) << a << " / " << b << " is " << quotients[i];
  }
}

TEST(ComplexFunctions, DivisionOverflowsAndUnderflowsOnlyWithItsResult) {
  check_complex_quotients<float>();
  check_complex_quotients<double>();
}

TEST(ComplexFunctions, GiveTheSameBitsFusedAndOneStepAtATime) {
  const AnyTensor few = complex_noise({700}, 1, DType::c64) * 3;
  const AnyTensor many = tile(few, {4}).eval();
  for (const ComplexFunction& function : complex_functions) {
    SCOPED_TRACE(function.name);
    expect_identical(function.ours(many), tile(function.ours(few), {4}));
  }
}

TEST(ComplexFunctions, TakeInfinitiesAndNaN) {
  constexpr double far = std::numeric_limits<double>::infinity();
  constexpr double missing = std::numeric_limits<double>::quiet_NaN();
  constexpr double pi = std::numbers::pi;
  const auto of = [](const Zs& values) { return to_tensor(values); };
  expect_complex(sqrt(of({{far, 1}, {-far, 1}, {-far, -1}, {missing, far}})),
                 {{far, 0}, {0, far}, {0, -far}, {far, far}});
  expect_complex(exp(of({{far, 0}, {-far, 1}, {far, 2}, {1000, 0}})), {{far, 0}, {0, 0}, {-far, far}, {far, 0}});
  expect_complex(log(of({{0, 0}, {-far, 0}, {1, far}})), {{-far, 0}, {far, pi}, {far, pi / 2}});
  expect_complex(tanh(of({{far, 1}, {-far, 1}})), {1, -1});
  expect_complex(acosh(of({{-far, 1}})), {{far, pi}});
  expect_complex(atanh(of({{far, 1}, {1, -far}})), {{0, pi / 2}, {0, -pi / 2}});
  expect_complex(1 / of({{far, 1}, {0, 0}}), {0, {far, missing}});
  expect_complex(of({{far, 1}}) * 2, {{far, 2}});
  const AnyTensor special = of({{1, 2}, {missing, 0}, {0, missing}, {0, -far}, {far, missing}});
  expect_values(is_nan(special), {0, 1, 1, 0, 1});
  expect_values(is_inf(special), {0, 0, 0, 1, 1});
  expect_values(is_finite(special), {1, 0, 0, 0, 0});
  expect_values(abs(special.slice(Range{3})), {far, far});
}

TEST(ComplexFunctions, WholePowersAreExactAndZeroHasItsPowers) {
  const Tensor<1, Complex> z = {Z(1, 1), Z(0, 2), -1, 0};
  expect_complex(pow(z, 2), {{0, 2}, -4, 1, 0});
  expect_complex(pow(z, 7), {{8, -8}, {0, -128}, -1, 0});
  expect_complex(pow(z.slice(Range{0, 3}), -2), {{0, -0.5}, -0.25, 1});
  expect_complex(pow(z, 0), {1, 1, 1, 1});
  expect_complex(pow(zeros<Complex>({3}), Tensor<1, Complex>{0, 2, Z(1, 5)}), {1, 0, 0});
  expect_complex(pow(to_tensor(Zs{{1e200, 1e200}}), -2), {0});
  const Z w(0.5, -1.5);
  expect_complex_near(pow(to_tensor(Values{-2}), w), to_tensor(Zs{std::pow(Z(-2), w)}));
  expect_complex_near(pow(3, to_tensor(Zs{w})), to_tensor(Zs{std::pow(3.0, w)}));
  expect_complex(round(to_tensor(Zs{{2.5, -3.5}})), {{2, -4}});
}

TEST(ComplexFunctions, HaveTwoDerivatives) {
  const AnyTensor z = to_tensor(Zs{{0.3, -0.4}, {-1.7, 1.2}});
  for (const ComplexFunction& function : complex_functions) {
    EXPECT_NO_THROW(check_gradients(function.ours, z, {.order = 2})) << function.name;
  }
  const AnyTensor x = to_tensor(Values{0.7, 1.9});
  const auto mixed = [](const AnyTensor& a, const AnyTensor& b) {
    return pow(a, b) + a / b - b * square(a) + pow(b, a);
  };
  check_gradients(mixed, std::tuple(z, z.flip(0)), {.order = 2});
  check_gradients(mixed, std::tuple(z, x), {.order = 2});
  check_gradients([](const AnyTensor& a) { return polar(abs(a), angle(conj(a))) + rsqrt(a) + pow(a, -3); }, z,
                  {.order = 2});
}

TEST(ComplexFunctions, GradientsStayFiniteAtZeroAndKeepTheirDigitsFarOut) {
  const auto slope = [](const auto& function, const Z& at) {
    const AnyTensor z = to_tensor(Zs{at}).require_grad();
    return conj(backward(sum(real(function(z))))[z]);
  };
  expect_complex(slope([](auto z) { return abs(z) + angle(z) + sign(z) + pow(z, 0) + pow(z, 2.5); }, 0), {0});
  expect_complex(slope([](auto z) { return pow(zeros_like(z), z); }, 2), {0});
  const Z far(30, 1);
  expect_complex_near(slope([](auto z) { return tanh(z); }, far), to_tensor(Zs{4.0 * std::exp(-2.0 * far)}));
  expect_complex(slope([](auto z) { return tan(z); }, {1, -2000}), {0});
  // On a cut, the slope is that of the side which the sign of the zero names.
  for (const double side : {0.0, -0.0}) {
    const Z beside(-2, std::copysign(1e-30, side));
    expect_complex_near(slope([](auto z) { return asin(z); }, {-2, side}),
                        slope([](auto z) { return asin(z); }, beside));
    expect_complex_near(slope([](auto z) { return acosh(z); }, {-2, side}),
                        slope([](auto z) { return acosh(z); }, beside));
  }
}

}  // namespace
}  // namespace kiln::test
