// The table of GGUF's quantized types, and the layouts of those whose levels are stored as they are. The value of a
// level is `scale * (level - bias)`, plus the offset if there is one, and `bits` is the width of a level once it is
// unpacked. The loops have constant lengths and no branches, so that the kernels can compile them for each instruction
// set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/quantization/block_fields.h"
#include "core/quantization/grid_formats.h"
#include "core/quantization/nonlinear_formats.h"
#include "core/quantization/ternary_formats.h"

namespace kiln::detail::block_formats {

/// A block of 32 that begins with its f16 scale, and then its f16 offset if it has one.
template <int Bits, int Bytes, bool HasOffsets>
struct SmallBlock {
  static constexpr int bits = Bits, values = 32, bytes = Bytes, span = 32, bias = HasOffsets ? 0 : 1 << (Bits - 1);
  static constexpr bool has_offsets = HasOffsets;

  static void read_scales(const std::uint8_t* block, float* scales, [[maybe_unused]] float* offsets) {
    *scales = half_at(block);
    if constexpr (HasOffsets) *offsets = half_at(block + 2);
  }
};

struct Q8_0 : SmallBlock<8, 34, false> {
  static void read_levels(Bytes block, Levels levels) {
    for (int i = 0; i < 32; ++i) levels[i] = block[2 + i] ^ 0x80;
  }
};

template <int Size, bool HasOffsets>
struct FourBits : SmallBlock<4, Size, HasOffsets> {
  static void read_levels(Bytes block, Levels levels) { split_nibbles<16>(block + Size - 16, levels); }
};
using Q4_0 = FourBits<18, false>;
using Q4_1 = FourBits<20, true>;

/// Bit `i` of the four bytes before the nibbles is the fifth of level `i`.
template <int Size, bool HasOffsets>
struct FiveBits : SmallBlock<5, Size, HasOffsets> {
  static void read_levels(Bytes block, Levels levels) {
#pragma GCC unroll 4
    for (std::ptrdiff_t i = 0; i < 4; ++i) {
      const std::uint64_t fifths = byte_for_each_bit(block[Size - 20 + i]) << 4;
      const std::uint64_t nibbles = stored_at<std::uint64_t>(block + Size - 16 + i % 2 * 8) >> (i / 2 * 4);
      const std::uint64_t eight = (nibbles & 0x0F0F'0F0F'0F0F'0F0FU) | fifths;
      std::memcpy(levels + 8 * i, &eight, sizeof eight);
    }
  }
};
using Q5_0 = FiveBits<22, false>;
using Q5_1 = FiveBits<24, true>;

/// A block of 256 that begins with two f16 factors, and then twelve bytes for the 6-bit multiples of them that are the
/// scale and the negated offset of each of its eight spans.
template <int Bits, int Bytes>
struct LargeBlock {
  static constexpr int bits = Bits, values = 256, bytes = Bytes, span = 32, bias = 0;
  static constexpr bool has_offsets = true;

  static void read_scales(const std::uint8_t* block, float* __restrict scales, float* __restrict offsets) {
    // The first four of each kind take the low bits of four bytes. The others have their top two bits above those, and
    // the rest in a half of each of the last four bytes.
    const auto of_scales = stored_at<std::uint32_t>(block + 4);
    const auto of_offsets = stored_at<std::uint32_t>(block + 8);
    const auto halves = stored_at<std::uint32_t>(block + 12);
    const std::uint32_t words[] = {of_scales & 0x3F3F'3F3F, (halves & 0x0F0F'0F0F) | ((of_scales >> 2) & 0x3030'3030),
                                   of_offsets & 0x3F3F'3F3F,
                                   ((halves >> 4) & 0x0F0F'0F0F) | ((of_offsets >> 2) & 0x3030'3030)};
    std::uint8_t multiples[16];
    std::memcpy(multiples, words, sizeof multiples);
    const float scale = half_at(block);
    const float offset = -half_at(block + 2);
    float wide[16];
    // Unrolled first, these loops would stay scalar.
#pragma GCC unroll 1
    for (int i = 0; i < 16; ++i) wide[i] = static_cast<float>(multiples[i]);
#pragma GCC unroll 1
    for (int i = 0; i < 8; ++i) {
      scales[i] = scale * wide[i];
      offsets[i] = offset * wide[8 + i];
    }
  }
};

struct Q4_K : LargeBlock<4, 144> {
  static void read_levels(Bytes block, Levels levels) {
    for (int pair = 0; pair < 4; ++pair) split_nibbles<32>(block + 16 + 32 * pair, levels + 64 * pair);
  }
};

/// Bit `s` of the 32 bytes before the nibbles is the fifth of the levels of span `s`.
struct Q5_K : LargeBlock<5, 176> {
  static void read_levels(Bytes block, Levels levels) {
#pragma GCC unroll 8
    for (int s = 0; s < 8; ++s) {
      for (int i = 0; i < 32; ++i) {
        const int low = (block[48 + s / 2 * 32 + i] >> (s % 2 * 4)) & 15;
        levels[32 * s + i] = static_cast<std::uint8_t>(low | ((block[16 + i] & (1 << s)) != 0 ? 16 : 0));
      }
    }
  }
};

/// 128 bytes of low nibbles, 64 of top bits, 16 signed multiples, and the f16 factor that makes scales of those.
struct Q6_K {
  static constexpr int bits = 6, values = 256, bytes = 210, span = 16, bias = 32;
  static constexpr bool has_offsets = false;

