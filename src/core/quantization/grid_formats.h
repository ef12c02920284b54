// The block formats that store an index into a grid for every eight or four values.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#include "core/quantization/block_fields.h"
#include "core/quantization/grids.h"

namespace kiln::detail::block_formats {

/// Some formats store seven signs of eight. The last one makes the number of negative values even.
constexpr unsigned with_eighth_sign(unsigned seven) {
  return (seven & 127) | ((static_cast<unsigned>(std::popcount(seven & 127)) & 1) << 7);
}

/// A block of 256 whose grid holds magnitudes up to `Largest`, and which stores their signs apart.
///
/// `Format` has `magnitudes(block, run)` and `signs(block, run)` for each run of eight values, and `step(block, span)`.
/// A span's scale is `2 * step + 1` times the f16 with which the block begins, divided by `Divisor`.
template <class Format, int Size, int Span, int Largest, int Divisor>
struct SignedGridBlock {
  static constexpr int bits = std::bit_width(2U * Largest), values = 256, bytes = Size, span = Span, bias = Largest;
  static constexpr bool has_offsets = false;
  static constexpr float unit = 1.0F / Divisor;

  static void read_levels(Bytes block, Levels levels) {
    for (int run = 0; run < 32; ++run) {
      const std::uint64_t all = Format::magnitudes(block, run);
      const std::uint64_t negative = all & (byte_for_each_bit(Format::signs(block, run)) * 255);
      const std::uint64_t eight = bias * 0x0101'0101'0101'0101U + all - 2 * negative;
      std::memcpy(levels + 8 * run, &eight, sizeof eight);
    }
  }

  static void read_scales(Bytes block, float* __restrict scales, float* /*offsets*/) {
    const float factor = half_at(block) * unit;
    for (int s = 0; s < values / span; ++s) scales[s] = factor * static_cast<float>(2 * Format::step(block, s) + 1);
  }
};

inline int nibble_at(Bytes bytes, int index) { return (bytes[index / 2] >> (index % 2 * 4)) & 15; }

/// Each span has four bytes of indices, and then a word with four times seven signs and its step.
struct IQ2_XXS : SignedGridBlock<IQ2_XXS, 66, 32, 43, 8> {
  static std::uint64_t magnitudes(Bytes block, int run) { return iq2_xxs_grid[block[2 + run / 4 * 8 + run % 4]]; }
  static unsigned signs(Bytes block, int run) {
    return with_eighth_sign(stored_at<std::uint32_t>(block + 6 + run / 4 * 8) >> (run % 4 * 7));
  }
  static int step(Bytes block, int s) { return block[9 + 8 * s] >> 4; }
};

/// Each run has nine bits of index and seven signs. The steps follow.
struct IQ2_XS : SignedGridBlock<IQ2_XS, 74, 16, 43, 8> {
  static std::uint64_t magnitudes(Bytes block, int run) {
    return iq2_xs_grid[stored_at<std::uint16_t>(block + 2 + 2 * run) & 511];
  }
  static unsigned signs(Bytes block, int run) { return with_eighth_sign(block[3 + 2 * run] >> 1); }
  static int step(Bytes block, int s) { return nibble_at(block + 66, s); }
};

/// The low bytes of the indices, the signs, the top two bits of the indices, and the steps.
struct IQ2_S : SignedGridBlock<IQ2_S, 82, 16, 43, 8> {
  static std::uint64_t magnitudes(Bytes block, int run) {
    return iq2_s_grid[block[2 + run] | (((block[66 + run / 4] >> (run % 4 * 2)) & 3U) << 8)];
  }
  static unsigned signs(Bytes block, int run) { return block[34 + run]; }
  static int step(Bytes block, int s) { return nibble_at(block + 74, s); }
};

/// 64 bytes of indices, and for each span a word like that of IQ2_XXS.
struct IQ3_XXS : SignedGridBlock<IQ3_XXS, 98, 32, 62, 4> {
  static std::uint64_t magnitudes(Bytes block, int run) {
    return iq3_xxs_grid[block[2 + 2 * run]] | (std::uint64_t{iq3_xxs_grid[block[3 + 2 * run]]} << 32);
  }
  static unsigned signs(Bytes block, int run) {
    return with_eighth_sign(stored_at<std::uint32_t>(block + 66 + run / 4 * 4) >> (run % 4 * 7));
  }
  static int step(Bytes block, int s) { return block[69 + 4 * s] >> 4; }
};

/// The low bytes of the indices, their ninth bits, the signs, and the steps.
struct IQ3_S : SignedGridBlock<IQ3_S, 110, 32, 15, 1> {
  static std::uint64_t magnitudes(Bytes block, int run) {
    const auto entry = [&](int i) { return iq3_s_grid[block[2 + i] | (((block[66 + i / 8] >> (i % 8)) & 1U) << 8)]; };
    return entry(2 * run) | (std::uint64_t{entry(2 * run + 1)} << 32);
  }
  static unsigned signs(Bytes block, int run) { return block[74 + run]; }
  static int step(Bytes block, int s) { return nibble_at(block + 106, s); }
};

/// A block of 256 whose values are points of the grid, moved up or down by 1/8. The codes count eighths.
///
/// `Format` has `index(block, run)` and `moves_down(block, run)` for each run of eight values, and the `factor(block)`
/// and `step(block, span)` that make a span's scale as in `SignedGridBlock`.
template <class Format, int Size, int Span>
struct ShiftedGridBlock {
  static constexpr int bits = 5, values = 256, bytes = Size, span = Span, bias = 9;
  static constexpr bool has_offsets = false;
  static constexpr float unit = 0.125F;

