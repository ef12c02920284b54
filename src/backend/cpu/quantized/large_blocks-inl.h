// Loads the levels and the scales of the formats with blocks of 256 into vectors, but for those that have a grid.
#if defined(KILN_LARGE_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_LARGE_BLOCKS_INL_H
#undef KILN_LARGE_BLOCKS_INL_H
#else
#define KILN_LARGE_BLOCKS_INL_H
#endif

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "backend/cpu/quantized/bit_fields-inl.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// A specialization is made from the address of a block, and has these functions:
///
/// - `levels<First>(two)` loads the two vectors of the step that starts at group `First` (step_readers-inl.h).
/// - `scales<SpanOf>(block, scales, offsets)` fills one vector of each if a span is a group, and two if it is half of
///   one. Lane `i` of vector `v` is for the span `SpanOf()(v, i)`.
template <class Format>
struct BlockLoader;

/// Returns `multiples` times `unit` times the f16 at `factor`. `unit` is a power of two, so the result is exact.
HWY_INLINE Vector<float> times_factor(Quads multiples, const std::uint8_t* factor, float unit) {
  return hn::ConvertTo(Tag<float>(), multiples) * (splat_half(factor) * splat(unit));
}

/// The same for the `Half` of each 32-bit lane of `pairs`, which is a signed multiple times 256.
template <int Half>
HWY_INLINE Vector<float> half_times_factor(Quads pairs, const std::uint8_t* factor, float unit) {
  return times_factor(Half == 0 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, splat<std::int32_t>(-0x1'0000)), factor,
                      unit * 0x1p-24F);
}

HWY_INLINE void both_times_factor(Quads pairs, const std::uint8_t* factor, float unit, Vector<float>* two) {
  two[0] = half_times_factor<0>(pairs, factor, unit);
  two[1] = half_times_factor<1>(pairs, factor, unit);
}

/// Returns 256 times the 6-bit numbers whose low four bits start at `Low()(lane)`, and the others at `High()(lane)`.
template <class T, int Size, class Low, class High>
HWY_INLINE Vector<T> load_six_bits(const std::uint8_t* block, Low low, High high) {
  return as_lanes<T>(hn::Or(load_fields<T, Size, 4, 8>(block, low), load_fields<T, Size, 2, 12>(block, high)));
}

/// Takes from every byte the field of `Width` bits that belongs to each group of a step, and puts it at bit `To`. The
/// step's first group has field number `First`. Only the constant shift differs between steps, so they share the other.
template <int First, int Width, int To>
HWY_INLINE Quads field_of_each_group(Quads bytes) {
  const Quads aligned = shift_by_group(bytes, [](int group) { return group * Width; });
  constexpr int from = First * Width;
  return hn::And(hn::ShiftLeft<std::max(To - from, 0)>(hn::ShiftRight<std::max(from - To, 0)>(aligned)),
                 each_byte(((1 << Width) - 1) << To));
}

/// Loads a step of levels that are stored as `block_formats::split_bit_pairs` reads them, and puts them at bit `To`.
template <int First, int Span, int To = 0>
HWY_INLINE void load_bit_pairs(const std::uint8_t* bytes, Quads* two) {
  load_step<Span>(bytes, [](int) { return First / 4 * 32; }, two);
  two[0] = field_of_each_group<First % 4, 2, To>(two[0]);
  two[1] = field_of_each_group<First % 4, 2, To>(two[1]);
}

template <>
struct BlockLoader<block_formats::Q2_K> {
  const std::uint8_t* bytes;

  template <int First>
  HWY_INLINE void levels(Quads* two) const {
    load_bit_pairs<First, 16>(bytes + 16, two);
  }

  template <class SpanOf>
  static HWY_INLINE void scales(const std::uint8_t* block, Vector<float>* scales, Vector<float>* offsets) {
    const Quads both =
        load_fields<std::uint16_t, 84, 8, 8>(block, [](int lane) { return 8 * SpanOf()(lane % 2, lane / 2); });
    // Each nibble is masked where it is, and the unit makes up for its position.
    const Quads second = hn::ShiftRight<16>(both);
    KILN_UNROLLED
    for (int v = 0; v < 2; ++v) {
      scales[v] = times_factor(hn::And(v == 0 ? both : second, splat<std::int32_t>(0x0F00)), block + 80, 0x1p-8F);
      offsets[v] = times_factor(hn::And(v == 0 ? both : second, splat<std::int32_t>(0xF000)), block + 82, -0x1p-12F);
    }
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
    two[0] = hn::Or(two[0], field_of_each_group<First, 1, 2>(thirds[0]));
    two[1] = hn::Or(two[1], field_of_each_group<First, 1, 2>(thirds[1]));
  }

  template <class SpanOf>
  static HWY_INLINE void scales(const std::uint8_t* block, Vector<float>* scales, Vector<float>* /*offsets*/) {
    const auto low = [](int lane) {
      const int s = SpanOf()(lane % 2, lane / 2);
      return 8 * (96 + s % 8) + s / 8 * 4;
    };
    const auto high = [](int lane) {
      const int s = SpanOf()(lane % 2, lane / 2);
      return 8 * (104 + s % 4) + s / 4 * 2;
    };
    const auto multiples = load_six_bits<std::int16_t, 110>(block, low, high) - splat<std::int16_t>(32 << 8);
    both_times_factor(as_quads(multiples), block + 108, 1, scales);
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
        two[i] = hn::Or(two[i], field_of_each_group<First, 1, 4>(load_for_all_groups(bytes + 16 + 16 * i)));
      }
    }
  }

  /// The multiples for the scales go to the even 16-bit lanes, and those for the offsets to the odd ones.
  template <class SpanOf>
  static HWY_INLINE void scales(const std::uint8_t* block, Vector<float>* scales, Vector<float>* offsets) {
    const auto low = [](int lane) {
      const int s = SpanOf()(0, lane / 2);
      return s < 4 ? 8 * (4 + lane % 2 * 4 + s) : 8 * (8 + s) + lane % 2 * 4;
    };
    const auto high = [](int lane) {
      const int s = SpanOf()(0, lane / 2);
      return 8 * (4 + lane % 2 * 4 + s % 4) + (s < 4 ? 4 : 6);
    };
    const Quads multiples = as_quads(load_six_bits<std::int16_t, 16>(block, low, high));
    *scales = half_times_factor<0>(multiples, block, 1);
    *offsets = half_times_factor<1>(multiples, block + 2, -1);
  }
};

