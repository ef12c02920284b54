// Arithmetic on an element of a Complex tensor. It is that of `std::complex<double>`, but throws where it would lose a
// gradient.
#pragma once

#include <complex>
#include <concepts>

#include "kiln/detail/scalar.h"

namespace kiln::detail::complex_element_math {

/// The base through which argument-dependent lookup finds this namespace.
struct Overloads {};

template <class T>
concept ComplexElement = std::derived_from<T, Overloads>;

/// The value of `x`, which stays real if it is. Throws `GradientError` for a tracked element.
template <Number T>
auto value_of(const T& x) {
  const Scalar value = NumberTraits<T>::scalar(x);
  if constexpr (NumberTraits<T>::kind == Complex) {
    return value.as<std::complex<double>>();
  } else {
    return value.as<double>();
  }
}

auto operator+(const ComplexElement auto& z) { return value_of(z); }
auto operator-(const ComplexElement auto& z) { return -value_of(z); }

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are operators and names
#define KILN_COMPLEX_ELEMENT_OPERATOR(op)           \
  template <Number A, Number B>                     \
    requires ComplexElement<A> || ComplexElement<B> \
  auto operator op(const A& a, const B& b) {        \
    return value_of(a) op value_of(b);              \
  }
#define KILN_COMPLEX_ELEMENT_FUNCTION(name) \
  auto name(const ComplexElement auto& z) { return std::name(value_of(z)); }
// NOLINTEND(bugprone-macro-parentheses)

KILN_COMPLEX_ELEMENT_OPERATOR(+)
KILN_COMPLEX_ELEMENT_OPERATOR(-)
KILN_COMPLEX_ELEMENT_OPERATOR(*)
KILN_COMPLEX_ELEMENT_OPERATOR(/)

KILN_COMPLEX_ELEMENT_FUNCTION(real)
KILN_COMPLEX_ELEMENT_FUNCTION(imag)
KILN_COMPLEX_ELEMENT_FUNCTION(abs)
KILN_COMPLEX_ELEMENT_FUNCTION(arg)
KILN_COMPLEX_ELEMENT_FUNCTION(norm)
KILN_COMPLEX_ELEMENT_FUNCTION(conj)
KILN_COMPLEX_ELEMENT_FUNCTION(sqrt)
KILN_COMPLEX_ELEMENT_FUNCTION(exp)
KILN_COMPLEX_ELEMENT_FUNCTION(log)
KILN_COMPLEX_ELEMENT_FUNCTION(log10)
KILN_COMPLEX_ELEMENT_FUNCTION(sin)
KILN_COMPLEX_ELEMENT_FUNCTION(cos)
KILN_COMPLEX_ELEMENT_FUNCTION(tan)
KILN_COMPLEX_ELEMENT_FUNCTION(asin)
KILN_COMPLEX_ELEMENT_FUNCTION(acos)
KILN_COMPLEX_ELEMENT_FUNCTION(atan)
KILN_COMPLEX_ELEMENT_FUNCTION(sinh)
KILN_COMPLEX_ELEMENT_FUNCTION(cosh)
KILN_COMPLEX_ELEMENT_FUNCTION(tanh)
KILN_COMPLEX_ELEMENT_FUNCTION(asinh)
KILN_COMPLEX_ELEMENT_FUNCTION(acosh)
KILN_COMPLEX_ELEMENT_FUNCTION(atanh)

#undef KILN_COMPLEX_ELEMENT_OPERATOR
#undef KILN_COMPLEX_ELEMENT_FUNCTION

}  // namespace kiln::detail::complex_element_math
