// Exact dot products of 8-bit integers, for which Highway 1.0 has no operation. Included once for each target.
#if defined(KILN_INT8_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_INT8_DOT_INL_H
#undef KILN_INT8_DOT_INL_H
#else
#define KILN_INT8_DOT_INL_H
#endif

#include <algorithm>

#include "backend/cpu/simd/vector-inl.h"
#include "platform/processor.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// A vector whose 32-bit lanes each hold four bytes, or the sum of four products of bytes.
using Quads = Vector<std::int32_t>;

inline constexpr bool is_x86_vector = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4;
inline constexpr bool is_arm_vector = HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON;

HWY_INLINE Quads each_byte(std::uint8_t value) { return splat(static_cast<std::int32_t>(value * 0x0101'0101U)); }

HWY_INLINE Quads load_quads(const void* bytes) {
#if HWY_TARGET == HWY_SCALAR
  std::int32_t word = 0;
  hwy::CopyBytes<sizeof word>(static_cast<const std::uint8_t*>(bytes), &word);
  return splat(word);
#else
  return hn::BitCast(Tag<std::int32_t>(), load(static_cast<const std::uint8_t*>(bytes)));
#endif
}

/// Gives every lane the four bytes at `bytes`.
HWY_INLINE Quads splat_quad(const std::int8_t* bytes) {
  std::int32_t word = 0;
  hwy::CopyBytes<sizeof word>(bytes, &word);
  return splat(word);
}

#if HWY_TARGET == HWY_AVX3
#define KILN_X86(name) _mm512_##name
#elif HWY_TARGET == HWY_AVX2
#define KILN_X86(name) _mm256_##name
#elif HWY_TARGET == HWY_SSE4
#define KILN_X86(name) _mm_##name
#endif

// The dot-product instruction is `vpdpbusd` (VNNI) on x86 and `sdot` on Arm. It is written as inline assembly so that
// it needs no Highway target of its own, for which every other kernel would have to be compiled too.

inline constexpr bool may_have_dot_instruction = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || is_arm_vector;

inline bool has_dot_instruction() {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  return has_cpu_feature(HWY_TARGET == HWY_AVX3 ? CpuFeature::avx512_vnni : CpuFeature::avx_vnni);
#elif defined(__ARM_FEATURE_DOTPROD)
  return true;
#else
  return has_cpu_feature(CpuFeature::arm_dot_product);
#endif
}

/// Returns `sums` plus the dot product of the four bytes in each lane. `activations` are signed. `levels` are signed on
/// Arm, and unsigned elsewhere. `IsSymmetric` promises that no activation is -128.
template <bool HasDot, bool IsSymmetric = false>
HWY_INLINE Quads add_quads(Quads sums, Quads levels, Quads activations) {
  if constexpr (HasDot) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(levels.raw), "v"(activations.raw));
#elif HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(levels.raw), "x"(activations.raw));
#elif HWY_TARGET == HWY_NEON && defined(__ARM_FEATURE_DOTPROD)
    sums = Quads(vdotq_s32(sums.raw, vreinterpretq_s8_s32(levels.raw), vreinterpretq_s8_s32(activations.raw)));
#elif HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64
    asm(".arch armv8.2-a+crypto+fp16+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums.raw)
        : "w"(levels.raw), "w"(activations.raw));
#endif
    return sums;
  }
#if HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
  const int8x16_t left = vreinterpretq_s8_s32(levels.raw);
  const int8x16_t right = vreinterpretq_s8_s32(activations.raw);
  const int16x8_t low = vmull_s8(vget_low_s8(left), vget_low_s8(right));
  const int16x8_t high = vmull_high_s8(left, right);
  // Two products of -128 and -128 would not fit in 16 bits.
  if constexpr (IsSymmetric) return Quads(vpadalq_s16(sums.raw, vpaddq_s16(low, high)));
  return sums + Quads(vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high)));