template <>
struct BlockLoader<block_formats::Q6_K> {
  const std::uint8_t* bytes;

  template <int First>
  HWY_INLINE void levels(Quads* two) const {
    Quads tops[2];
    load_step<16>(bytes, [](int group) { return First / 4 * 64 + (First + group) % 2 * 32; }, two);
    load_bit_pairs<First, 16, 4>(bytes + 128, tops);
    KILN_UNROLLED
    for (int i = 0; i < 2; ++i) {
      const Quads low = shift_by_group(two[i], [](int group) { return (First + group) % 4 / 2 * 4; });
      two[i] = hn::Or(hn::And(low, each_byte(15)), tops[i]);
    }
  }

  template <class SpanOf>
  static HWY_INLINE void scales(const std::uint8_t* block, Vector<float>* scales, Vector<float>* /*offsets*/) {
    const auto bit = [](int lane) { return 8 * (192 + SpanOf()(lane % 2, lane / 2)); };
    both_times_factor(load_fields<std::uint16_t, 210, 8, 8>(block, bit), block + 208, 1, scales);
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
  static HWY_INLINE void scales(const std::uint8_t* block, Vector<float>* scales, Vector<float>* /*offsets*/) {
    const auto low = [](int lane) { return 32 + 4 * SpanOf()(0, lane); };
    const auto high = [](int lane) { return 16 + 2 * SpanOf()(0, lane); };
    *scales =
        times_factor(load_six_bits<std::int32_t, 16>(block, low, high) - splat<std::int32_t>(32 << 8), block, 0x1p-8F);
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
  static HWY_INLINE void scales(const std::uint8_t* block, Vector<float>* scales, Vector<float>* /*offsets*/) {
    *scales = splat_half(block + 52);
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
  static HWY_INLINE void scales(const std::uint8_t* block, Vector<float>* scales, Vector<float>* /*offsets*/) {
    *scales = splat_half(block + 64);
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
