// For each quantized format, a reader that loads the stored weights straight into vectors for GEMV.
//
// A *step* is as many groups as a vector has 128-bit parts. It is held in two vectors: the first sixteen levels of each
// group in one, and the other sixteen in the second. The products of the two can then be added as integers, and for a
// 4-bit format the two vectors are the two nibbles of the same bytes. A reader takes one *unit* at a time, which is the
// smallest number of whole steps that is also a number of whole blocks.
//
// A format does not have to have a reader. Without one, it uses the GEMM kernel even for a single row, which is slower.
#if defined(KILN_QUANTIZED_GEMV_READERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_QUANTIZED_GEMV_READERS_INL_H
#undef KILN_QUANTIZED_GEMV_READERS_INL_H
#else
#define KILN_QUANTIZED_GEMV_READERS_INL_H
#endif

#include "backend/cpu/quantized/group_lanes-inl.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// The levels, scales and shifts of one step.
struct StepWeights {
  Quads levels[2];
  /// If a span is half of a group, each half has its own entry. Otherwise the second entry is not used.
  Vector<float> scales[2];
  Vector<float> shifts[2];
};

/// The addresses of one unit. Only the plain integer formats use `scales` and `shifts`, since blocks hold their own.
struct Unit {
  const std::uint8_t* bytes;
  const float* scales;
  const float* shifts;
  /// The super-block scales of a block of 256, by which the scales and offsets of its spans are multiplied. A reader
  /// that needs them has a function `read_factors`.
  Vector<float> factors[2];
};

HWY_INLINE void split_nibbles(Quads both, Quads* halves) {
  halves[0] = hn::And(both, each_byte(15));
  halves[1] = hn::And(hn::ShiftRight<4>(both), each_byte(15));
}

/// A specialization has `read<First>(unit)`, which returns the step that starts at group `First` of a unit.
template <class Format>
struct StepReader {};

/// The reader for plain int8 and int4 weights.
template <int Bits, int Span>
struct IntegerReader {
  static constexpr bool has_separate_scales = true;
  static constexpr int unit_groups = step_groups;
  static constexpr int unit_bytes = step_groups * 4 * Bits;

  template <int First>
  static HWY_INLINE StepWeights read(const Unit& unit) {
    StepWeights some = {};
    if constexpr (Bits == 8) {
      load_halves(unit.bytes, 32, some.levels);
      for (Quads& half : some.levels) half = hn::Xor(half, each_byte(128));
    } else {
      split_nibbles(hn::Xor(load_quads(unit.bytes), each_byte(0x88)), some.levels);
      const Tag<std::uint8_t> bytes;
      const auto even = hn::BitCast(bytes, some.levels[0]);
      const auto odd = hn::BitCast(bytes, some.levels[1]);
      some.levels[0] = hn::BitCast(Tag<std::int32_t>(), hn::InterleaveLower(bytes, even, odd));
      some.levels[1] = hn::BitCast(Tag<std::int32_t>(), hn::InterleaveUpper(bytes, even, odd));
    }
    for (int s = 0; s < 32 / Span; ++s) {
      const auto lane = by_group([&](int group) { return group * (32 / Span) + s; });
      some.scales[s] = hn::TableLookupLanes(load(unit.scales), hn::IndicesFromVec(Tag<float>(), lane));
      some.shifts[s] = hn::TableLookupLanes(load(unit.shifts), hn::IndicesFromVec(Tag<float>(), lane));
    }
    return some;
  }
};

/// The reader for the formats with blocks of 32 weights.
template <class Format>
  requires(std::is_base_of_v<block_formats::SmallBlock<Format::bits, Format::bytes, Format::has_offsets>, Format>)
struct StepReader<Format> {
  static constexpr bool has_separate_scales = false;
  static constexpr int unit_groups = step_groups;
  static constexpr int unit_bytes = step_groups * Format::bytes;

