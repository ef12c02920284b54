// The layouts of GGUF's quantized types. The value of a level is `scale * (level - bias)`, plus the offset if there is
// one. The loops have constant lengths and no branches, so that the kernels can compile them for each instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/dtype/half_bits.h"

namespace kiln::detail::block_formats {

using Bytes = const std::uint8_t* __restrict;
using Levels = std::uint8_t* __restrict;

template <class T>
inline T stored_at(const std::uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

inline float half_at(const std::uint8_t* bytes) { return from_f16_bits(stored_at<std::uint16_t>(bytes)); }

/// Byte `i` holds the levels `i` and `i + Count`.
template <int Count>
inline void split_nibbles(Bytes bytes, Levels levels) {
#pragma GCC unroll 1
  for (int i = 0; i < Count; ++i) {
    levels[i] = bytes[i] & 15;
    levels[i + Count] = bytes[i] >> 4;
  }
}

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
      // Each byte of the word keeps one bit of its copy, and adding 0x7F carries that to the top.
      const std::uint64_t one_each = (block[Size - 20 + i] * 0x0101'0101'0101'0101U) & 0x8040'2010'0804'0201U;
      const std::uint64_t fifths = ((one_each + 0x7F7F'7F7F'7F7F'7F7FU) & 0x8080'8080'8080'8080U) >> 3;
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
}

}  // namespace kiln::detail::block_formats
