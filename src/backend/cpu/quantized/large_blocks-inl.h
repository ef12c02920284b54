// Loads the levels and the scales of the formats with blocks of 256 into vectors, but for those that have a grid.
#if defined(KILN_LARGE_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_LARGE_BLOCKS_INL_H
#undef KILN_LARGE_BLOCKS_INL_H
#else
#define KILN_LARGE_BLOCKS_INL_H
#endif

#include <cstdint>

#include "backend/cpu/quantized/bit_fields-inl.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// A specialization is made from the address of a block, and has these functions:
///
/// - `levels<First>(two)` loads the two vectors of the step that starts at group `First` (step_readers-inl.h).
/// - `scales(block, span_of)` returns in each lane the scale of the span `span_of(lane)`, where `span_of` has no state.
///   `offsets` does the same for a format that has them.
template <class Format>
struct BlockLoader;

/// Returns `multiples` times `unit` times the f16 at `factor`. `unit` is a power of two, so the result is exact.
HWY_INLINE Vector<float> times_factor(Quads multiples, const std::uint8_t* factor, float unit) {
  return hn::ConvertTo(Tag<float>(), multiples) * (splat_half(factor) * splat(unit));
}

/// Returns 256 times the 6-bit numbers whose low four bits start at `Low()(lane)`, and the others at `High()(lane)`.
template <int Size, class Low, class High>
HWY_INLINE Quads load_six_bits(const std::uint8_t* block, Low low, High high) {
  return hn::Or(load_fields<std::uint32_t, Size, 4, 8>(block, low),
                load_fields<std::uint32_t, Size, 2, 12>(block, high));
}

/// Loads a step of levels that are stored as `block_formats::split_bit_pairs` reads them.
template <int First, int Span>
HWY_INLINE void load_bit_pairs(const std::uint8_t* bytes, Quads* two) {
  load_step<Span>(bytes, [](int) { return First / 4 * 32; }, two);
  KILN_UNROLLED
  for (int i = 0; i < 2; ++i) {
    two[i] = hn::And(shift_by_group(two[i], [](int group) { return (First + group) % 4 * 2; }), each_byte(3));
  }
}

template <>
struct BlockLoader<block_formats::Q2_K> {
  const std::uint8_t* bytes;

  template <int First>
  HWY_INLINE void levels(Quads* two) const {
    load_bit_pairs<First, 16>(bytes + 16, two);
  }

  template <class SpanOf>
  static HWY_INLINE Vector<float> scales(const std::uint8_t* block, SpanOf /*span_of*/) {
    const auto bit = [](int lane) { return 8 * SpanOf()(lane); };
    return times_factor(load_fields<std::uint32_t, 84, 4, 8>(block, bit), block + 80, 0x1p-8F);
  }

  template <class SpanOf>
  static HWY_INLINE Vector<float> offsets(const std::uint8_t* block, SpanOf /*span_of*/) {
    const auto bit = [](int lane) { return 8 * SpanOf()(lane) + 4; };
    return times_factor(load_fields<std::uint32_t, 84, 4, 12>(block, bit), block + 82, -0x1p-12F);
  }
};

template <>
struct BlockLoader<block_formats::Q3_K> {
  const std::uint8_t* bytes;

  template <int First>
  HWY_INLINE void levels(Quads* two) const {
    Quads thirds[2];
    load_step<16>(bytes, [](int) { return 0; }, thirds);
    load_bit_pairs<First, 16>(bytes + 32, two);
    KILN_UNROLLED
    for (int i = 0; i < 2; ++i) {
      constexpr int raised = First < 2 ? 2 : 0;
      const Quads third =
          shift_by_group(hn::ShiftLeft<raised>(thirds[i]), [](int group) { return First + group + raised - 2; });
      two[i] = hn::Or(two[i], hn::And(third, each_byte(4)));
    }
  }

  template <class SpanOf>
  static HWY_INLINE Vector<float> scales(const std::uint8_t* block, SpanOf /*span_of*/) {
    const auto low = [](int lane) { return 8 * (96 + SpanOf()(lane) % 8) + SpanOf()(lane) / 8 * 4; };
    const auto high = [](int lane) { return 8 * (104 + SpanOf()(lane) % 4) + SpanOf()(lane) / 4 * 2; };
    return times_factor(load_six_bits<110>(block, low, high) - splat<std::int32_t>(32 << 8), block + 108, 0x1p-8F);
  }
};

/// For Q4_K and Q5_K.
template <class Format>
  requires(std::is_base_of_v<block_formats::LargeBlock<Format::bits, Format::bytes>, Format>)
struct BlockLoader<Format> {
  const std::uint8_t* bytes;

  template <int First>
  HWY_INLINE void levels(Quads* two) const {
    load_step<32>(bytes, [](int group) { return Format::bytes - 128 + (First + group) / 2 * 32; }, two);
    KILN_UNROLLED
    for (int i = 0; i < 2; ++i) {
      two[i] = hn::And(shift_by_group(two[i], [](int group) { return (First + group) % 2 * 4; }), each_byte(15));
      if constexpr (Format::bits == 5) {
        const Quads fifths = hn::ShiftLeft<(First < 4 ? 4 : 0)>(load_for_all_groups(bytes + 16 + 16 * i));
        two[i] =
            hn::Or(two[i], hn::And(shift_by_group(fifths, [](int group) { return First % 4 + group; }), each_byte(16)));
      }
    }
  }

  template <class SpanOf>
  static HWY_INLINE Vector<float> scales(const std::uint8_t* block, SpanOf /*span_of*/) {
    return times_factor(multiples<0, SpanOf>(block), block, 0x1p-8F);
  }