  template <int First>
  static HWY_INLINE StepWeights read(const Unit& unit) {
    const auto sixteen_at = [&](int offset) HWY_ATTR {
      return load_by_group(unit.bytes, [&](int group) { return group * Format::bytes + offset; });
    };
    StepWeights some = {};
    if constexpr (Format::bits == 8) {
      load_halves(unit.bytes + 2, Format::bytes, some.levels);
      for (Quads& half : some.levels) half = hn::Xor(half, each_byte(128));
    } else {
      split_nibbles(sixteen_at(Format::bytes - 16), some.levels);
    }
    if constexpr (Format::bits == 5) {
      const Quads fifths = sixteen_at(Format::bytes - 20);
      const Tag<std::uint8_t> bytes;
      const auto bit = hn::BitCast(bytes, splat<std::uint64_t>(0x8040'2010'0804'0201U));
      for (int half = 0; half < 2; ++half) {
        const Quads byte = by_lane([&](int lane) { return (2 * half + lane % 4 / 2) * 0x0101'0101; });
        const auto is_set = hn::TestBit(hn::BitCast(bytes, hn::TableLookupBytes(fifths, byte)), bit);
        some.levels[half] = hn::Or(
            some.levels[half], hn::BitCast(Tag<std::int32_t>(), hn::IfThenElseZero(is_set, splat<std::uint8_t>(16))));
      }
    }
    some.scales[0] = half_of_each_block<Format::bytes, 0>(unit.bytes);
    some.shifts[0] =
        Format::has_offsets ? half_of_each_block<Format::bytes, 2>(unit.bytes) : splat<float>(Format::bias);
    return some;
  }
};

/// The reader for Q4_K and Q5_K.
template <class Format>
  requires(std::is_base_of_v<block_formats::LargeBlock<Format::bits, Format::bytes>, Format>)
struct StepReader<Format> {
  static constexpr bool has_separate_scales = false;
  static constexpr int unit_groups = 8;
  static constexpr int unit_bytes = Format::bytes;

  static HWY_INLINE void read_factors(Unit& unit) {
    unit.factors[0] = splat_half(unit.bytes);
    unit.factors[1] = hn::Neg(splat_half(unit.bytes + 2));
  }

  template <int First>
  static HWY_INLINE StepWeights read(const Unit& unit) {
    StepWeights some = {};
    KILN_UNROLLED
    for (int half = 0; half < 2; ++half) {
      const Quads both = load_by_group(
          unit.bytes, [&](int group) { return Format::bytes - 128 + (First + group) / 2 * 32 + 16 * half; });
      some.levels[half] =
          hn::And(shift_by_group(both, [](int group) { return (First + group) % 2 * 4; }), each_byte(15));
      if constexpr (Format::bits == 5) {
        const Quads fifths = shift_by_group(load_by_group(unit.bytes, [&](int) { return 16 + 16 * half; }),
                                            [](int group) { return First + group; });
        some.levels[half] = hn::Or(some.levels[half], hn::And(hn::ShiftLeft<4>(fifths), each_byte(16)));
      }
    }
    const Quads head = load_by_group(unit.bytes, [](int) { return 0; });
    const auto byte_at = [&](int offset) HWY_ATTR {
      return hn::TableLookupBytesOr0(head,
                                     by_group([&](int group) { return zero_but_lowest + offset + First + group; }));
    };
    const auto multiple = [&](int kind) HWY_ATTR {
      if constexpr (First < 4) return hn::And(byte_at(4 + 4 * kind), splat<std::int32_t>(63));
      const Quads low = kind == 0 ? hn::And(byte_at(8), splat<std::int32_t>(15)) : hn::ShiftRight<4>(byte_at(8));
      return hn::Or(low, hn::And(hn::ShiftRight<2>(byte_at(4 * kind)), splat<std::int32_t>(48)));
    };
    some.scales[0] = hn::ConvertTo(Tag<float>(), multiple(0)) * unit.factors[0];
    some.shifts[0] = hn::ConvertTo(Tag<float>(), multiple(1)) * unit.factors[1];
    return some;
  }
};

template <>
struct StepReader<block_formats::Q6_K> {
  static constexpr bool has_separate_scales = false;
  static constexpr int unit_groups = 8;
  static constexpr int unit_bytes = block_formats::Q6_K::bytes;

  /// The factor 2^-24 makes up for `read`, which leaves each span's integer scale in the top byte of its lane.
  static HWY_INLINE void read_factors(Unit& unit) { unit.factors[0] = splat_half(unit.bytes + 208) * splat(0x1p-24F); }

  template <int First>
  static HWY_INLINE StepWeights read(const Unit& unit) {
    StepWeights some = {};
    const Quads multiples = load_by_group(unit.bytes, [](int) { return 192; });
    KILN_UNROLLED
    for (int half = 0; half < 2; ++half) {
      const Quads low = shift_by_group(
          load_by_group(unit.bytes, [&](int group) { return First / 4 * 64 + (First + group) % 2 * 32 + 16 * half; }),
          [](int group) { return (First + group) % 4 / 2 * 4; });
      const Quads high =
          shift_by_group(load_by_group(unit.bytes, [&](int) { return 128 + First / 4 * 32 + 16 * half; }),
                         [](int group) { return (First + group) % 4 * 2; });
      some.levels[half] = hn::Or(hn::And(low, each_byte(15)), hn::And(hn::ShiftLeft<4>(high), each_byte(48)));
      // Putting a span's int8 scale in the top byte of its lane keeps its sign without a shift.
      const Quads on_top = hn::TableLookupBytesOr0(
          multiples, by_group([&](int group) { return ((2 * (First + group) + half) << 24) + 0x80'8080; }));
      some.scales[half] = hn::ConvertTo(Tag<float>(), on_top) * unit.factors[0];
      some.shifts[half] = splat<float>(block_formats::Q6_K::bias);
    }
    return some;
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
