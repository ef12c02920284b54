// Block kernels that approximate a function with vectors.
#include "backend/cpu/elementwise/transcendental_kernels.h"

#include <cstdint>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/elementwise/transcendental_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/math/double_math-inl.h"
#include "backend/cpu/simd/math/double_special-inl.h"
#include "backend/cpu/simd/math/error_function-inl.h"
#include "backend/cpu/simd/math/exponential-inl.h"
#include "backend/cpu/simd/math/gelu-inl.h"
#include "backend/cpu/simd/math/power-inl.h"
#include "backend/cpu/simd/math/trigonometric-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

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
  if constexpr (requires { &Function::ordinary; }) {
    auto ordinary = Function::ordinary(load(operands)...);
    KILN_UNROLLED
    for (int k = 1; k < Group; ++k) ordinary = hn::And(ordinary, Function::ordinary(load(operands + k * lanes<T>)...));
    is_done = hn::AllTrue(Tag<T>(), ordinary);
    if (HWY_LIKELY(is_done)) {
      KILN_UNROLLED
      for (int k = 0; k < Group; ++k) results[k] = Function::apply_ordinary(load(operands + k * lanes<T>)...);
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

BlockKernel f32_approximation(Op op) {
  switch (op) {
    case Op::exp:
      return of_each<Exp>;
    case Op::log:
      return of_each<Log>;
    case Op::tanh:
      return of_each<Tanh>;
    case Op::expm1:
      return of_each<Expm1>;
    case Op::log1p:
      return of_each<Log1p>;
    case Op::log2:
      return of_each<Log2>;
    case Op::erf:
      return of_each<Erf>;
    case Op::erfc:
      return of_each<Erfc>;
    case Op::sigmoid:
      return of_each<Sigmoid>;
    case Op::gelu:
      return of_each<Gelu>;
    case Op::tanh_gelu:
      return of_each<TanhGelu>;
    case Op::sin:
      return of_each<Sin>;
    case Op::cos:
      return of_each<Cos>;
    case Op::tan:
      return of_each<Tan>;
    case Op::asin:
      return of_each<Asin>;
    case Op::acos:
      return of_each<Acos>;
    case Op::atan:
      return of_each<Atan>;
    case Op::sinh:
      return of_each<Sinh>;
    case Op::cosh:
      return of_each<Cosh>;
    case Op::asinh:
      return of_each<Asinh>;
    case Op::acosh:
      return of_each<Acosh>;
    case Op::atanh:
      return of_each<Atanh>;
    case Op::pow:
      return of_pairs<Pow>;
    case Op::atan2:
      return of_pairs<Atan2>;
    case Op::hypot:
      return of_pairs<Hypot>;
    default:
      return nullptr;
  }
}

BlockKernel f64_approximation(Op op) {
  switch (op) {
    case Op::exp:
      return of_each<DoubleExp, double>;
    case Op::log:
      return of_each<DoubleLog, double>;
    case Op::tanh:
      return of_each<DoubleTanh, double>;
    case Op::sigmoid:
      return of_each<DoubleSigmoid, double>;
    case Op::tanh_gelu:
      return of_each<DoubleTanhGelu, double>;
    case Op::gelu:
      return of_each<DoubleGelu, double>;
    case Op::erf:
      return of_each<DoubleErf, double>;
    case Op::erfc:
      return of_each<DoubleErfc, double>;
    case Op::sin:
      return of_each<DoubleSinusoid<false>, double>;
    case Op::cos:
      return of_each<DoubleSinusoid<true>, double>;
    default:
      return c_library_kernel(op);
  }
}

BlockKernel choose_transcendental_kernel(Op op, DType dtype) {
  return dtype == DType::f32 ? f32_approximation(op) : f64_approximation(op);
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_transcendental_kernel);

BlockKernel transcendental_kernel(Op op, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(choose_transcendental_kernel)(op, dtype);
}

}  // namespace kiln::detail::cpu
#endif
