// Instantiates the dot and axpy forms of GEMV for matrices of f32, f64, f16 and bf16.
#include "backend/cpu/matmul/gemv_kernels.h"

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/matmul/gemv_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/matmul/gemv_axpy-inl.h"
#include "backend/cpu/matmul/gemv_dot-inl.h"
#include "backend/cpu/simd/bf16_dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T, class Stored>
constexpr GemvKernels<T> gemv_kernels_of = {gemv_by_dots<T, Stored, PlainProduct>, gemv_by_axpy<T, Stored>};

GemvKernels<float> f32_gemv_kernels(DType dtype, Bf16Dot dot) {
  if (dot == Bf16Dot::native) return {gemv_by_dots<float, StoredPair, NativePairProduct>, nullptr};
  if (dot == Bf16Dot::emulated) return {gemv_by_dots<float, StoredPair, EmulatedPairProduct>, nullptr};
  // Without an instruction for it, Highway 1.0 converts f16's infinities and NaNs to finite numbers.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON
  if (dtype == DType::f16) return gemv_kernels_of<float, hwy::float16_t>;
  if (dtype == DType::bf16) return gemv_kernels_of<float, hwy::bfloat16_t>;
#endif
  return dtype == DType::f32 ? gemv_kernels_of<float, float> : GemvKernels<float>{};
}

GemvKernels<double> f64_gemv_kernels() { return gemv_kernels_of<double, double>; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(f32_gemv_kernels);
HWY_EXPORT(f64_gemv_kernels);

template <>
GemvKernels<float> gemv_kernels(DType dtype, Bf16Dot dot) {
  return HWY_DYNAMIC_DISPATCH(f32_gemv_kernels)(dtype, dot);
}

template <>
GemvKernels<double> gemv_kernels(DType /*dtype*/, Bf16Dot /*dot*/) {
  return HWY_DYNAMIC_DISPATCH(f64_gemv_kernels)();
}

}  // namespace kiln::detail::cpu
#endif
