// Loads and shuffles for the step readers, in whose vectors each 128 bits belong to a different group of weights.
//
// Several of these helpers take a function of the group's index. It must become a constant when it is inlined, so that
// only the instructions for its actual values remain.
#if defined(KILN_GROUP_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_GROUP_LANES_INL_H
#undef KILN_GROUP_LANES_INL_H
#else
#define KILN_GROUP_LANES_INL_H
#endif

#include <algorithm>
#include <array>
#include <cstdint>

#include "backend/cpu/quantized/int8_dot-inl.h"
#include "core/quantization/block_formats.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

inline constexpr int step_groups = lanes<float> / 4;

/// Adding this to an index for `TableLookupBytesOr0` zeroes the three upper bytes of the lane.
inline constexpr auto zero_but_lowest = static_cast<std::int32_t>(0x8080'8000U);

template <class T, class From>
HWY_INLINE Vector<T> as_lanes(From vector) {
  return hn::BitCast(Tag<T>(), vector);
}

template <class From>
HWY_INLINE Quads as_quads(From vector) {
  return as_lanes<std::int32_t>(vector);
}

/// Within each group, replaces `two[0]` by the lanes of the lower halves of both vectors in turn, and `two[1]` by those
/// of the upper halves.
template <class T>
HWY_INLINE void interleave(Quads* two) {
  const Vector<T> first = as_lanes<T>(two[0]);
  const Vector<T> second = as_lanes<T>(two[1]);
  two[0] = as_quads(hn::InterleaveLower(Tag<T>(), first, second));
  two[1] = as_quads(hn::InterleaveUpper(Tag<T>(), first, second));
}

template <class Value>
HWY_INLINE Quads by_lane(const Value& value) {
  HWY_ALIGN std::int32_t values[lanes<float>];
  KILN_UNROLLED
  for (int lane = 0; lane < lanes<float>; ++lane) values[lane] = value(lane);
  return load(values);
}

template <class Value>
HWY_INLINE Quads by_group(const Value& value) {
  return by_lane([&](int lane) { return value(lane / 4); });
}

/// Shifts the lanes of each group right by `amount(group)`. Bits move across the bytes of a lane, so callers mask the
/// result.
template <class Amount>
HWY_INLINE Quads shift_by_group(Quads quads, const Amount& amount) {
  return amount(0) == amount(step_groups - 1) ? hn::ShiftRightSame(quads, amount(0)) : quads >> by_group(amount);
}

/// Loads sixteen bytes for each group, from `bytes + offset(group)`.
template <class Offset>
HWY_INLINE Quads load_by_group(const std::uint8_t* bytes, const Offset& offset) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  const auto one = [&](int group)
                       HWY_ATTR { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes + offset(group))); };
  const auto two = [&](int group) HWY_ATTR {
    if (offset(group + 1) == offset(group) + 16)
      return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes + offset(group)));
    return offset(group) == offset(group + 1)
               ? _mm256_broadcastsi128_si256(one(group))
               : _mm256_inserti128_si256(_mm256_castsi128_si256(one(group)), one(group + 1), 1);
  };
#if HWY_TARGET == HWY_AVX3
  if (offset(0) == offset(3)) return Quads{_mm512_maskz_broadcast_i32x4(0xFFFF, one(0))};
  return Quads{_mm512_inserti32x8(_mm512_castsi256_si512(two(0)), two(2), 1)};
#else
  return Quads{two(0)};
#endif
#else
  return load_quads(bytes + offset(0));
#endif
}

/// Loads sixteen bytes for each group, at a distance that need not be a constant.
template <class D = Tag<std::uint8_t>>
HWY_INLINE auto load_parts(const std::uint8_t* bytes, std::int64_t stride) {
  constexpr std::int64_t parts = hn::MaxLanes(D()) / 16;
  if constexpr (parts == 1) {
    return hn::LoadU(D(), bytes);
  } else {
    return hn::Combine(D(), load_parts<hn::Half<D>>(bytes + parts / 2 * stride, stride),
                       load_parts<hn::Half<D>>(bytes, stride));
  }
}