#elif HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4
  // The even and the odd bytes are widened to 16 bits, where no sum of two products saturates.
  const auto left = hn::BitCast(Tag<std::uint16_t>(), levels);
  const auto right = hn::BitCast(Tag<std::int16_t>(), activations);
  const auto even = KILN_X86(madd_epi16)(hn::And(left, splat<std::uint16_t>(255)).raw,
                                         hn::ShiftRight<8>(hn::ShiftLeft<8>(right)).raw);
  return sums + Quads{even} + Quads{KILN_X86(madd_epi16)(hn::ShiftRight<8>(left).raw, hn::ShiftRight<8>(right).raw)};
#else
  for (int byte = 0; byte < 4; ++byte) {
    const Quads level = hn::And(hn::ShiftRightSame(levels, 8 * byte), splat<std::int32_t>(255));
    sums = sums + level * hn::ShiftRight<24>(hn::ShiftLeftSame(activations, 24 - 8 * byte));
  }
  return sums;
#endif
}

/// Signed bytes that are taken apart once, for the sake of many products.
struct SplitSigns {
  Quads magnitudes;
  /// All bits are set in the bytes that are negative.
  Quads negative;
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4
/// Returns the 16-bit sums `pairs` plus the sum of each two adjacent products.
HWY_INLINE Quads add_pairs(Quads pairs, Quads levels, Quads activations) {
  return Quads{KILN_X86(add_epi16)(pairs.raw, KILN_X86(maddubs_epi16)(levels.raw, activations.raw))};
}

/// Returns the 16-bit sum of each two adjacent products of signed bytes. The instruction needs one unsigned operand, so
/// the signs of the levels are moved to the activations.
HWY_INLINE Quads signed_pairs(Quads levels, Quads activations) {
#if HWY_TARGET == HWY_AVX3
  const __m512i with_signs =
      _mm512_mask_sub_epi8(activations.raw, _mm512_movepi8_mask(levels.raw), _mm512_setzero_si512(), activations.raw);
#else
  const auto with_signs = KILN_X86(sign_epi8)(activations.raw, levels.raw);
#endif
  return Quads{KILN_X86(maddubs_epi16)(KILN_X86(abs_epi8)(levels.raw), with_signs)};
}

HWY_INLINE SplitSigns split_signs(Quads levels) {
  const auto bytes = hn::BitCast(Tag<std::int8_t>(), levels);
  return {Quads{hn::Abs(bytes).raw}, Quads{hn::BroadcastSignBit(bytes).raw}};
}

/// The same, but it complements the other operand instead of negating it, which does not compete with the
/// multiplications for their execution ports. Each product of a negative byte of `split` is then too low by its
/// magnitude. The sum of these magnitudes is the *shortfall*.
HWY_INLINE Quads signed_pairs(const SplitSigns& split, Quads other) {
  return Quads{KILN_X86(maddubs_epi16)(split.magnitudes.raw, hn::Xor(other, split.negative).raw)};
}

HWY_INLINE Quads quads_of_pairs(Quads pairs) {
  return Quads{KILN_X86(madd_epi16)(pairs.raw, splat<std::int16_t>(1).raw)};
}

/// Keeps GCC from rearranging a chain of sums into a tree, which needs more registers than there are, and from loading
/// a vector again for each use.
HWY_INLINE void keep_in_register(Quads& vector) {
  // If the operand were an element of an array, GCC would keep that array in memory.
  auto raw = vector.raw;
  asm volatile("" : "+v"(raw));
  vector.raw = raw;
}

HWY_INLINE void keep_in_register(SplitSigns& levels) {
  keep_in_register(levels.magnitudes);
  keep_in_register(levels.negative);
}

#undef KILN_X86
#else
// On other targets these are only named in discarded `if constexpr` branches, so they need no definitions.
Quads add_pairs(Quads pairs, Quads levels, Quads activations);
Quads signed_pairs(Quads levels, Quads activations);
SplitSigns split_signs(Quads levels);
Quads quads_of_pairs(Quads pairs);
void keep_in_register(Quads& vector);
#endif

/// Narrows a vector of activation codes to bytes, and stores them.
HWY_INLINE void store_bytes(Quads activations, std::int8_t* to) {
  const hn::Rebind<std::int8_t, Tag<std::int32_t>> bytes;
  hn::StoreU(hn::DemoteTo(bytes, activations), bytes, to);
}

/// The fastest exact way on this target to multiply levels of `Bits` bits by activations from -127 to 127. `HasDot`
/// says whether the processor has the dot-product instruction. With `FixedZero`, one level stands for zero throughout,
/// and no other is more than `2^(Bits - 1)` from it.
///
/// Without VNNI, x86 adds pairs of products in 16 bits, with saturation. A pair of 8-bit levels can saturate, unless
/// those levels are made signed. The pairs of eight vectors of 4-bit levels can be added up before they are widened.
template <int Bits, bool HasDot, bool FixedZero>
struct Int8Dot {
  static constexpr bool in_pairs = is_x86_vector && !HasDot;
  /// The amount that `prepared` subtracts from each level to make it a signed byte, or 0 if levels stay unsigned.
  static constexpr int sign_offset = (is_arm_vector || in_pairs) && Bits == 8 ? 128 : 0;