  static void read_levels(Bytes block, Levels levels) {
#pragma GCC unroll 8
    for (int run = 0; run < 8; ++run) {
      const int half = run / 4;
      const int quarter = run % 4;
      for (int i = 0; i < 32; ++i) {
        const int low = (block[64 * half + quarter % 2 * 32 + i] >> (quarter / 2 * 4)) & 15;
        const int high = (block[128 + 32 * half + i] >> (2 * quarter)) & 3;
        levels[32 * run + i] = static_cast<std::uint8_t>(low | (high << 4));
      }
    }
  }

  static void read_scales(Bytes block, float* __restrict scales, float* /*offsets*/) {
    const float scale = half_at(block + 208);

#pragma GCC unroll 1
    for (int i = 0; i < 16; ++i) scales[i] = scale * static_cast<float>(static_cast<std::int8_t>(block[192 + i]));
  }
};

/// 16 bytes with 4-bit multiples for the scale and the negated offset of each span, 64 of levels, and the f16 factors.
struct Q2_K {
  static constexpr int bits = 2, values = 256, bytes = 84, span = 16, bias = 0;
  static constexpr bool has_offsets = true;

  static void read_levels(Bytes block, Levels levels) { split_bit_pairs(block + 16, levels); }

  static void read_scales(Bytes block, float* __restrict scales, float* __restrict offsets) {
    const float scale = half_at(block + 80);
    const float offset = -half_at(block + 82);
#pragma GCC unroll 1
    for (int i = 0; i < 16; ++i) {
      scales[i] = scale * static_cast<float>(block[i] & 15);
      offsets[i] = offset * static_cast<float>(block[i] >> 4);
    }
  }
};

/// 32 bytes whose bit `r` is the third of the levels of run `r`, and 64 of low bits. Then come the low four bits and
/// the top two of 16 multiples, and the f16 factor that makes scales of those.
struct Q3_K {
  static constexpr int bits = 3, values = 256, bytes = 110, span = 16, bias = 4;
  static constexpr bool has_offsets = false;

  static void read_levels(Bytes block, Levels levels) {
    split_bit_pairs(block + 32, levels);
#pragma GCC unroll 8
    for (int run = 0; run < 8; ++run) {
      for (int i = 0; i < 32; ++i) levels[32 * run + i] |= (block[i] & (1 << run)) != 0 ? 4 : 0;
    }
  }

  static void read_scales(Bytes block, float* __restrict scales, float* /*offsets*/) {
    const float factor = half_at(block + 108);
    for (int i = 0; i < 16; ++i) {
      const int low = (block[96 + i % 8] >> (i / 8 * 4)) & 15;
      const int high = (block[104 + i % 4] >> (i / 4 * 2)) & 3;
      scales[i] = factor * static_cast<float>((low | (high << 4)) - 32);
    }
  }
};

template <class Format, class... Others>
inline constexpr bool is_one_of = (std::is_same_v<Format, Others> || ...);

/// Whether `quantize` can write a format. Every format can be read.
template <class Format>
inline constexpr bool has_encoder = is_one_of<Format, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K>;

/// The table: calls `row` with the layout, name and GGUF type of each format, in the order of `Scheme::Format`.
template <class Row>
constexpr void for_each(const Row& row) {
  row(Q8_0(), "q8_0", 8);
  row(Q4_0(), "q4_0", 2);
  row(Q4_1(), "q4_1", 3);
  row(Q5_0(), "q5_0", 6);
  row(Q5_1(), "q5_1", 7);
  row(Q4_K(), "q4_k", 12);
  row(Q5_K(), "q5_k", 13);
  row(Q6_K(), "q6_k", 14);
  row(Q2_K(), "q2_k", 10);
  row(Q3_K(), "q3_k", 11);
  row(IQ4_NL(), "iq4_nl", 20);
  row(IQ4_XS(), "iq4_xs", 23);
  row(MXFP4(), "mxfp4", 39);
  row(NVFP4(), "nvfp4", 40);
  row(TQ1_0(), "tq1_0", 34);
  row(TQ2_0(), "tq2_0", 35);
  row(IQ1_S(), "iq1_s", 19);
  row(IQ1_M(), "iq1_m", 29);
  row(IQ2_XXS(), "iq2_xxs", 16);
  row(IQ2_XS(), "iq2_xs", 17);
  row(IQ2_S(), "iq2_s", 22);
  row(IQ3_XXS(), "iq3_xxs", 18);
  row(IQ3_S(), "iq3_s", 21);
}

}  // namespace kiln::detail::block_formats
