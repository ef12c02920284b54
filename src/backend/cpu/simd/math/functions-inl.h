// The function of this folder that computes each operation on floats. docs/accuracy.md has their bounds. Included once
// for each target.
#if defined(KILN_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_FUNCTIONS_INL_H
#undef KILN_FUNCTIONS_INL_H
#else
#define KILN_FUNCTIONS_INL_H
#endif

#include <cmath>
#include <type_traits>

#include "backend/cpu/simd/math/double_math-inl.h"
#include "backend/cpu/simd/math/double_special-inl.h"
#include "backend/cpu/simd/math/error_function-inl.h"
#include "backend/cpu/simd/math/exponential-inl.h"
#include "backend/cpu/simd/math/gelu-inl.h"
#include "backend/cpu/simd/math/power-inl.h"
#include "backend/cpu/simd/math/trigonometric-inl.h"
#include "kiln/detail/op.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

template <double (*Function)(double)>
struct Library {
  static HWY_INLINE Doubles apply(Doubles x) { return redo_where<Function>(splat(0.0) == splat(0.0), x, x); }
};

template <double (*Function)(double, double)>
struct LibraryOfPairs {
  static HWY_INLINE Doubles apply(Doubles a, Doubles b) {
    return redo_where<Function>(splat(0.0) == splat(0.0), a, a, b);
  }
};

template <class OfFloats, class OfDoubles>
struct ByWidth {
  template <class T>
  using For = std::conditional_t<std::is_same_v<T, float>, OfFloats, OfDoubles>;
};

/// An operation without a row here is a few exactly rounded instructions, which each back end writes for itself.
template <Op Operation>
struct Functions {};

// clang-format off
template <> struct Functions<Op::exp> : ByWidth<Exp, DoubleExp> {};
template <> struct Functions<Op::expm1> : ByWidth<Expm1, Library<::expm1>> {};
template <> struct Functions<Op::log> : ByWidth<Log, DoubleLog> {};
template <> struct Functions<Op::log1p> : ByWidth<Log1p, Library<::log1p>> {};
template <> struct Functions<Op::log2> : ByWidth<Log2, Library<::log2>> {};
template <> struct Functions<Op::log10> : ByWidth<Log10, Library<::log10>> {};
template <> struct Functions<Op::erf> : ByWidth<Erf, DoubleErf> {};
template <> struct Functions<Op::erfc> : ByWidth<Erfc, DoubleErfc> {};
template <> struct Functions<Op::sigmoid> : ByWidth<Sigmoid, DoubleSigmoid> {};
template <> struct Functions<Op::gelu> : ByWidth<Gelu, DoubleGelu> {};
template <> struct Functions<Op::tanh_gelu> : ByWidth<TanhGelu, DoubleTanhGelu> {};
template <> struct Functions<Op::sin> : ByWidth<Sin, DoubleSinusoid<false>> {};
template <> struct Functions<Op::cos> : ByWidth<Cos, DoubleSinusoid<true>> {};
template <> struct Functions<Op::tan> : ByWidth<Tan, Library<::tan>> {};
template <> struct Functions<Op::asin> : ByWidth<Asin, Library<::asin>> {};
template <> struct Functions<Op::acos> : ByWidth<Acos, Library<::acos>> {};
template <> struct Functions<Op::atan> : ByWidth<Atan, Library<::atan>> {};
template <> struct Functions<Op::atan2> : ByWidth<Atan2, LibraryOfPairs<::atan2>> {};
template <> struct Functions<Op::sinh> : ByWidth<Sinh, Library<::sinh>> {};
template <> struct Functions<Op::cosh> : ByWidth<Cosh, Library<::cosh>> {};
template <> struct Functions<Op::tanh> : ByWidth<Tanh, DoubleTanh> {};
template <> struct Functions<Op::asinh> : ByWidth<Asinh, Library<::asinh>> {};
template <> struct Functions<Op::acosh> : ByWidth<Acosh, Library<::acosh>> {};
template <> struct Functions<Op::atanh> : ByWidth<Atanh, Library<::atanh>> {};
template <> struct Functions<Op::pow> : ByWidth<Pow, LibraryOfPairs<::pow>> {};
template <> struct Functions<Op::hypot> : ByWidth<Hypot, LibraryOfPairs<::hypot>> {};
// clang-format on

template <Op Operation, class T>
using FunctionFor = typename Functions<Operation>::template For<T>;

template <Op Operation, class T>
concept HasFunction = std::is_floating_point_v<T> && requires { typename FunctionFor<Operation, T>; };

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
