// Loads the stored bytes of several columns of weights, so that each 32-bit lane of a vector belongs to one column.
#if defined(KILN_COLUMN_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_COLUMN_LANES_INL_H
#undef KILN_COLUMN_LANES_INL_H
#else
#define KILN_COLUMN_LANES_INL_H
#endif

#include <cstdint>
#include <utility>

#include "backend/cpu/quantized/int8_dot-inl.h"
#include "backend/cpu/quantized/quantized_kernels.h"
#include "core/quantization/block_fields.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

template <class T, class From>
HWY_INLINE Vector<T> as_lanes(From vector) {
  return hn::BitCast(Tag<T>(), vector);
}

template <class From>
HWY_INLINE Quads as_quads(From vector) {
  return as_lanes<std::int32_t>(vector);
}

/// Loads each 128-bit part of a vector from its `address(part)`.
template <class D = Tag<std::uint8_t>, int First = 0, class Address>
HWY_INLINE auto load_parts(const Address& address) {
  constexpr int parts = hn::MaxLanes(D()) / 16;
  if constexpr (parts == 1) {
    return hn::LoadU(D(), address(First));
  } else {
    return hn::Combine(D(), load_parts<hn::Half<D>, First + parts / 2>(address),
                       load_parts<hn::Half<D>, First>(address));
  }
}

/// Loads the same sixteen bytes into every part.
HWY_INLINE Quads load_for_all_parts(const void* bytes) {
#if HWY_TARGET == HWY_AVX3
  return Quads{_mm512_maskz_broadcast_i32x4(0xFFFF, _mm_loadu_si128(static_cast<const __m128i*>(bytes)))};
#elif HWY_TARGET == HWY_AVX2
  return Quads{_mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(bytes)))};
#else
  return load_quads(bytes);
#endif
}

/// Within each 128 bits, replaces `first` by the lanes of the lower halves of both vectors in turn, and `second` by
/// those of the upper halves.
template <class T>
HWY_INLINE void interleave(Quads& first, Quads& second) {
  const Vector<T> left = as_lanes<T>(first);
  const Vector<T> right = as_lanes<T>(second);
  first = as_quads(hn::InterleaveLower(Tag<T>(), left, right));
  second = as_quads(hn::InterleaveUpper(Tag<T>(), left, right));
}

/// Loads sixteen bytes from each `address(lane)`, and gives word `i` of them to that lane of `four[i]`.
template <class Address>
HWY_INLINE void load_words(const Address& address, Quads* four) {
  KILN_UNROLLED
  for (int i = 0; i < 4; ++i) four[i] = as_quads(load_parts([&](int part) { return address(4 * part + i); }));
  interleave<std::uint32_t>(four[0], four[1]);
  interleave<std::uint32_t>(four[2], four[3]);
  const Quads second = four[1];
  four[1] = four[2];
  four[2] = second;
  interleave<std::uint64_t>(four[0], four[1]);
  interleave<std::uint64_t>(four[2], four[3]);
}