  static void read_levels(Bytes block, Levels levels) {
    for (int run = 0; run < 32; ++run) {
      const std::uint64_t eight =
          iq1_grid[Format::index(block, run)] + (Format::moves_down(block, run) ? 0 : 0x0202'0202'0202'0202U);
      std::memcpy(levels + 8 * run, &eight, sizeof eight);
    }
  }

  static void read_scales(Bytes block, float* __restrict scales, float* /*offsets*/) {
    const float factor = from_f16_bits(Format::factor(block)) * unit;
    for (int s = 0; s < values / span; ++s) scales[s] = factor * static_cast<float>(2 * Format::step(block, s) + 1);
  }
};

/// The factor, the low bytes of the indices, and 16 bits for each span: the top three of each index, three for its
/// step, and one for its direction.
struct IQ1_S : ShiftedGridBlock<IQ1_S, 50, 32> {
  static unsigned index(Bytes block, int run) {
    return block[2 + run] | (((stored_at<std::uint16_t>(block + 34 + run / 4 * 2) >> (run % 4 * 3)) & 7U) << 8);
  }
  static bool moves_down(Bytes block, int run) { return block[35 + run / 4 * 2] >= 128; }
  static std::uint16_t factor(Bytes block) { return stored_at<std::uint16_t>(block); }
  static int step(Bytes block, int s) { return (block[35 + 2 * s] >> 4) & 7; }
};

/// The low bytes of the indices, and a nibble for each run with the top three bits and its direction. Four times 16
/// bits follow, each with four steps and a quarter of the factor.
struct IQ1_M : ShiftedGridBlock<IQ1_M, 56, 16> {
  static unsigned index(Bytes block, int run) {
    return static_cast<unsigned>(block[run] | ((nibble_at(block + 32, run) & 7) << 8));
  }
  static bool moves_down(Bytes block, int run) { return nibble_at(block + 32, run) >= 8; }
  static std::uint16_t factor(Bytes block) {
    // The multiplication moves the top nibble of each quarter into the top 16 bits, and no two of its terms overlap.
    const std::uint64_t nibbles = (stored_at<std::uint64_t>(block + 48) >> 12) & 0x000F'000F'000F'000FU;
    return static_cast<std::uint16_t>((nibbles * 0x0001'0010'0100'1000U) >> 48);
  }
  static int step(Bytes block, int s) { return (stored_at<std::uint16_t>(block + 48 + s / 4 * 2) >> (s % 4 * 3)) & 7; }
};

}  // namespace kiln::detail::block_formats
