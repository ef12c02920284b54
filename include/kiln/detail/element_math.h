// Arithmetic on an element of a Float tensor. It is that of `double`, but throws where it would lose a gradient.
#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

#include "kiln/detail/scalar.h"

// The conversions below are those that the caller's own expression asks for.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wconversion"
#pragma GCC diagnostic ignored "-Wdouble-promotion"
#pragma GCC diagnostic ignored "-Wfloat-conversion"
#pragma GCC diagnostic ignored "-Wsign-conversion"

namespace kiln::detail::element_math {

/// The base of every element. Through it, and in no other way, argument-dependent lookup finds this namespace.
struct Overloads {};

template <class T>
concept FloatElement = std::derived_from<T, Overloads> && NumberTraits<T>::kind == Float;

/// A class that only converts to a number may have operators of its own, and is left to them.
template <class T>
concept Arithmetic =
    (Number<T> && NumberTraits<T>::kind != Complex) || (!std::is_class_v<T> && std::convertible_to<T, double>);

template <class... Ts>
concept ElementOperands = (FloatElement<Ts> || ...) && (Arithmetic<Ts> && ...);

/// `frexp`, `modf` and `remquo` also take a pointer.
template <class T>
concept MathArgument = Arithmetic<T> || std::is_arithmetic_v<std::remove_pointer_t<T>>;

/// `x` itself, or its value if it is a Float element. Throws `GradientError` if that element is tracked.
template <class T>
decltype(auto) untracked(const T& x) {
  if constexpr (FloatElement<T>) {
    return NumberTraits<T>::scalar(x).template as<double>();
  } else {
    return x;
  }
}

double operator+(const FloatElement auto& x) { return untracked(x); }
double operator-(const FloatElement auto& x) { return -untracked(x); }

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are operators and names
#define KILN_ELEMENT_OPERATOR(op, compound)                   \
  template <class A, class B>                                 \
    requires ElementOperands<A, B>                            \
  auto operator op(const A& a, const B& b) {                  \
    return untracked(a) op untracked(b);                      \
  }                                                           \
  template <class T, FloatElement Element>                    \
    requires std::is_arithmetic_v<T> && (!std::is_const_v<T>) \
  T& operator compound(T & total, const Element & x) {        \
    total = static_cast<T>(total op untracked(x));            \
    return total;                                             \
  }

KILN_ELEMENT_OPERATOR(+, +=)
KILN_ELEMENT_OPERATOR(-, -=)
KILN_ELEMENT_OPERATOR(*, *=)
KILN_ELEMENT_OPERATOR(/, /=)

namespace lookup {

/// A `double` that also leads argument-dependent lookup to the namespaces of the types in `Scopes`.
template <class... Scopes>
struct Double {
  operator double() const { return value; }

