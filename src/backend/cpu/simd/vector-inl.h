// The basic vector types and helpers of every CPU kernel, on top of Highway. Included once for each target.
//
// A *target* is an instruction set, such as AVX2. Highway compiles each `*_kernels.cpp` file once for each target of
// highway_config.h, and selects one at run time. The `*-inl.h` headers hold vector code for those files. This folder
// has the code that several families of kernels share, and math/ has the transcendental functions.
#if defined(KILN_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_VECTOR_INL_H
#undef KILN_VECTOR_INL_H
#else
#define KILN_VECTOR_INL_H
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backend/cpu/simd/highway_config.h"

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;

template <class T>
using Vector = hn::Vec<Tag<T>>;

using Floats = Vector<float>;
using Doubles = Vector<double>;
using Integers = Vector<std::int32_t>;

template <class T>
inline constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(Tag<T>()));

inline constexpr int vector_registers =
    HWY_TARGET == HWY_AVX3 || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON) ? 32 : 16;

template <class T>
HWY_INLINE Vector<T> splat(T value) {
  return hn::Set(Tag<T>(), value);
}

template <class T>
HWY_INLINE Vector<T> load(const T* from) {
  return hn::LoadU(Tag<T>(), from);
}

template <class T>
HWY_INLINE void store(Vector<T> vector, T* to) {
  hn::StoreU(vector, Tag<T>(), to);
}

/// The maximum of the lanes if `Largest`, and else their minimum.
template <bool Largest, class T>
HWY_INLINE T extreme_lane(Vector<T> vector) {
#if HWY_TARGET == HWY_EMU128
  // Highway 1.0's emulation starts from the extreme finite value, and so never returns an infinity.
  T values[lanes<T>];
  store<T>(vector, values);
  return Largest ? std::ranges::max(values) : std::ranges::min(values);
#else
  return hn::GetLane(Largest ? hn::MaxOfLanes(Tag<T>(), vector) : hn::MinOfLanes(Tag<T>(), vector));
#endif
}

inline constexpr std::int64_t cache_line = 64;

/// Prefetches `base[offset]` into L1. The address need not be valid.
template <class T>
HWY_INLINE void prefetch(const T* base, std::int64_t offset) {
  const std::uintptr_t address =
      reinterpret_cast<std::uintptr_t>(base) + static_cast<std::uintptr_t>(offset) * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

/// Loads the first `count` lanes, and fills the others with `padding`. It reads no memory beyond those lanes.
template <class T>
HWY_INLINE Vector<T> load_first(const T* from, std::int64_t count, T padding = 0) {
#if HWY_TARGET == HWY_AVX3
  const auto mask = hn::FirstN(Tag<T>(), static_cast<std::size_t>(count));
  return hn::IfThenElse(mask, hn::MaskedLoad(mask, Tag<T>(), from), splat(padding));
#else
  T padded[lanes<T>];
  for (std::int64_t i = 0; i < lanes<T>; ++i) padded[i] = i < count ? from[i] : padding;
  return load(padded);
#endif
}

template <class T>
HWY_INLINE void store_first(Vector<T> vector, T* to, std::int64_t count) {
#if HWY_TARGET == HWY_AVX3
  hn::BlendedStore(vector, hn::FirstN(Tag<T>(), static_cast<std::size_t>(count)), Tag<T>(), to);
#else
  T padded[lanes<T>];
  store<T>(vector, padded);
  for (std::int64_t i = 0; i < lanes<T>; ++i) {
    if (i < count) to[i] = padded[i];
  }
#endif
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