  static HWY_INLINE Quads prepared(Quads levels) { return sign_offset == 0 ? levels : hn::Xor(levels, each_byte(128)); }

  /// Whether the operand that is used more often is best given as `SplitSigns`.
  static constexpr bool splits_signs = in_pairs && sign_offset != 0;

  /// Whether a sum starts from minus the zero level times the activations, and so ends as a sum of codes.
  static constexpr bool is_centered = FixedZero && sign_offset == 0;

  /// Whether such a sum of `Count` vectors fits in 16 bits. It may wrap around on the way.
  template <int Count>
  static constexpr bool is_centered_in_pairs = in_pairs && is_centered && Count <= 256 >> Bits;

  /// The number of vectors of products that are added in 16 bits, out of `Count`.
  template <int Count>
  static constexpr int pairs_at_once = is_centered_in_pairs<Count> ? Count : std::clamp(128 >> Bits, 1, Count);

  /// The start of a centered sum of `Count` vectors. `front` and `back` are the sums of the activations that meet the
  /// first two and the last two bytes of a lane.
  template <int Count>
  static HWY_INLINE std::int32_t centered_start(int front, int back, int zero_level) {
    if constexpr (is_centered_in_pairs<Count>) return -zero_level * back * 0x1'0000 + ((-zero_level * front) & 0xFFFF);
    return -zero_level * (front + back);
  }

  /// Sets `sums[r][v]` to `starts(r, v)` plus the sum, over `i` below `Count`, of the dot products of the prepared
  /// `levels(v, i)` with `activations(r, i)`. `Count` is at most 8.
  template <int Count, int Rows, int Vectors, class Levels, class Activations, class Starts>
  static HWY_INLINE void sum(const Levels& levels, const Activations& activations, const Starts& starts,
                             Quads (&sums)[Rows][Vectors]) {
    constexpr int at_once = pairs_at_once<Count>;
    constexpr bool starts_pairs = is_centered_in_pairs<Count>;
    Quads pairs[Rows][Vectors];
    KILN_UNROLLED
    for (int index = 0; index < Count; ++index) {
      decltype(levels(0, 0)) own[Vectors];
      KILN_UNROLLED
      for (int v = 0; v < Vectors; ++v) {
        own[v] = levels(v, index);
        if constexpr (is_x86_vector && Rows > 1) keep_in_register(own[v]);
      }
      KILN_UNROLLED
      for (int r = 0; r < Rows; ++r) {
        const Quads shared = activations(r, index);
        KILN_UNROLLED
        for (int v = 0; v < Vectors; ++v) {
          Quads& total = sums[r][v];
          if (index == 0) total = starts_pairs ? splat<std::int32_t>(0) : starts(r, v);
          if constexpr (in_pairs) {
            Quads& pair = pairs[r][v];
            if (index % at_once == 0) pair = starts_pairs ? starts(r, v) : splat<std::int32_t>(0);
            if constexpr (Bits == 8) {
              pair = signed_pairs(own[v], shared);
            } else {
              pair = add_pairs(pair, own[v], shared);
            }
            keep_in_register(pair);
            if ((index + 1) % at_once != 0) continue;
            total = total + quads_of_pairs(pair);
            keep_in_register(total);
          } else {
            total = add_quads<HasDot, /*IsSymmetric=*/true>(total, own[v], shared);
          }
        }
      }
    }
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