/// The reverse, for a vector of bytes.
template <class D = Tag<std::uint8_t>>
HWY_INLINE void store_parts(hn::Vec<D> vector, std::uint8_t* bytes, std::int64_t stride) {
  constexpr std::int64_t parts = hn::MaxLanes(D()) / 16;
  if constexpr (parts == 1) {
    hn::StoreU(vector, D(), bytes);
  } else {
    store_parts<hn::Half<D>>(hn::LowerHalf(hn::Half<D>(), vector), bytes, stride);
    store_parts<hn::Half<D>>(hn::UpperHalf(hn::Half<D>(), vector), bytes + parts / 2 * stride, stride);
  }
}

HWY_INLINE Quads load_for_all_groups(const std::uint8_t* bytes) {
  return load_by_group(bytes, [](int) { return 0; });
}

/// Loads 32 bytes for each group from `bytes + offset(group)`, with the first half of each span of them in `two[0]`.
template <int Span, class Offset>
HWY_INLINE void load_step(const std::uint8_t* bytes, const Offset& offset, Quads* two) {
  two[0] = load_by_group(bytes, offset);
  two[1] = load_by_group(bytes + 16, offset);
  if constexpr (Span == 16) interleave<std::uint64_t>(two);
}

/// Loads 32 bytes for each group, with the groups `stride` apart. The first sixteen go to `halves[0]`, and the others
/// to `halves[1]`.
HWY_INLINE void load_halves(const std::uint8_t* bytes, int stride, Quads* halves) {
#if HWY_TARGET == HWY_AVX3
  const auto two = [&](int group) HWY_ATTR {
    const auto* first = reinterpret_cast<const __m256i*>(bytes + std::ptrdiff_t{group} * stride);
    const auto* second = reinterpret_cast<const __m256i*>(bytes + std::ptrdiff_t{group + 1} * stride);
    return stride == 32
               ? _mm512_loadu_si512(first)
               : _mm512_inserti32x8(_mm512_castsi256_si512(_mm256_loadu_si256(first)), _mm256_loadu_si256(second), 1);
  };
  halves[0] = Quads{_mm512_maskz_shuffle_i64x2(0xFF, two(0), two(2), 0x88)};
  halves[1] = Quads{_mm512_maskz_shuffle_i64x2(0xFF, two(0), two(2), 0xDD)};
#else
  halves[0] = load_by_group(bytes, [&](int group) { return group * stride; });
  halves[1] = load_by_group(bytes, [&](int group) { return group * stride + 16; });
#endif
}

HWY_INLINE void split_nibbles(Quads both, Quads* two) {
  two[0] = hn::And(both, each_byte(15));
  two[1] = hn::And(hn::ShiftRight<4>(both), each_byte(15));
}