  double value;
};

}  // namespace lookup

/// Each function below calls its namesake in `std` or the global namespace, which is looked up where the program calls
/// it. So the list may name functions that a standard library lacks, or declares in only one of the two.
/// Other floating arguments become `Real`, since a mixture of types would make the overloads in `std` ambiguous.
template <class Real, MathArgument T>
auto math_argument(const T& x) {
  if constexpr (FloatElement<T>) {
    return lookup::Double<std::byte, std::max_align_t>{untracked(x)};
  } else if constexpr (std::derived_from<T, Overloads>) {
    return static_cast<typename T::Value>(x);
  } else if constexpr (requires { requires NumberTraits<T>::kind == Float; }) {
    return static_cast<Real>(x);
  } else {
    return x;
  }
}

// The deleted declaration hides any variable of that name, which would turn argument-dependent lookup off.
#define KILN_ELEMENT_FUNCTION(name, Real)                                           \
  void name() = delete;                                                             \
  template <class... Ts>                                                            \
    requires(FloatElement<Ts> || ...)                                               \
  auto name(Ts... arguments) -> decltype(name(math_argument<Real>(arguments)...)) { \
    return name(math_argument<Real>(arguments)...);                                 \
  }
#define KILN_ELEMENT_FUNCTIONS(name)     \
  KILN_ELEMENT_FUNCTION(name, double)    \
  KILN_ELEMENT_FUNCTION(name##f, double) \
  KILN_ELEMENT_FUNCTION(name##l, long double)
// NOLINTEND(bugprone-macro-parentheses)

// All of <cmath> but the functions that classify and compare, such as `isnan`.
// clang-format off
KILN_ELEMENT_FUNCTION(abs, double) KILN_ELEMENT_FUNCTION(lerp, double) KILN_ELEMENT_FUNCTION(nexttoward, long double)
KILN_ELEMENT_FUNCTION(nexttowardf, long double) KILN_ELEMENT_FUNCTION(nexttowardl, long double)
KILN_ELEMENT_FUNCTIONS(fabs) KILN_ELEMENT_FUNCTIONS(fmod) KILN_ELEMENT_FUNCTIONS(remainder)
KILN_ELEMENT_FUNCTIONS(remquo) KILN_ELEMENT_FUNCTIONS(fma) KILN_ELEMENT_FUNCTIONS(fmax) KILN_ELEMENT_FUNCTIONS(fmin)
KILN_ELEMENT_FUNCTIONS(fdim) KILN_ELEMENT_FUNCTIONS(exp) KILN_ELEMENT_FUNCTIONS(exp2) KILN_ELEMENT_FUNCTIONS(expm1)
KILN_ELEMENT_FUNCTIONS(log) KILN_ELEMENT_FUNCTIONS(log2) KILN_ELEMENT_FUNCTIONS(log10) KILN_ELEMENT_FUNCTIONS(log1p)
KILN_ELEMENT_FUNCTIONS(pow) KILN_ELEMENT_FUNCTIONS(sqrt) KILN_ELEMENT_FUNCTIONS(cbrt) KILN_ELEMENT_FUNCTIONS(hypot)
KILN_ELEMENT_FUNCTIONS(sin) KILN_ELEMENT_FUNCTIONS(cos) KILN_ELEMENT_FUNCTIONS(tan) KILN_ELEMENT_FUNCTIONS(asin)
KILN_ELEMENT_FUNCTIONS(acos) KILN_ELEMENT_FUNCTIONS(atan) KILN_ELEMENT_FUNCTIONS(atan2) KILN_ELEMENT_FUNCTIONS(sinh)
KILN_ELEMENT_FUNCTIONS(cosh) KILN_ELEMENT_FUNCTIONS(tanh) KILN_ELEMENT_FUNCTIONS(asinh) KILN_ELEMENT_FUNCTIONS(acosh)
KILN_ELEMENT_FUNCTIONS(atanh) KILN_ELEMENT_FUNCTIONS(erf) KILN_ELEMENT_FUNCTIONS(erfc) KILN_ELEMENT_FUNCTIONS(tgamma)
KILN_ELEMENT_FUNCTIONS(lgamma) KILN_ELEMENT_FUNCTIONS(ceil) KILN_ELEMENT_FUNCTIONS(floor) KILN_ELEMENT_FUNCTIONS(trunc)
KILN_ELEMENT_FUNCTIONS(round) KILN_ELEMENT_FUNCTIONS(lround) KILN_ELEMENT_FUNCTIONS(llround)
KILN_ELEMENT_FUNCTIONS(nearbyint) KILN_ELEMENT_FUNCTIONS(rint) KILN_ELEMENT_FUNCTIONS(lrint)
KILN_ELEMENT_FUNCTIONS(llrint) KILN_ELEMENT_FUNCTIONS(frexp) KILN_ELEMENT_FUNCTIONS(ldexp) KILN_ELEMENT_FUNCTIONS(modf)
KILN_ELEMENT_FUNCTIONS(scalbn) KILN_ELEMENT_FUNCTIONS(scalbln) KILN_ELEMENT_FUNCTIONS(ilogb)
KILN_ELEMENT_FUNCTIONS(logb) KILN_ELEMENT_FUNCTIONS(nextafter) KILN_ELEMENT_FUNCTIONS(copysign)
KILN_ELEMENT_FUNCTIONS(assoc_laguerre) KILN_ELEMENT_FUNCTIONS(assoc_legendre) KILN_ELEMENT_FUNCTIONS(beta)
KILN_ELEMENT_FUNCTIONS(comp_ellint_1) KILN_ELEMENT_FUNCTIONS(comp_ellint_2) KILN_ELEMENT_FUNCTIONS(comp_ellint_3)
KILN_ELEMENT_FUNCTIONS(cyl_bessel_i) KILN_ELEMENT_FUNCTIONS(cyl_bessel_j) KILN_ELEMENT_FUNCTIONS(cyl_bessel_k)
KILN_ELEMENT_FUNCTIONS(cyl_neumann) KILN_ELEMENT_FUNCTIONS(ellint_1) KILN_ELEMENT_FUNCTIONS(ellint_2)
KILN_ELEMENT_FUNCTIONS(ellint_3) KILN_ELEMENT_FUNCTIONS(expint) KILN_ELEMENT_FUNCTIONS(hermite)
KILN_ELEMENT_FUNCTIONS(laguerre) KILN_ELEMENT_FUNCTIONS(legendre) KILN_ELEMENT_FUNCTIONS(riemann_zeta)
KILN_ELEMENT_FUNCTIONS(sph_bessel) KILN_ELEMENT_FUNCTIONS(sph_legendre) KILN_ELEMENT_FUNCTIONS(sph_neumann)
// clang-format on

#undef KILN_ELEMENT_FUNCTIONS
#undef KILN_ELEMENT_FUNCTION
#undef KILN_ELEMENT_OPERATOR

}  // namespace kiln::detail::element_math

namespace kiln::detail {

/// A `double` parameter that shapes a result but gets no gradient, and so refuses an element of a tracked tensor.
struct Constant {
  template <class T>
    requires std::convertible_to<const T&, double>
  Constant(const T& number) : value(element_math::untracked(number)) {}

  double value;
};

}  // namespace kiln::detail

#pragma GCC diagnostic pop
