// For each quantized format, a reader that decodes one block in each of a vector's columns.
//
// Every lane holds a word of four bytes from its own column, so a reader does to whole vectors what the layouts of
// core/quantization/block_formats.h do to single words. It has two functions:
//
// - `scales(blocks, put)` calls `put(s, scale, shift)` for each span `s` of the block.
// - `levels(blocks, take)` calls `take(s, quad)` for each span, in any order. `quad(q)` then gives the levels `4 * q`
//   to `4 * q + 3` of that span. It must be called in an unrolled loop, in the order of `q`.
#if defined(KILN_BLOCK_READERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_BLOCK_READERS_INL_H
#undef KILN_BLOCK_READERS_INL_H
#else
#define KILN_BLOCK_READERS_INL_H
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "backend/cpu/quantized/column_lanes-inl.h"
#include "core/quantization/block_formats.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

template <class Format>
struct BlockReader;

/// The levels of the `Format::codes` that the nibbles at bit `from` of each byte choose, or else those nibbles.
template <class Format>
HWY_INLINE Quads nibble_levels(Quads words, int from) {
  if constexpr (requires { Format::codes; }) {
    // The products take 8-bit levels as signed bytes on some targets. The compiler then cancels the two changes of
    // sign.
    constexpr int later = Format::bits == 8 ? 128 : 0;
    static constexpr auto table = [] {
      std::array<std::uint8_t, 16> levels = {};
      std::ranges::transform(Format::codes, levels.begin(),
                             [](int code) { return static_cast<std::uint8_t>(code + Format::bias - later); });
      return levels;
    }();
    return hn::Xor(look_up_bytes(table.data(), byte_fields(words, from, 4)), each_byte(later));
  } else {
    return byte_fields(words, from, 4);
  }
}

/// The `width` bits of each word from bit `from` on, times a `factor` that is an f16. The result is exact.
HWY_INLINE Floats field_times(Quads words, int from, int width, Floats factor) {
  if (from + width == 32) return hn::ConvertTo(Tag<float>(), word_field(words, from, width)) * factor;
  // The bits stay where they are. Several words then share the factor that makes up for that.
  return hn::ConvertTo(Tag<float>(), word_field(words, from, width, from)) *
         (factor * splat(1 / static_cast<float>(1 << from)));
}

HWY_INLINE Floats signed_byte_times(Quads words, int byte, Floats factor) {
  return hn::ConvertTo(Tag<float>(), hn::ShiftRight<24>(hn::ShiftLeftSame(words, 24 - 8 * byte))) * factor;
}

template <class Format>
  requires(Format::values == 32)
struct BlockReader<Format> {
  static HWY_INLINE void scales(const ColumnBlocks& blocks, const auto& put) {
    if constexpr (std::is_same_v<Format, block_formats::MXFP4>) {
      Quads words[4];
      blocks.load(0, words);
      // The two smallest scales are subnormal, and only for them is the second of these the larger.
      const Quads byte = word_field(words[0], 0, 8);
      const Quads one = splat<std::int32_t>(1);
      put(0, as_lanes<float>(hn::Max(hn::ShiftLeft<23>(byte - one), hn::ShiftLeft<21>(byte + one))),
          splat<float>(Format::bias));
    } else {
      put(0, blocks.halves_at(0), Format::has_offsets ? blocks.halves_at(2) : splat<float>(Format::bias));
    }
  }