/// Within each 128 bits, lane `i` of the result is the sum of the four lanes of `four[i]`.
HWY_INLINE Quads sum_words(Quads* four) {
  interleave<std::uint32_t>(four[0], four[1]);
  interleave<std::uint32_t>(four[2], four[3]);
  Quads front = four[0] + four[1];
  Quads back = four[2] + four[3];
  interleave<std::uint64_t>(front, back);
  return front + back;
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// Fills the 32-bit lanes from `First` to `First + Count`, of the 256 bits that hold them. A broadcast from memory and
/// a blend are faster than an insertion, and on most processors than a gather instruction.
template <class T, int First, int Count, class Address>
HWY_INLINE __m256i blend_broadcasts(const Address& address) {
  constexpr int each = sizeof(T) / 4;
  if constexpr (Count > each) {
    constexpr int upper = ((1 << (Count / 2)) - 1) << (First % 8 + Count / 2);
    const __m256i low = blend_broadcasts<T, First, Count / 2>(address);
    const __m256i high = blend_broadcasts<T, First + Count / 2, Count / 2>(address);
    return _mm256_blend_epi32(low, high, upper);
  } else {
    // The compiler would move an integer through a general register.
    __m256i all;
    if constexpr (each == 2) {
      asm("vpbroadcastq %1, %0" : "=x"(all) : "m"(*address(First / each)));
    } else {
      asm("vpbroadcastd %1, %0" : "=x"(all) : "m"(*address(First / each)));
    }
    return all;
  }
}

template <int First, class Bits, int... Lane>
HWY_INLINE __m128i insert_halves(const Bits& bits, std::integer_sequence<int, Lane...> /*lanes*/) {
  __m128i eight = _mm_setzero_si128();
  ((eight = _mm_insert_epi16(eight, bits(First + Lane), Lane)), ...);
  return eight;
}

template <class Byte, int... Lane>
HWY_INLINE __m128i insert_bytes(const Byte& byte, std::integer_sequence<int, Lane...> /*lanes*/) {
  __m128i all = _mm_setzero_si128();
  ((all = _mm_insert_epi8(all, byte(Lane), Lane)), ...);
  return all;
}
#endif

/// Fills a vector with `*address(0)`, `*address(1)` and so on.
template <class T, class Address>
HWY_INLINE Vector<T> gather_lanes(const Address& address) {
#if HWY_TARGET == HWY_AVX3
  const __m256i low = blend_broadcasts<T, 0, 8>(address);
  const __m256i high = blend_broadcasts<T, 8, 8>(address);
  return as_lanes<T>(Quads{_mm512_inserti32x8(_mm512_castsi256_si512(low), high, 1)});
#elif HWY_TARGET == HWY_AVX2
  return as_lanes<T>(Quads{blend_broadcasts<T, 0, 8>(address)});
#else
  HWY_ALIGN T values[lanes<T>];
  KILN_UNROLLED
  for (int lane = 0; lane < lanes<T>; ++lane) values[lane] = *address(lane);
  return load(values);
#endif
}

/// Gives the two words of each 64-bit `*address(lane)` to that lane of `two[0]` and `two[1]`.
template <class Address>
HWY_INLINE void gather_word_pairs(const Address& address, Quads* two) {
  const auto half = [&](int first) HWY_ATTR {
    return as_lanes<float>(gather_lanes<std::uint64_t>([&](int i) { return address(i / 2 * 4 + first + i % 2); }));
  };
  const Floats front = half(0);
  const Floats back = half(2);
#if HWY_TARGET == HWY_AVX3
  two[0] = as_quads(Floats{_mm512_maskz_shuffle_ps(0xFFFF, front.raw, back.raw, 0x88)});
  two[1] = as_quads(Floats{_mm512_maskz_shuffle_ps(0xFFFF, front.raw, back.raw, 0xDD)});
#elif HWY_TARGET == HWY_AVX2
  two[0] = as_quads(Floats{_mm256_shuffle_ps(front.raw, back.raw, 0x88)});
  two[1] = as_quads(Floats{_mm256_shuffle_ps(front.raw, back.raw, 0xDD)});
#else
  two[0] = hn::ConcatEven(Tag<std::int32_t>(), as_quads(back), as_quads(front));
  two[1] = hn::ConcatOdd(Tag<std::int32_t>(), as_quads(back), as_quads(front));
#endif
}

/// Gives each lane the f16 whose bits are `bits(lane)`.
template <class Bits>
HWY_INLINE Floats gather_halves(const Bits& bits) {
  [[maybe_unused]] constexpr std::make_integer_sequence<int, 8> eight;
#if HWY_TARGET == HWY_AVX3
  return Floats{
      _mm512_maskz_cvtph_ps(0xFFFF, _mm256_setr_m128i(insert_halves<0>(bits, eight), insert_halves<8>(bits, eight)))};
#elif HWY_TARGET == HWY_AVX2
  return Floats{_mm256_cvtph_ps(insert_halves<0>(bits, eight))};
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
  const uint16x4_t halves = {bits(0), bits(1), bits(2), bits(3)};
  return Floats(vcvt_f32_f16(vreinterpret_f16_u16(halves)));
#else
  HWY_ALIGN float values[lanes<float>];
  for (int lane = 0; lane < lanes<float>; ++lane) values[lane] = from_f16_bits(bits(lane));
  return load(values);
#endif
}

/// One block in each of a vector's columns.
struct ColumnBlocks {
  const std::uint8_t* columns[lanes<float>];
  std::int64_t offset;

  HWY_INLINE const std::uint8_t* block(int lane) const { return columns[lane] + offset; }

  /// Keeps a compiler that sees the offset advance from advancing a pointer for each column instead.
  HWY_INLINE void hide_offset() {
    std::int64_t copy = offset;
    asm("" : "+r"(copy));
    offset = copy;
  }

  /// Loads `Count` words from byte `first` on. `Count` is a multiple of four.
  template <int Count>
  HWY_INLINE void load(int first, Quads (&words)[Count]) const {
    KILN_UNROLLED
    for (int i = 0; i < Count; i += 4) load_words([&](int lane) { return block(lane) + first + 4 * i; }, words + i);
  }

  HWY_INLINE Quads signed_bytes_at(std::int64_t first) const {
    const std::int64_t at = offset + first;
    const auto byte = [&](int lane) { return static_cast<std::int8_t>(columns[lane][at]); };
#if HWY_TARGET == HWY_AVX3
    return Quads{_mm512_maskz_cvtepi8_epi32(0xFFFF, insert_bytes(byte, std::make_integer_sequence<int, 16>()))};
#elif HWY_TARGET == HWY_AVX2
    return Quads{_mm256_cvtepi8_epi32(insert_bytes(byte, std::make_integer_sequence<int, 8>()))};
#else
    HWY_ALIGN const std::int32_t four[] = {byte(0), byte(1), byte(2), byte(3)};
    return hn::Load(Tag<std::int32_t>(), four);
#endif
  }

  HWY_INLINE Floats halves_at(int first) const {
    return gather_halves([&](int lane) { return block_formats::stored_at<std::uint16_t>(block(lane) + first); });
  }
};

/// The first block of each `column(lane)`.
template <class Column>
HWY_INLINE ColumnBlocks blocks_of_columns(const PackedColumns& weights, const Column& column) {
  ColumnBlocks blocks = {};
  KILN_UNROLLED
  for (int lane = 0; lane < lanes<float>; ++lane) {
    blocks.columns[lane] = reinterpret_cast<const std::uint8_t*>(weights.bytes) + column(lane) * weights.stride;
  }
  return blocks;
}

/// Copies byte `i` of each word to all four.
HWY_INLINE Quads repeat_byte(Quads words, int i) {
  HWY_ALIGN std::int32_t indices[lanes<float>];
  KILN_UNROLLED
  for (int lane = 0; lane < lanes<float>; ++lane) indices[lane] = (lane % 4 * 4 + i) * 0x0101'0101;
  return hn::TableLookupBytes(words, load(indices));
}

/// Replaces each byte, which is below 16, by that entry of `table`.
HWY_INLINE Quads look_up_bytes(const std::uint8_t* table, Quads indices) {
  return hn::TableLookupBytes(load_for_all_parts(table), indices);
}

/// Shifts each word so that its bit `from` lands at bit `to`, and keeps only the bits of `mask`.
HWY_INLINE Quads move_bits(Quads words, int from, int to, std::uint32_t mask) {
  const auto bits = as_lanes<std::uint32_t>(words);
  const auto moved = from >= to ? hn::ShiftRightSame(bits, from - to) : hn::ShiftLeftSame(bits, to - from);
  return as_quads(hn::And(moved, splat(mask)));
}

/// Takes `width` bits of each word from bit `from` on, and puts them at bit `to`.
HWY_INLINE Quads word_field(Quads words, int from, int width, int to = 0) {
  return move_bits(words, from, to, ((1U << width) - 1) << to);
}

/// The same in each byte.
HWY_INLINE Quads byte_fields(Quads words, int from, int width, int to = 0) {
  return move_bits(words, from, to, (((1U << width) - 1) << to) * 0x0101'0101);
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