/// Splits bytes into the levels of the `Format::codes` that their nibbles choose.
template <class Format>
HWY_INLINE void look_up_nibbles(Quads both, Quads* two) {
  // The products take 8-bit levels as signed bytes on some targets. The compiler then cancels the two changes of sign.
  constexpr int later = Format::bits == 8 ? 128 : 0;
  static constexpr auto table = [] {
    std::array<std::uint8_t, 16> levels = {};
    std::ranges::transform(Format::codes, levels.begin(),
                           [](int code) { return static_cast<std::uint8_t>(code + Format::bias - later); });
    return levels;
  }();
  split_nibbles(both, two);
  KILN_UNROLLED
  for (int i = 0; i < 2; ++i) {
    two[i] = hn::Xor(hn::TableLookupBytes(load_for_all_groups(table.data()), two[i]), each_byte(later));
  }
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// Fills the 32-bit lanes from `First` to `First + Count`, of the 256 bits that hold them. A broadcast from memory and
/// a blend are faster than an insertion, and on most processors than a gather instruction.
template <class T, int Each, int First, int Count, class Address>
HWY_INLINE __m256i blend_broadcasts(const Address& address) {
  if constexpr (Count > Each) {
    constexpr int upper = ((1 << (Count / 2)) - 1) << (First % 8 + Count / 2);
    const __m256i low = blend_broadcasts<T, Each, First, Count / 2>(address);
    const __m256i high = blend_broadcasts<T, Each, First + Count / 2, Count / 2>(address);
    return _mm256_blend_epi32(low, high, upper);
  } else {
    // The compiler would move an integer through a general register.
    __m256i all;
    if constexpr (sizeof(T) == 8) {
      asm("vpbroadcastq %1, %0" : "=x"(all) : "m"(*address(First / Each)));
    } else {
      asm("vpbroadcastd %1, %0" : "=x"(all) : "m"(*address(First / Each)));
    }
    return all;
  }
}
#endif

/// Fills a vector with `*address(0)`, `*address(1)` and so on, each of them `Repeats` times.
template <class T, int Repeats = 1, class Address>
HWY_INLINE Quads gather_lanes(const Address& address) {
  [[maybe_unused]] constexpr int each = Repeats * sizeof(T) / 4;
#if HWY_TARGET == HWY_AVX3
  return Quads{_mm512_inserti32x8(_mm512_castsi256_si512(blend_broadcasts<T, each, 0, 8>(address)),
                                  blend_broadcasts<T, each, 8, 8>(address), 1)};
#elif HWY_TARGET == HWY_AVX2
  return Quads{blend_broadcasts<T, each, 0, 8>(address)};
#else
  HWY_ALIGN T values[lanes<T>];
  KILN_UNROLLED
  for (int lane = 0; lane < lanes<T>; ++lane) values[lane] = *address(lane / Repeats);
  return as_quads(load(values));
#endif
}

template <int Repeats, class Address>
HWY_INLINE Vector<float> gather_scales(const Address& address) {
  return as_lanes<float>(gather_lanes<float, Repeats>(address));
}

/// Broadcasts one f16 to every lane, as f32.
HWY_INLINE Vector<float> splat_half(const std::uint8_t* bytes) {
#if HWY_TARGET == HWY_AVX3
  return Vector<float>{_mm512_maskz_cvtph_ps(0xFFFF, _mm256_set1_epi16(block_formats::stored_at<std::int16_t>(bytes)))};
#elif HWY_TARGET == HWY_AVX2
  return Vector<float>{_mm256_cvtph_ps(_mm_set1_epi16(block_formats::stored_at<std::int16_t>(bytes)))};
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
  return splat<float>(block_formats::stored_at<__fp16>(bytes));
#else
  return splat(block_formats::half_at(bytes));
#endif
}

/// Broadcasts the f16 at `Offset` in each group's block to the lanes of that group.
template <int BlockBytes, int Offset>
HWY_INLINE Vector<float> half_of_each_block(const std::uint8_t* blocks) {
#if HWY_TARGET == HWY_AVX3
  constexpr int second = HWY_MIN(64, 4 * BlockBytes - 64);
  const Quads words = by_lane([](int lane) {
    const int byte = lane % 8 / 2 * BlockBytes + Offset;
    return (byte < 64 ? byte : byte - second + 64) / 2 * 0x1'0001;
  });
  const __m512i first = _mm512_loadu_si512(blocks);
  const __m512i halves = 3 * BlockBytes + Offset < 64
                             ? _mm512_permutexvar_epi16(words.raw, first)
                             : _mm512_permutex2var_epi16(first, words.raw, _mm512_loadu_si512(blocks + second));
  return Vector<float>{_mm512_maskz_cvtph_ps(0xFFFF, hn::LowerHalf(Quads{halves}).raw)};
#elif HWY_TARGET == HWY_AVX2
  const auto repeated = [&](int offset) HWY_ATTR {
    return _mm_set1_epi16(block_formats::stored_at<std::int16_t>(blocks + offset));
  };
  return Vector<float>{_mm256_cvtph_ps(_mm_blend_epi32(repeated(Offset), repeated(BlockBytes + Offset), 0xC))};
#else
  return splat_half(blocks + Offset);
#endif
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