  static HWY_INLINE void levels(const ColumnBlocks& blocks, const auto& take) {
    Quads words[4];
    if constexpr (std::is_same_v<Format, block_formats::Q8_0>) {
      take(0, [&](int q) HWY_ATTR {
        if (q % 4 == 0) blocks.load(2 + 4 * q, words);
        return hn::Xor(words[q % 4], each_byte(128));
      });
    } else if constexpr (block_formats::is_one_of<Format, block_formats::Q5_0, block_formats::Q5_1>) {
      blocks.load(Format::bytes - 20, words);
      // The fifth bits of quad `q` are in the upper half of byte `q / 2` of one of these.
      const Quads fifths[] = {hn::ShiftLeft<4>(words[0]), words[0]};
      blocks.load(Format::bytes - 16, words);
      take(0, [&](int q) HWY_ATTR {
        const Quads own = hn::And(repeat_byte(fifths[q % 2], q / 2), as_quads(splat<std::uint32_t>(0x8040'2010)));
        return hn::Or(byte_fields(words[q % 4], q / 4 * 4, 4),
                      as_quads(hn::Min(as_lanes<std::uint8_t>(own), splat<std::uint8_t>(16))));
      });
    } else {
      blocks.load(Format::bytes - 16, words);
      take(0, [&](int q) HWY_ATTR { return nibble_levels<Format>(words[q % 4], q / 4 * 4); });
    }
  }
};

template <>
struct BlockReader<block_formats::NVFP4> {
  using Format = block_formats::NVFP4;

  static HWY_INLINE void scales(const ColumnBlocks& blocks, const auto& put) {
    Quads words[4];
    blocks.load(0, words);
    const auto bytes = as_lanes<std::uint8_t>(words[0]);
    const Quads numbers = as_quads(hn::IfThenZeroElse(bytes == splat<std::uint8_t>(0x7F), bytes));
    KILN_UNROLLED
    for (int s = 0; s < 4; ++s) {
      // The exponent and the fraction go where f32 has them. A subnormal number is its fraction times 2^-10.
      const Quads bits = word_field(numbers, 8 * s, 7, 20);
      const Quads normal = bits + splat<std::int32_t>(119 << 23);
      const Quads subnormal = as_quads(hn::ConvertTo(Tag<float>(), bits) * splat(0x1p-30F));
      put(s, as_lanes<float>(hn::IfThenElse(bits < splat<std::int32_t>(1 << 23), subnormal, normal)),
          splat<float>(Format::bias));
    }
  }

  static HWY_INLINE void levels(const ColumnBlocks& blocks, const auto& take) {
    Quads words[4];
    KILN_UNROLLED
    for (int s = 0; s < 4; ++s) {
      if (s % 2 == 0) blocks.load(4 + 8 * s, words);
      take(s, [&](int q) HWY_ATTR { return nibble_levels<Format>(words[s % 2 * 2 + q % 2], q / 2 * 4); });
    }
  }
};

template <>
struct BlockReader<block_formats::IQ4_XS> {
  using Format = block_formats::IQ4_XS;

  static HWY_INLINE void scales(const ColumnBlocks& blocks, const auto& put) {
    Quads words[4];
    blocks.load(0, words);
    const Floats factor = blocks.halves_at(0);
    KILN_UNROLLED
    for (int s = 0; s < 8; ++s) {
      const Quads raised = hn::Or(word_field(words[1], 4 * s, 4), word_field(words[0], 16 + 2 * s, 2, 4));
      put(s, hn::ConvertTo(Tag<float>(), raised - splat<std::int32_t>(32)) * factor, splat<float>(Format::bias));
    }
  }

  static HWY_INLINE void levels(const ColumnBlocks& blocks, const auto& take) {
#pragma GCC unroll 1
    for (int s = 0; s < 8; ++s) {
      Quads words[4];
      blocks.load(8 + 16 * s, words);
      take(s, [&](int q) HWY_ATTR { return nibble_levels<Format>(words[q % 4], q / 4 * 4); });
    }
  }
};

template <>
struct BlockReader<block_formats::Q2_K> {
  // The levels of every other run are four times too large, which saves shifting them. Their scales make up for it.
  static HWY_INLINE void scales(const ColumnBlocks& blocks, const auto& put) {
    Quads words[4];
    blocks.load(0, words);
    const Floats scale = blocks.halves_at(80);
    const Floats offset = hn::Neg(blocks.halves_at(82));
    KILN_UNROLLED
    for (int i = 0; i < 16; ++i) {
      const int word = i % 4;
      const int byte = i / 4;
      put(4 * word + byte, field_times(words[word], 8 * byte, 4, byte < 2 ? scale : scale * splat(0.25F)),
          field_times(words[word], 8 * byte + 4, 4, offset));
    }
  }

  static HWY_INLINE void levels(const ColumnBlocks& blocks, const auto& take) {
#pragma GCC unroll 1
    for (int piece = 0; piece < 4; ++piece) {
      Quads words[4];
      blocks.load(16 + 16 * piece, words);
      KILN_UNROLLED
      for (int run = 0; run < 4; ++run) {
        take(piece / 2 * 8 + piece % 2 + 2 * run,
             [&](int q) HWY_ATTR { return byte_fields(words[q], 2 * run, 2, run % 2 * 2); });
      }
    }
  }
};

template <>
struct BlockReader<block_formats::Q3_K> {
  static HWY_INLINE void scales(const ColumnBlocks& blocks, const auto& put) {
    Quads words[4];
    blocks.load(92, words);
    const Floats factor = blocks.halves_at(108);
    KILN_UNROLLED
    for (int i = 0; i < 4; ++i) {
      const Quads raised = hn::Or(byte_fields(words[1 + i % 2], i / 2 * 4, 4), byte_fields(words[3], 2 * i, 2, 4));
      const Quads multiples = as_quads(as_lanes<std::uint8_t>(raised) - splat<std::uint8_t>(32));
      KILN_UNROLLED
      for (int byte = 0; byte < 4; ++byte) {
        put(4 * i + byte, signed_byte_times(multiples, byte, factor), splat<float>(block_formats::Q3_K::bias));
      }
    }
  }

  static HWY_INLINE void levels(const ColumnBlocks& blocks, const auto& take) {
#pragma GCC unroll 1
    for (int piece = 0; piece < 2; ++piece) {
      Quads thirds[4];
      Quads lows[4];
      blocks.load(16 * piece, thirds);
      KILN_UNROLLED
      for (int run = 0; run < 8; ++run) {
        if (run % 4 == 0) blocks.load(32 + 8 * run + 16 * piece, lows);
        take(2 * run + piece, [&](int q) HWY_ATTR {
          return hn::Or(byte_fields(lows[q], run % 4 * 2, 2), byte_fields(thirds[q], run, 1, 2));
        });
      }
    }
  }
};

template <class Format>
  requires block_formats::is_one_of<Format, block_formats::Q4_K, block_formats::Q5_K>
struct BlockReader<Format> {
  static HWY_INLINE void scales(const ColumnBlocks& blocks, const auto& put) {
    Quads words[4];
    blocks.load(0, words);
    const Floats scale = blocks.halves_at(0);
    const Floats offset = hn::Neg(blocks.halves_at(2));
    const auto last_four = [&](int kind) HWY_ATTR {
      return hn::Or(byte_fields(words[3], 4 * kind, 4), byte_fields(words[1 + kind], 6, 2, 4));
    };
    KILN_UNROLLED
    for (int s = 0; s < 8; ++s) {
      put(s, field_times(s < 4 ? words[1] : last_four(0), s % 4 * 8, 6, scale),
          field_times(s < 4 ? words[2] : last_four(1), s % 4 * 8, 6, offset));
    }
  }

  static HWY_INLINE void levels(const ColumnBlocks& blocks, const auto& take) {
    [[maybe_unused]] Quads fifths[8];
    if constexpr (Format::bits == 5) blocks.load(16, fifths);
#pragma GCC unroll 1
    for (int pair = 0; pair < 4; ++pair) {
      Quads words[8];
      blocks.load(Format::bytes - 128 + 32 * pair, words);
      KILN_UNROLLED
      for (int i = 0; i < 2; ++i) {
        take(2 * pair + i, [&](int q) HWY_ATTR {
          const Quads low = byte_fields(words[q], 4 * i, 4);
          if constexpr (Format::bits == 4) return low;
          const Quads levels = hn::Or(low, byte_fields(fifths[q], i, 1, 4));
          if (i == 1) fifths[q] = hn::ShiftRight<2>(fifths[q]);
          return levels;
        });
      }
    }
  }
};

template <>
struct BlockReader<block_formats::Q6_K> {
  static HWY_INLINE void scales(const ColumnBlocks& blocks, const auto& put) {
    Quads words[4];
    blocks.load(192, words);
    const Floats factor = blocks.halves_at(208);
    KILN_UNROLLED
    for (int s = 0; s < 16; ++s) {
      put(s, signed_byte_times(words[s / 4], s % 4, factor), splat<float>(block_formats::Q6_K::bias));
    }
  }

  static HWY_INLINE void levels(const ColumnBlocks& blocks, const auto& take) {
#pragma GCC unroll 1
    for (int piece = 0; piece < 4; ++piece) {
      Quads tops[4];
      Quads lows[4];
      blocks.load(128 + 16 * piece, tops);
      KILN_UNROLLED
      for (int i = 0; i < 4; ++i) {
        // The runs 0 and 2 share their bytes, and so do 1 and 3.
        const int run = i / 2 + i % 2 * 2;
        if (i % 2 == 0) blocks.load(piece / 2 * 64 + piece % 2 * 16 + 32 * run, lows);
        take(piece / 2 * 8 + piece % 2 + 2 * run, [&](int q) HWY_ATTR {
          return hn::Or(byte_fields(lows[q], run / 2 * 4, 4), byte_fields(tops[q], 2 * run, 2, 4));
        });
      }
    }
  }
};

template <class Format>
struct TernaryScales {
  static HWY_INLINE void scales(const ColumnBlocks& blocks, const auto& put) {
    const Floats scale = blocks.halves_at(Format::bytes - 2);
    for (int s = 0; s < 8; ++s) put(s, scale, splat<float>(Format::bias));
  }
};

template <>
struct BlockReader<block_formats::TQ1_0> : TernaryScales<block_formats::TQ1_0> {
  static HWY_INLINE void levels(const ColumnBlocks& blocks, const auto& take) {
    Quads first[8];
    blocks.load(0, first);
#pragma GCC unroll 1
    for (int s = 0; s < 5; ++s) take(s, [&](int q) HWY_ATTR { return next_digits(first[q]); });
    Quads second[4];
    Quads last[4];
    blocks.load(32, second);
    blocks.load(36, last);
#pragma GCC unroll 1
    for (int s = 5; s < 7; ++s) take(s, [&](int q) HWY_ATTR { return next_digits(second[q % 4]); });
    take(7, [&](int q) HWY_ATTR { return next_digits(q < 4 ? second[q] : last[3]); });
  }

 private:
  /// Returns the first digit in base 3 of each fraction of 256, and leaves the rest of the fraction.
  static HWY_INLINE Quads next_digits(Quads& fractions) {
    const auto bytes = as_lanes<std::uint8_t>(fractions);
    fractions = as_quads(bytes + bytes + bytes);
    // The digit is 1 from 86 on, and 2 from 171 on.
    const auto one = splat<std::uint8_t>(1);
    return as_quads(hn::Min(hn::SaturatedSub(bytes, splat<std::uint8_t>(85)), one) +
                    hn::Min(hn::SaturatedSub(bytes, splat<std::uint8_t>(170)), one));
  }
};

template <>
struct BlockReader<block_formats::TQ2_0> : TernaryScales<block_formats::TQ2_0> {
  static HWY_INLINE void levels(const ColumnBlocks& blocks, const auto& take) {
#pragma GCC unroll 1
    for (int half = 0; half < 2; ++half) {
      Quads words[8];
      blocks.load(32 * half, words);
      KILN_UNROLLED
      for (int run = 0; run < 4; ++run) {
        take(4 * half + run, [&](int q) HWY_ATTR { return byte_fields(words[q], 2 * run, 2); });
      }
    }
  }
};

/// Plain int8 or int4 weights, for which a group counts as a block. Their scales are stored elsewhere.
template <int Bits, int Span>
struct IntegerGroup {
  static constexpr int values = 32, bytes = 4 * Bits, span = Span;
};

/// Of each eight levels, this gives the even ones first and then the odd ones. GEMV orders its activations alike.
template <int Span>
struct BlockReader<IntegerGroup<4, Span>> {
  static HWY_INLINE void levels(const ColumnBlocks& blocks, const auto& take) {
    Quads words[4];
    blocks.load(0, words);
    KILN_UNROLLED
    for (int s = 0; s < 32 / Span; ++s) {
      take(s, [&](int q) HWY_ATTR {
        const int quad = s * Span / 4 + q;
        return byte_fields(hn::Xor(words[quad / 2], each_byte(0x88)), quad % 2 * 4, 4);
      });
    }
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
