// The loops of the functions that are approximated. docs/accuracy.md has their bounds. Included once for each target.
#if defined(KILN_APPROXIMATE_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_APPROXIMATE_LOOPS_INL_H
#undef KILN_APPROXIMATE_LOOPS_INL_H
#else
#define KILN_APPROXIMATE_LOOPS_INL_H
#endif

#include <cstdint>

#include "backend/cpu/simd/math/double_math-inl.h"
#include "backend/cpu/simd/math/double_special-inl.h"
#include "backend/cpu/simd/math/error_function-inl.h"
#include "backend/cpu/simd/math/exponential-inl.h"
#include "backend/cpu/simd/math/gelu-inl.h"
#include "backend/cpu/simd/math/power-inl.h"
#include "backend/cpu/simd/math/trigonometric-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// One vector's steps form a chain too long for the processor to overlap fully with the next one's. Where there are
/// registers enough, the functions that networks spend their time in take several at once, for the compiler to
/// interleave.
template <class Function>
constexpr int vectors_at_once =
    vector_registers == 32 && OneOf<Function, Exp, Log, Tanh, Sigmoid, Erf, Erfc, Gelu, TanhGelu, DoubleExp, DoubleLog,
                                    DoubleTanh, DoubleSigmoid>
        ? 4
        : 1;

/// Takes the short way through `Group` vectors if the function has one and all their lanes are ordinary.
template <class Function, int Group, class T, class... Operands>
HWY_INLINE void approximate_group(T* out, const Operands*... operands) {
  Vector<T> results[Group];
  bool is_done = false;
  if constexpr (requires { &Function::in_fast_range; }) {
    auto in_fast_range = Function::in_fast_range(load(operands)...);
    KILN_UNROLLED
    for (int k = 1; k < Group; ++k)
      in_fast_range = hn::And(in_fast_range, Function::in_fast_range(load(operands + k * lanes<T>)...));
    is_done = hn::AllTrue(Tag<T>(), in_fast_range);
    if (HWY_LIKELY(is_done)) {
      KILN_UNROLLED
      for (int k = 0; k < Group; ++k) results[k] = Function::apply_fast(load(operands + k * lanes<T>)...);
    }
  }
  if (!is_done) {
    KILN_UNROLLED
    for (int k = 0; k < Group; ++k) results[k] = Function::apply(load(operands + k * lanes<T>)...);
  }
  KILN_UNROLLED
  for (int k = 0; k < Group; ++k) store<T>(results[k], out + k * lanes<T>);
}

/// The last elements go through the same vector code as the others, so no result depends on its position.
template <class Function, class T, class... Operands>
HWY_INLINE void approximate_all(T* out, std::int64_t count, const Operands*... operands) {
  // The hardware's prefetcher stops at every page, and these loops are too slow to run ahead of it by themselves.
  constexpr std::int64_t ahead = 2048 / sizeof(T);
  constexpr int group = vectors_at_once<Function>;
  std::int64_t i = 0;
  for (; i + group * lanes<T> <= count; i += group * lanes<T>) {
    KILN_UNROLLED
    for (int k = 0; k < group; ++k) (prefetch(operands, i + k * lanes<T> + ahead), ...);
    approximate_group<Function, group>(out + i, operands + i...);
  }
  for (; group > 1 && i + lanes<T> <= count; i += lanes<T>) store<T>(Function::apply(load(operands + i)...), out + i);
  if (i < count) store_first<T>(Function::apply(load_first(operands + i, count - i, T{1})...), out + i, count - i);
}

// On x86, GCC interleaves them only if asked, which is worth up to a fifth of the time.
#if HWY_COMPILER_GCC_ACTUAL >= 1200 && HWY_TARGET == HWY_AVX3
#define KILN_INTERLEAVED [[gnu::optimize("schedule-insns", "sched-pressure")]]
#else
#define KILN_INTERLEAVED
#endif

template <class Function, class T = float>
KILN_INTERLEAVED void of_each(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  approximate_all<Function>(static_cast<T*>(out), count, static_cast<const T*>(a));
}

#undef KILN_INTERLEAVED

template <class Function>
void of_pairs(void* out, const void* a, const void* b, const void* /*c*/, std::int64_t count) {
  approximate_all<Function>(static_cast<float*>(out), count, static_cast<const float*>(a),
                            static_cast<const float*>(b));
}

/// For the f64 functions that have no vector form: one call of the C library for each element.
template <double (*Function)(double)>
void c_library(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) static_cast<double*>(out)[i] = Function(static_cast<const double*>(a)[i]);
}

template <double (*Function)(double, double)>
void c_library_of_pairs(void* out, const void* a, const void* b, const void* /*c*/, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    static_cast<double*>(out)[i] = Function(static_cast<const double*>(a)[i], static_cast<const double*>(b)[i]);
  }
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
