// For each quantized format, a reader that loads the stored weights straight into vectors.
//
// A *step* is as many groups as a vector has 128-bit parts. It is held in two vectors, so that the same lane of both
// lies in one span: one vector has the first half of the levels of each span, and the other the second half. The
// products of the two can then be added as integers, and for most 4-bit formats the two vectors are the two nibbles of
// the same bytes.
//
// A reader is made from one *unit*, which is the smallest number of whole steps that is also a number of whole blocks.
// Its `read<First>()` returns the step that starts at group `First` of the unit, and must be called in order.
#if defined(KILN_STEP_READERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_STEP_READERS_INL_H
#undef KILN_STEP_READERS_INL_H
#else
#define KILN_STEP_READERS_INL_H
#endif

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "backend/cpu/quantized/grid_blocks-inl.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// The levels of one step, and the scale and the shift of each lane.
struct StepWeights {
  Quads levels[2];
  Vector<float> scales;
  Vector<float> shifts;
};

/// The addresses of one unit. Only the plain integer formats use `scales` and `shifts`, since blocks hold their own.
struct Unit {
  const std::uint8_t* bytes;
  const float* scales;
  const float* shifts;
};

/// The reader for plain int8 and int4 weights.
template <int Bits, int Span>
struct IntegerReader {
  static constexpr bool has_separate_scales = true;
  static constexpr int unit_groups = step_groups;
  static constexpr int unit_bytes = step_groups * 4 * Bits;

  Unit unit;

  template <int First>
  HWY_INLINE StepWeights read() const {
    StepWeights some = {};
    if constexpr (Bits == 8) {
      load_halves(unit.bytes, 32, some.levels);
      for (Quads& half : some.levels) half = hn::Xor(half, each_byte(128));
    } else {
      split_nibbles(hn::Xor(load_quads(unit.bytes), each_byte(0x88)), some.levels);
      interleave<std::uint8_t>(some.levels);
    }
    if constexpr (Span == 16) interleave<std::uint64_t>(some.levels);
    const auto spans = hn::IndicesFromVec(Tag<float>(), by_lane([](int lane) { return lane / (Span / 8); }));
    some.scales = hn::TableLookupLanes(load(unit.scales), spans);
    some.shifts = hn::TableLookupLanes(load(unit.shifts), spans);
    return some;
  }
};

template <class Format>
struct StepReader;

/// The reader for the formats with blocks of 32 weights.
template <class Format>
  requires(Format::values == 32)
struct StepReader<Format> {
  static constexpr bool has_separate_scales = false;
  static constexpr int unit_groups = step_groups;
  static constexpr int unit_bytes = step_groups * Format::bytes;

  Unit unit;

  template <int First>
  HWY_INLINE StepWeights read() const {
    StepWeights some = {};
    if constexpr (requires { Format::codes; }) {
      look_up_nibbles<Format>(sixteen_at(Format::bytes - 16), some.levels);
    } else if constexpr (Format::bits == 8) {
      load_halves(unit.bytes + 2, Format::bytes, some.levels);
      for (Quads& half : some.levels) half = hn::Xor(half, each_byte(128));
    } else {
      split_nibbles(sixteen_at(Format::bytes - 16), some.levels);
      if constexpr (Format::bits == 5) add_fifth_bits(some.levels);
    }
    if constexpr (requires { Format::scale_of; }) {
      some.scales = gather_scales<4>([&](int group) { return &Format::scale_of[unit.bytes[group * Format::bytes]]; });
    } else {
      some.scales = half_of_each_block<Format::bytes, 0>(unit.bytes);
    }
    some.shifts = Format::has_offsets ? half_of_each_block<Format::bytes, 2>(unit.bytes) : splat<float>(Format::bias);
    return some;
  }

 private:
  HWY_INLINE Quads sixteen_at(int offset) const {
    return load_by_group(unit.bytes, [&](int group) { return group * Format::bytes + offset; });
  }

  HWY_INLINE void add_fifth_bits(Quads* two) const {
    const Quads fifths = sixteen_at(Format::bytes - 20);
    const auto bit = as_lanes<std::uint8_t>(splat<std::uint64_t>(0x8040'2010'0804'0201U));
    for (int half = 0; half < 2; ++half) {
      const Quads byte = by_lane([&](int lane) { return (2 * half + lane % 4 / 2) * 0x0101'0101; });
      const auto is_set = hn::TestBit(as_lanes<std::uint8_t>(hn::TableLookupBytes(fifths, byte)), bit);
      two[half] = hn::Or(two[half], as_quads(hn::IfThenElseZero(is_set, splat<std::uint8_t>(16))));
    }
  }
};

template <>
struct StepReader<block_formats::NVFP4> {
  using Format = block_formats::NVFP4;
  static constexpr bool has_separate_scales = false;
  static constexpr int unit_groups = std::max(step_groups, 2);
  static constexpr int unit_bytes = unit_groups / 2 * Format::bytes;

  Unit unit;

  template <int First>
  HWY_INLINE StepWeights read() const {
    StepWeights some = {};
    const auto offset = [](int group) { return group / 2 * Format::bytes + 4 + (First + group) % 2 * 16; };
    look_up_nibbles<Format>(load_by_group(unit.bytes, offset), some.levels);
    some.scales = gather_scales<2>(
        [&](int s) { return &Format::scale_of[unit.bytes[s / 4 * Format::bytes + 2 * First + s % 4]]; });
    some.shifts = splat<float>(Format::bias);
    return some;
  }
};

/// The reader for the formats with blocks of 256 weights. It computes the scales of several steps at once, in a vector
/// from which each step takes its own by a shuffle within the 128-bit parts.
template <class Format>
  requires(Format::values == 256)
struct StepReader<Format> {
  static constexpr bool has_separate_scales = false;
  static constexpr int unit_groups = 8;
  static constexpr int unit_bytes = Format::bytes;

  explicit HWY_INLINE StepReader(const Unit& unit)
      : bytes_(unit.bytes), loader_{unit.bytes}, scales_(splat(0.0F)), offsets_(splat(0.0F)) {}

  template <int First>
  HWY_INLINE StepWeights read() {
    constexpr int step = First / step_groups % steps_at_once;
    if constexpr (step == 0) {
      scales_ = BlockLoader<Format>::scales(bytes_, SpanOf<First>());
      if constexpr (Format::has_offsets) offsets_ = BlockLoader<Format>::offsets(bytes_, SpanOf<First>());
    }
    StepWeights some = {};
    loader_.template levels<First>(some.levels);
    some.scales = of_step<step>(scales_);
    some.shifts = Format::has_offsets ? of_step<step>(offsets_) : splat<float>(Format::bias);
    return some;
  }

 private:
  static constexpr int spans = 32 / Format::span;
  static constexpr int steps_at_once = 4 / spans;

  template <int First>
  struct SpanOf {
    constexpr int operator()(int lane) const {
      return (First + lane % 4 / spans * step_groups + lane / 4) % 8 * spans + lane % spans;
    }
  };

  template <int Step>
  static HWY_INLINE Vector<float> of_step(Vector<float> all) {
    if constexpr (std::is_base_of_v<block_formats::TernaryBlock<Format::bytes>, Format>) {
      return all;
    } else if constexpr (spans == 1) {
      return hn::Broadcast<Step>(all);
    } else {
      return Step == 0 ? hn::InterleaveLower(Tag<float>(), all, all) : hn::InterleaveUpper(Tag<float>(), all, all);
    }
  }

  const std::uint8_t* bytes_;
  BlockLoader<Format> loader_;
  Vector<float> scales_;
  Vector<float> offsets_;
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
