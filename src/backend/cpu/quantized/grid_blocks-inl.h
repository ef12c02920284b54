// Loads the levels and the scales of the formats that have a grid into vectors.
#if defined(KILN_GRID_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_GRID_BLOCKS_INL_H
#undef KILN_GRID_BLOCKS_INL_H
#else
#define KILN_GRID_BLOCKS_INL_H
#endif

#include <cstdint>
#include <type_traits>

#include "backend/cpu/quantized/large_blocks-inl.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// What the loader of a grid format keeps in memory. It is apart from the loader, so that the rest of a reader can stay
/// in registers.
struct alignas(sizeof(Quads)) ReaderScratch {
  std::uint16_t indices[64];
  /// The high byte has the eight signs of a run, or for an IQ1 format the amount to add to each of its levels.
  std::uint16_t signs[32];
};

/// The `BlockLoader` of a format with a grid. Looking up the entries takes most of the time, so their indices and signs
/// are first unpacked with vectors, which leaves two loads for each entry.
template <class Format>
  requires requires { Format::grid; }
struct BlockLoader<Format> {
  HWY_INLINE BlockLoader(const std::uint8_t* block, ReaderScratch& scratch) : bytes_(block), scratch_(scratch) {
    unpack_from<0>();
#if HWY_ARCH_X86
    // The compiler would otherwise extract the indices from the vectors, which is slower than loading them.
    asm("" : "+m"(scratch));
#endif
  }

  template <int First>
  HWY_INLINE void levels(Quads* two) const {
    two[0] = half_step<First, 0>();
    two[1] = half_step<First, 1>();
  }

  template <class SpanOf>
  static HWY_INLINE void scales(const std::uint8_t* block, Vector<float>* scales, Vector<float>* /*offsets*/) {
    constexpr int vectors = 32 / Format::span;
    using Lane = std::conditional_t<vectors == 1, std::uint32_t, std::uint16_t>;
    const auto bit = [](int lane) { return Format::step_bit(SpanOf()(lane % vectors, lane / vectors)); };
    const Quads multiples =
        hn::Or(load_fields<Lane, Format::bytes, Format::step_width, 9>(block, bit), as_quads(splat<Lane>(256)));
    const std::uint16_t factor = Format::factor(block);
    const auto* its_bytes = reinterpret_cast<const std::uint8_t*>(&factor);
    if constexpr (vectors == 1) {
      *scales = times_factor(multiples, its_bytes, Format::unit / 256);
    } else {
      both_times_factor(multiples, its_bytes, Format::unit, scales);
    }
  }

 private:
  using Entry = std::remove_cvref_t<decltype(Format::grid[0])>;
  static constexpr int entries = 256 / sizeof(Entry);

  template <int First>
  HWY_INLINE void unpack_from() {
    if constexpr (Format::top_width > 0) {
      const auto top = [](int lane) { return Format::top_bit(First + lane); };
      // Only IQ2_XS has the low bytes of its indices apart from each other.
      const auto low =
          Format::index_byte(1) == Format::index_byte(0) + 1
              ? hn::PromoteTo(Tag<std::uint16_t>(), hn::LoadU(hn::Rebind<std::uint8_t, Tag<std::uint16_t>>(),
                                                              bytes_ + Format::index_byte(First)))
              : hn::And(as_lanes<std::uint16_t>(load_quads(bytes_ + Format::index_byte(First))),
                        splat<std::uint16_t>(255));
      const Quads tops = load_fields<std::uint16_t, Format::bytes, Format::top_width, 8>(bytes_, top);
      store<std::uint16_t>(hn::Or(low, as_lanes<std::uint16_t>(tops)), scratch_.indices + First);
    }
    if constexpr (First < 32 && Format::sign_width < 8) {
      const auto bit = [](int lane) { return Format::sign_bit(First + lane); };
      constexpr int to = Format::sign_width == 1 ? 9 : 8;
      Quads signs = load_fields<std::uint16_t, Format::bytes, Format::sign_width, to>(bytes_, bit);
      if constexpr (Format::sign_width == 1) {
        signs = hn::Xor(signs, each_byte(2));
      } else {
        static constexpr std::uint8_t parities[] = {0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0};
        const Quads folded = hn::And(hn::Xor(signs, hn::ShiftRight<4>(signs)), each_byte(15));
        signs = hn::Or(signs, hn::TableLookupBytes(load_for_all_groups(parities), folded));
      }
      store<std::uint16_t>(as_lanes<std::uint16_t>(signs), scratch_.signs + First);
    }
    if constexpr (First + lanes<std::uint16_t> < entries) unpack_from<First + lanes<std::uint16_t>>();
  }

  /// The run of eight values that belongs in the 64-bit lane `lane` of one of a step's two vectors.
  static constexpr int run_of(int first, int half, int lane) {
    return 4 * (first + lane / 2) + (Format::span == 32 ? 2 * half + lane % 2 : half + lane % 2 * 2);
  }

  template <int First, int Half>
  HWY_INLINE Quads half_step() const {
    const Quads found = gather_lanes<Entry>([&](int lane) {
      constexpr int per_run = entries / 32;
      const int i = run_of(First, Half, lane / per_run) * per_run + lane % per_run;
      return &Format::grid[Format::top_width > 0 ? scratch_.indices[i] : bytes_[Format::index_byte(i)]];
    });
    // Every byte gets the signs of its run.
    Quads signs = splat<std::int32_t>(0);
    if constexpr (Format::sign_width == 8) {
      constexpr int window = First / 4 * 16;
      signs = hn::TableLookupBytes(load_for_all_groups(bytes_ + Format::sign_bit(window) / 8),
                                   by_lane([](int lane) { return run_of(First, Half, lane / 2) % 16 * 0x0101'0101; }));
    } else {
      signs = hn::TableLookupBytes(
          load_by_group(reinterpret_cast<const std::uint8_t*>(scratch_.signs),
                        [](int group) { return (First + group) / 2 * 16; }),
          by_lane([](int lane) { return (run_of(First, Half, lane / 2) % 8 * 2 + 1) * 0x0101'0101; }));
    }
    if constexpr (Format::sign_width == 1) {
      return found + signs;
    } else {
      const auto bits = as_lanes<std::uint8_t>(splat<std::uint64_t>(0x8040'2010'0804'0201U));
      const auto bias = splat<std::uint8_t>(Format::bias);
#if HWY_TARGET == HWY_AVX2
      // Adding 127 to a bit makes its byte negative.
      const auto negative = hn::And(as_lanes<std::uint8_t>(signs), bits) + splat<std::uint8_t>(127);
      return as_quads(bias + Vector<std::uint8_t>{_mm256_sign_epi8(found.raw, negative.raw)});
#else
      const auto sizes = as_lanes<std::uint8_t>(found);
      return as_quads(hn::IfThenElse(hn::TestBit(as_lanes<std::uint8_t>(signs), bits), bias - sizes, bias + sizes));
#endif
    }
  }

  const std::uint8_t* bytes_;
  ReaderScratch& scratch_;
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
