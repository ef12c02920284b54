// The reader of block_readers-inl.h for the formats that have a grid.
#if defined(KILN_GRID_READERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_GRID_READERS_INL_H
#undef KILN_GRID_READERS_INL_H
#else
#define KILN_GRID_READERS_INL_H
#endif

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "backend/cpu/quantized/block_readers-inl.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Looking up the entries takes most of the time, so their indices and signs are first unpacked with vectors, which
/// leaves two loads for each entry.
template <class Format>
  requires requires { Format::grid; }
struct BlockReader<Format> {
  static HWY_INLINE void scales(const ColumnBlocks& blocks, const auto& put) {
    Quads words[word_count];
    load_block(blocks, words);
    const Floats least =
        gather_halves([&](int lane) { return Format::factor(blocks.block(lane)); }) * splat(Format::unit);
    KILN_UNROLLED
    for (int s = 0; s < 256 / Format::span; ++s) {
      const Quads odd = hn::Or(field(words, Format::step_bit(s), Format::step_width, 1), splat<std::int32_t>(1));
      put(s, hn::ConvertTo(Tag<float>(), odd) * least, splat<float>(Format::bias));
    }
  }

  static HWY_INLINE void levels(const ColumnBlocks& blocks, const auto& take) {
    Unpacked unpacked;
    unpack(blocks, unpacked);
#if HWY_ARCH_X86
    // The compiler would otherwise extract the indices from the vectors, which is slower than loading them.
    asm("" : "+m"(unpacked));
#endif
#pragma GCC unroll 1
    for (int group = 0; group < 8; ++group) {
      const auto entry = [&](int i, int lane) {
        const std::uint32_t* words = unpacked.indices[group * index_words + i / indices_per_word];
        if constexpr (indices_per_word == 1) return &Format::grid[words[lane]];
        return &Format::grid[reinterpret_cast<const std::uint8_t*>(words + lane)[i % 4]];
      };
      const Quads signs = load(unpacked.signs[group]);
      KILN_UNROLLED
      for (int s = 0; s < spans; ++s) {
        Quads found[2];
        take(group * spans + s, [&](int q) HWY_ATTR {
          const int quad = s * Format::span / 4 + q;
          if constexpr (entries_per_group == 8) {
            found[q % 2] = as_quads(gather_lanes<std::uint32_t>([&](int lane) { return entry(quad, lane); }));
          } else if (q % 2 == 0) {
            gather_word_pairs([&](int lane) { return entry(quad / 2, lane); }, found);
          }
          return with_signs(found[q % 2], repeat_byte(signs, quad / 2), q % 2);
        });
      }
    }
  }

 private:
  static constexpr int spans = 32 / Format::span;
  static constexpr int entries_per_group = 32 / sizeof Format::grid[0];
  static constexpr int indices_per_word = Format::top_width > 0 ? 1 : 4;
  /// The number of words that the indices of a group take.
  static constexpr int index_words = entries_per_group / indices_per_word;
  /// The words start after the f16 factor, if the block begins with one. No field crosses two of them.
  static constexpr int origin = Format::bytes % 4;
  static constexpr int word_count = Format::bytes / 4;

  struct alignas(sizeof(Quads)) Unpacked {
    std::uint32_t indices[8 * index_words][lanes<float>];
    /// Each byte has the eight signs of a run, or for an IQ1 format the amount to add to each of its levels.
    std::int32_t signs[8][lanes<float>];
  };

  /// The compiler drops the loads of the words that are not used.
  static HWY_INLINE void load_block(const ColumnBlocks& blocks, Quads* words) {
    KILN_UNROLLED
    for (int i = 0; i < word_count; i += 4) {
      const int first = std::min(i, word_count - 4);
      load_words([&](int lane) { return blocks.block(lane) + origin + 4 * first; }, words + first);
    }
  }

  static HWY_INLINE Quads field(const Quads* words, int bit, int width, int to) {
    return word_field(words[(bit - 8 * origin) / 32], (bit - 8 * origin) % 32, width, to);
  }

  static HWY_INLINE void unpack(const ColumnBlocks& blocks, Unpacked& unpacked) {
    Quads words[word_count];
    load_block(blocks, words);
    KILN_UNROLLED
    for (int group = 0; group < 8; ++group) {
      store<std::int32_t>(signs_of(words, group), unpacked.signs[group]);
      KILN_UNROLLED
      for (int i = group * index_words; i < (group + 1) * index_words; ++i) {
        store<std::uint32_t>(as_lanes<std::uint32_t>(indices_from(words, i * indices_per_word)), unpacked.indices[i]);
      }
    }
  }

  /// One word of indices from number `entry` on.
  static HWY_INLINE Quads indices_from(const Quads* words, int entry) {
    if constexpr (Format::top_width > 0) {
      return hn::Or(field(words, 8 * Format::index_byte(entry), 8, 0),
                    field(words, Format::top_bit(entry), Format::top_width, 8));
    } else {
      return words[(Format::index_byte(entry) - origin) / 4];
    }
  }

  static HWY_INLINE Quads signs_of(const Quads* words, int group) {
    if constexpr (Format::sign_width == 8) return words[(Format::sign_bit(4 * group) - 8 * origin) / 32];
    Quads signs = splat<std::int32_t>(0);
    KILN_UNROLLED
    for (int run = 0; run < 4; ++run) {
      const int to = 8 * run + (Format::sign_width == 1 ? 1 : 0);
      signs = hn::Or(signs, field(words, Format::sign_bit(4 * group + run), Format::sign_width, to));
    }
    if constexpr (Format::sign_width == 1) return hn::Xor(signs, each_byte(2));
    static constexpr std::uint8_t parities[] = {0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0};
    return hn::Or(signs, look_up_bytes(parities, hn::And(hn::Xor(signs, hn::ShiftRight<4>(signs)), each_byte(15))));
  }

  /// Makes levels of the first or the second `half` of a run. Every byte of `signs` is that of the run.
  static HWY_INLINE Quads with_signs(Quads found, Quads signs, int half) {
    if constexpr (Format::sign_width == 1) return found + signs;
    const auto bits = as_lanes<std::uint8_t>(splat<std::uint32_t>(0x0804'0201U << (4 * half)));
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
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