  template <class SpanOf>
  static HWY_INLINE Vector<float> offsets(const std::uint8_t* block, SpanOf /*span_of*/) {
    return times_factor(multiples<1, SpanOf>(block), block + 2, -0x1p-8F);
  }

 private:
  template <int Kind, class SpanOf>
  static HWY_INLINE Quads multiples(const std::uint8_t* block) {
    const auto low = [](int lane) {
      const int s = SpanOf()(lane);
      return s < 4 ? 8 * (4 + 4 * Kind + s) : 8 * (8 + s) + 4 * Kind;
    };
    const auto high = [](int lane) { return 8 * (4 + 4 * Kind + SpanOf()(lane) % 4) + (SpanOf()(lane) < 4 ? 4 : 6); };
    return load_six_bits<16>(block, low, high);
  }
};

template <>
struct BlockLoader<block_formats::Q6_K> {
  const std::uint8_t* bytes;

  template <int First>
  HWY_INLINE void levels(Quads* two) const {
    Quads tops[2];
    load_step<16>(bytes, [](int group) { return First / 4 * 64 + (First + group) % 2 * 32; }, two);
    load_step<16>(bytes, [](int) { return 128 + First / 4 * 32; }, tops);
    KILN_UNROLLED
    for (int i = 0; i < 2; ++i) {
      constexpr int raised = First % 4 < 2 ? 4 : 0;
      const Quads low = shift_by_group(two[i], [](int group) { return (First + group) % 4 / 2 * 4; });
      // If a step has the fourth run together with the first, shifting left would push some of its bits out.
      const Quads top = step_groups == 4
                            ? hn::ShiftLeft<4>(shift_by_group(tops[i], [](int group) { return 2 * group; }))
                            : shift_by_group(hn::ShiftLeft<raised>(tops[i]),
                                             [](int group) { return (First + group) % 4 * 2 + raised - 4; });
      two[i] = hn::Or(hn::And(low, each_byte(15)), hn::And(top, each_byte(48)));
    }
  }

  template <class SpanOf>
  static HWY_INLINE Vector<float> scales(const std::uint8_t* block, SpanOf /*span_of*/) {
    const auto bit = [](int lane) { return 8 * (192 + SpanOf()(lane)); };
    // In the top byte of its lane, a multiple has its sign.
    return times_factor(hn::ShiftLeft<16>(load_fields<std::uint32_t, 210, 8, 8>(block, bit)), block + 208, 0x1p-24F);
  }
};

template <>
struct BlockLoader<block_formats::IQ4_XS> {
  const std::uint8_t* bytes;

  template <int First>
  HWY_INLINE void levels(Quads* two) const {
    look_up_nibbles<block_formats::IQ4_XS>(load_quads(bytes + 8 + 16 * First), two);
  }

  template <class SpanOf>
  static HWY_INLINE Vector<float> scales(const std::uint8_t* block, SpanOf /*span_of*/) {
    const auto low = [](int lane) { return 32 + 4 * SpanOf()(lane); };
    const auto high = [](int lane) { return 16 + 2 * SpanOf()(lane); };
    return times_factor(load_six_bits<16>(block, low, high) - splat<std::int32_t>(32 << 8), block, 0x1p-8F);
  }
};

template <>
struct BlockLoader<block_formats::TQ1_0> {
  const std::uint8_t* bytes;

  template <int First>
  HWY_INLINE void levels(Quads* two) const {
    two[0] = digits<First, 0>();
    two[1] = digits<First, 1>();
  }

  template <class SpanOf>
  static HWY_INLINE Vector<float> scales(const std::uint8_t* block, SpanOf /*span_of*/) {
    return splat_half(block + 52);
  }

 private:
  template <int First, int Half>
  HWY_INLINE Quads digits() const {
    // The block has sixteen pieces of sixteen levels. The last of them repeats four bytes.
    Quads stored = load_by_group(bytes, [](int group) {
      const int piece = 2 * (First + group) + Half;
      return piece < 10 ? 16 * Half : piece < 15 ? 32 : 36;
    });
    if constexpr (First + step_groups == 8 && Half == 1) {
      stored = hn::TableLookupBytes(stored, by_lane([](int lane) {
                                      return 0x0302'0100 + 0x0404'0404 * (lane / 4 == step_groups - 1 ? 3 : lane % 4);
                                    }));
    }
    const auto powers = [](int shift) HWY_ATTR {
      return as_lanes<std::uint16_t>(by_lane([&](int lane) {
        constexpr std::uint32_t of_three[] = {1, 3, 9, 27, 81};
        const int piece = 2 * (First + lane / 4) + Half;
        const int digit = piece < 10 ? piece / 2 : piece < 15 ? piece - 10 : lane % 4;
        return static_cast<std::int32_t>((of_three[digit] << shift) * 0x1'0001);
      }));
    };
    // There is no multiplication of bytes, so the even and the odd ones are each taken in the top of 16 bits.
    const auto pairs = as_lanes<std::uint16_t>(stored);
    const auto top = splat<std::uint16_t>(0xFF00);
    const auto even = hn::MulHigh(pairs * powers(8), splat<std::uint16_t>(3));
    const auto odd = hn::MulHigh(hn::And(pairs, top) * powers(0), splat<std::uint16_t>(3 << 8));
    return as_quads(hn::Or(even, hn::And(odd, top)));
  }
};

template <>
struct BlockLoader<block_formats::TQ2_0> {
  const std::uint8_t* bytes;

  template <int First>
  HWY_INLINE void levels(Quads* two) const {
    load_bit_pairs<First, 32>(bytes, two);
  }

  template <class SpanOf>
  static HWY_INLINE Vector<float> scales(const std::uint8_t* block, SpanOf /*span_of*/) {
    return splat_half(block + 64);
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
