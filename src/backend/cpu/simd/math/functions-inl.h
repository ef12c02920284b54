// The function of this folder that computes each operation on floats. docs/accuracy.md has their bounds. Included once
// for each target.
#if defined(KILN_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_FUNCTIONS_INL_H
#undef KILN_FUNCTIONS_INL_H
#else
#define KILN_FUNCTIONS_INL_H
#endif

#include <type_traits>

#include "backend/cpu/simd/math/double_error_function-inl.h"
#include "backend/cpu/simd/math/double_exponential-inl.h"
#include "backend/cpu/simd/math/double_math-inl.h"
#include "backend/cpu/simd/math/double_trigonometric-inl.h"
#include "backend/cpu/simd/math/error_function-inl.h"
#include "backend/cpu/simd/math/exponential-inl.h"
#include "backend/cpu/simd/math/gelu-inl.h"
#include "backend/cpu/simd/math/inverse_hyperbolic-inl.h"
#include "backend/cpu/simd/math/power-inl.h"
#include "backend/cpu/simd/math/remainder-inl.h"
#include "backend/cpu/simd/math/trigonometric-inl.h"
#include "kiln/detail/op.h"

namespace kiln::detail::cpu::HWY_NAMESPACE {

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
template <> struct Functions<Op::expm1> : ByWidth<Expm1, DoubleExpm1> {};
template <> struct Functions<Op::log> : ByWidth<Log, DoubleLog> {};
template <> struct Functions<Op::log1p> : ByWidth<Log1p, DoubleLog1p> {};
template <> struct Functions<Op::log2> : ByWidth<Log2, DoubleLog2> {};
template <> struct Functions<Op::log10> : ByWidth<Log10, DoubleLog10> {};
template <> struct Functions<Op::erf> : ByWidth<Erf, DoubleErf> {};
template <> struct Functions<Op::erfc> : ByWidth<Erfc, DoubleErfc> {};
template <> struct Functions<Op::sigmoid> : ByWidth<Sigmoid, DoubleSigmoid> {};
template <> struct Functions<Op::gelu> : ByWidth<Gelu, DoubleGelu> {};
template <> struct Functions<Op::gelu_slope> : ByWidth<GeluSlope, DoubleGeluSlope> {};
template <> struct Functions<Op::tanh_gelu> : ByWidth<TanhGelu, DoubleTanhGelu> {};
template <> struct Functions<Op::sin> : ByWidth<Sin, DoubleSinusoid<false>> {};
template <> struct Functions<Op::cos> : ByWidth<Cos, DoubleSinusoid<true>> {};
template <> struct Functions<Op::tan> : ByWidth<Tan, DoubleTan> {};
template <> struct Functions<Op::asin> : ByWidth<Asin, DoubleAsin> {};
template <> struct Functions<Op::acos> : ByWidth<Acos, DoubleAcos> {};
template <> struct Functions<Op::atan> : ByWidth<Atan, DoubleAtan> {};
template <> struct Functions<Op::atan2> : ByWidth<Atan2, DoubleAtan2> {};
template <> struct Functions<Op::sinh> : ByWidth<Sinh, DoubleSinh> {};
template <> struct Functions<Op::cosh> : ByWidth<Cosh, DoubleCosh> {};
template <> struct Functions<Op::tanh> : ByWidth<Tanh, DoubleTanh> {};
template <> struct Functions<Op::asinh> : ByWidth<Asinh<float, Log1p>, Asinh<double, DoubleLog1p>> {};
template <> struct Functions<Op::acosh> : ByWidth<Acosh<float, Log1p>, Acosh<double, DoubleLog1p>> {};
template <> struct Functions<Op::atanh> : ByWidth<Atanh<float, Log1p>, Atanh<double, DoubleLog1p>> {};
template <> struct Functions<Op::pow> : ByWidth<Pow, DoublePow> {};
template <> struct Functions<Op::hypot> : ByWidth<Hypot, DoubleHypot> {};
template <> struct Functions<Op::remainder> : ByWidth<FloatRemainder<float>, FloatRemainder<double>> {};
template <> struct Functions<Op::fmod> : ByWidth<Fmod<float>, Fmod<double>> {};
// clang-format on

template <Op Operation, class T>
using FunctionFor = typename Functions<Operation>::template For<T>;

template <Op Operation, class T>
concept HasFunction = std::is_floating_point_v<T> && requires { typename FunctionFor<Operation, T>; };

}  // namespace kiln::detail::cpu::HWY_NAMESPACE

#endif
