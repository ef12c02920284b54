// Loads that widen elements to a vector of floats, and stores that narrow one. Included once for each target.
#if defined(KILN_CONVERSION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_CONVERSION_INL_H
#undef KILN_CONVERSION_INL_H
#else
#define KILN_CONVERSION_INL_H
#endif

#include <cstdint>
#include <cstring>

#include "backend/cpu/simd/vector-inl.h"
#include "core/dtype/half_bits.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

// Each format converts between one vector of floats and elements of `Stored` in memory.

/// Targets without F16C convert lane by lane, because Highway 1.0's emulation neither rounds nor handles infinities and
/// NaN.
struct F16Format {
  using Stored = std::uint16_t;

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  using Halves = hn::Rebind<hwy::float16_t, Tag<float>>;

  static HWY_INLINE Vector<float> widen(const Stored* from) {
    return hn::PromoteTo(Tag<float>(), hn::LoadU(Halves(), reinterpret_cast<const hwy::float16_t*>(from)));
  }
  static HWY_INLINE void narrow(Vector<float> x, Stored* to) {
    const hn::Rebind<Stored, Tag<float>> stored;
    hn::StoreU(hn::BitCast(stored, hn::DemoteTo(Halves(), x)), stored, to);
  }
#else
  static HWY_INLINE Vector<float> widen(const Stored* from) {
    float wide[lanes<float>];
    for (std::int64_t i = 0; i < lanes<float>; ++i) wide[i] = from_f16_bits(from[i]);
    return load(wide);
  }
  static HWY_INLINE void narrow(Vector<float> x, Stored* to) {
    float wide[lanes<float>];
    store<float>(x, wide);
    for (std::int64_t i = 0; i < lanes<float>; ++i) to[i] = f16_bits_from(wide[i]);
  }
#endif
};

struct BF16Format {
  using Stored = std::uint16_t;
  using Halves = hn::Rebind<Stored, Tag<float>>;

  static HWY_INLINE Vector<float> widen(const Stored* from) {
    return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(hn::PromoteTo(Tag<std::uint32_t>(), hn::LoadU(Halves(), from))));
  }
  /// Rounds as `bf16_bits_from` does.
  static HWY_INLINE void narrow(Vector<float> x, Stored* to) {
    const Tag<std::uint32_t> words;
    const auto bits = hn::BitCast(words, x);
    const auto rounded = bits + splat(0x7FFFU) + hn::And(hn::ShiftRight<16>(bits), splat(1U));
    const auto chosen = hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(x)), hn::Or(bits, splat(0x40'0000U)), rounded);
    hn::StoreU(hn::TruncateTo(Halves(), hn::ShiftRight<16>(chosen)), Halves(), to);
  }
};

/// Widens `count` elements, which are fewer than a vector has. The other lanes are zero.
template <class Format>
HWY_INLINE auto widen_first(const typename Format::Stored* from, std::int64_t count) {
  typename Format::Stored padded[lanes<float>] = {};
  std::memcpy(padded, from, static_cast<std::size_t>(count) * sizeof(*from));
  return Format::widen(padded);
}

template <class Format>
HWY_INLINE void narrow_first(Vector<float> x, typename Format::Stored* to, std::int64_t count) {
  typename Format::Stored padded[lanes<float>];
  Format::narrow(x, padded);
  std::memcpy(to, padded, static_cast<std::size_t>(count) * sizeof(*to));
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
