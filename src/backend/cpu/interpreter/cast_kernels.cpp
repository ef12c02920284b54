// Block kernels that convert between dtypes. The compiler vectorizes the plain loops.
#include <cstdint>
#include <limits>
#include <type_traits>

#include "backend/cpu/interpreter/block_kernels.h"
#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/interpreter/cast_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/interpreter/conversion-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// Towards zero. A float that `Integer` cannot hold gives the nearest end of its range, and NaN gives 0.
template <class Integer, class Floating>
HWY_INLINE Integer truncated(Floating x) {
  using Limits = std::numeric_limits<Integer>;
  constexpr auto low = static_cast<Floating>(Limits::min());
  constexpr Floating beyond = 2 * static_cast<Floating>(Integer{1} << (Limits::digits - 1));
  const Floating below_top = x < beyond ? x : 0;
  const auto result = static_cast<Integer>(below_top > low ? below_top : low);
  return x >= beyond ? Limits::max() : result;
}

template <class To, class From>
HWY_INLINE To converted(From x) {
  if constexpr (std::is_integral_v<From> || std::is_floating_point_v<To>) {
    return static_cast<To>(x);
  } else if constexpr (std::is_same_v<To, std::uint64_t>) {
    return x < 0 ? static_cast<To>(truncated<std::int64_t>(x)) : truncated<To>(x);
  } else {
    // As in PyTorch, narrow and unsigned integers wrap around from a signed one that holds all their values.
    constexpr bool fits_i32 = std::numeric_limits<To>::digits < 32;
    return static_cast<To>(truncated<std::conditional_t<fits_i32, std::int32_t, std::int64_t>>(x));
  }
}

template <class From>
HWY_INLINE std::uint8_t is_nonzero(From x) {
  return x != 0 ? 1 : 0;
}

template <class To, class From, To (*Convert)(From) = converted<To, From>>
void cast(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  KILN_INDEPENDENT
  for (std::int64_t i = 0; i < count; ++i) static_cast<To*>(out)[i] = Convert(static_cast<const From*>(a)[i]);
}

template <class Format>
void widen_halves(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  const auto* from = static_cast<const std::uint16_t*>(a);
  auto* to = static_cast<float*>(out);
  std::int64_t i = 0;
  for (; i + lanes<float> <= count; i += lanes<float>) store<float>(Format::widen(from + i), to + i);
  if (i < count) store_first<float>(widen_first<Format>(from + i, count - i), to + i, count - i);
}

template <class Format>
void narrow_to_halves(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  const auto* from = static_cast<const float*>(a);
  auto* to = static_cast<std::uint16_t*>(out);
  std::int64_t i = 0;
  for (; i + lanes<float> <= count; i += lanes<float>) Format::narrow(load(from + i), to + i);
  if (i < count) narrow_first<Format>(load_first(from + i, count - i), to + i, count - i);
}

/// Highway's conversions saturate too, in fewer instructions than the compiler finds.
template <class From>
void truncate_to_i32(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  const auto* from = static_cast<const From*>(a);
  auto* to = static_cast<std::int32_t*>(out);
  const hn::Rebind<std::int32_t, Tag<From>> integers;
  std::int64_t i = 0;
  for (; i + lanes<From> <= count; i += lanes<From>) {
    const Vector<From> x = hn::IfThenZeroElse(hn::IsNaN(load(from + i)), load(from + i));
    if constexpr (sizeof(From) == 4) {
      hn::StoreU(hn::ConvertTo(integers, x), integers, to + i);
    } else {
      hn::StoreU(hn::DemoteTo(integers, x), integers, to + i);
    }
  }
  for (; i < count; ++i) to[i] = truncated<std::int32_t>(from[i]);
}

template <class From>
BlockKernel cast_from(DType to) {
  // From an integer, the sign of the target changes no bit.
  constexpr bool floating = std::is_floating_point_v<From>;
  switch (to) {
    case DType::f32:
      return cast<float, From>;
    case DType::f64:
      return cast<double, From>;
    case DType::i64:
      return cast<std::int64_t, From>;
    case DType::u64:
      return cast<std::conditional_t<floating, std::uint64_t, std::int64_t>, From>;
    case DType::i32:
      if constexpr (floating && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128) return truncate_to_i32<From>;
      return cast<std::int32_t, From>;
    case DType::u32:
      return cast<std::conditional_t<floating, std::uint32_t, std::int32_t>, From>;
    case DType::i16:
    case DType::u16:
      return cast<std::uint16_t, From>;
    case DType::i8:
    case DType::u8:
      return cast<std::uint8_t, From>;
    case DType::boolean:
      return cast<std::uint8_t, From, is_nonzero<From>>;
    default:
      return nullptr;
  }
}

BlockKernel choose_cast_kernel(DType from, DType to) {
  if (to == DType::f16) return narrow_to_halves<F16Format>;
  if (to == DType::bf16) return narrow_to_halves<BF16Format>;
  switch (from) {
    case DType::f16:
      return widen_halves<F16Format>;
    case DType::bf16:
      return widen_halves<BF16Format>;
    case DType::f32:
      return cast_from<float>(to);
    case DType::f64:
      return cast_from<double>(to);
    case DType::i64:
      return cast_from<std::int64_t>(to);
    case DType::i32:
      return cast_from<std::int32_t>(to);
    case DType::i16:
      return cast_from<std::int16_t>(to);
    case DType::i8:
      return cast_from<std::int8_t>(to);
    case DType::u64:
      return cast_from<std::uint64_t>(to);
    case DType::u32:
      return cast_from<std::uint32_t>(to);
    case DType::u16:
      return cast_from<std::uint16_t>(to);
    default:
      return cast_from<std::uint8_t>(to);
  }
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_cast_kernel);

BlockKernel cast_kernel(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(choose_cast_kernel)(from, to); }

}  // namespace kiln::detail::cpu
#endif
