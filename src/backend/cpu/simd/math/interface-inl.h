// The vector interface over which the functions of this folder are written, as Highway implements it. Included once for
// each target.
//
// The functions are compiled a second time against jit/recorder.h, whose vectors record each operation for the
// compiler to emit. Both forms thus round alike. So a function may use only what that header also has: the names here,
// `splat`, the operators, and the operations of `hn` that it lists. It never branches on its data, and never asks which
// target it is compiled for.
#if defined(KILN_MATH_INTERFACE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_MATH_INTERFACE_INL_H
#undef KILN_MATH_INTERFACE_INL_H
#else
#define KILN_MATH_INTERFACE_INL_H
#endif

#include <cstdint>

#include "backend/cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

inline constexpr bool has_fused_multiply_add = HWY_NATIVE_FMA != 0;

/// `minimum(x, bound)` that propagates NaN on every target. x86 returns the second operand if either is NaN.
template <class T>
HWY_INLINE Vector<T> at_most(Vector<T> x, T bound) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Min(splat(bound), x);
#else
  return hn::IfThenElse(x > splat(bound), splat(bound), x);
#endif
}

/// `maximum(x, bound)` that propagates NaN on every target.
template <class T>
HWY_INLINE Vector<T> at_least(Vector<T> x, T bound) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Max(splat(bound), x);
#else
  return hn::IfThenElse(x < splat(bound), splat(bound), x);
#endif
}

/// `a / b` for a divisor that may be zero, which Highway's emulated targets get wrong.
template <class V>
HWY_INLINE V divided(V a, V b) {
  return Divide::apply(a, b);
}

/// Applies `Function` to the operands in f64, and rounds the result to f32.
template <class Function, class... Operands>
HWY_INLINE Floats in_doubles(Operands... operands) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  // Highway's emulated narrowing saturates where it should overflow.
  float results[lanes<float>];
  for (std::size_t i = 0; i < hn::MaxLanes(Tag<float>()); ++i) {
    results[i] = static_cast<float>(hn::GetLane(Function::apply(splat<double>(hn::ExtractLane(operands, i))...)));
  }
  return load(results);
#else
  const hn::Half<Tag<float>> half;
  const Doubles lower = Function::apply(hn::PromoteTo(Tag<double>(), hn::LowerHalf(half, operands))...);
  const Doubles upper = Function::apply(hn::PromoteTo(Tag<double>(), hn::UpperHalf(half, operands))...);
  return hn::Combine(Tag<float>(), hn::DemoteTo(half, upper), hn::DemoteTo(half, lower));
#endif
}

template <auto Exact, class T, class... Operands>
[[gnu::cold]] HWY_NOINLINE void redo_lanes(T* results, const T* is_rare, const Operands*... operands) {
  for (std::int64_t i = 0; i < lanes<T>; ++i) {
    if (is_rare[i] != 0) results[i] = static_cast<T>(Exact(operands[i]...));
  }
}

template <class T>
struct StoredLanes {
  explicit HWY_INLINE StoredLanes(Vector<T> vector) { store<T>(vector, of); }
  T of[lanes<T>];
};

/// Returns `result`, except in the lanes that are `rare`. The scalar function `Exact` computes those from one or two
/// `operands`, which takes far longer.
template <auto Exact, class Mask, class V, class... Operands>
HWY_INLINE V redo_where(Mask rare, V result, Operands... operands) {
  using T = hn::TFromV<V>;
  if (HWY_LIKELY(hn::AllFalse(Tag<T>(), rare))) return result;
  StoredLanes<T> results(result);
  redo_lanes<Exact>(results.of, StoredLanes<T>(hn::IfThenElseZero(rare, splat(T{1}))).of,
                    StoredLanes<T>(operands).of...);
  return load(results.of);
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
