// The block formats that store an index into a grid for every eight or four values.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#include "core/quantization/block_fields.h"
#include "core/quantization/grids.h"

namespace kiln::detail::block_formats {

/// A block of 256. `Format` has its `grid`, and says where in the block the fields are:
///
/// - Index `i` has its low eight bits at `index_byte(i)`, and `top_width` more from `top_bit(i)` on.
/// - Each run of eight values has `sign_width` bits from `sign_bit(run)` on. Eight bits are the signs of the grid's
///   magnitudes. Seven bits leave out the last sign, which makes the number of negative values even. A single bit says
///   whether the grid's points move down by 1/8 rather than up, and the codes then count eighths.
/// - Each span has a number of `step_width` bits from `step_bit(span)` on. Its scale is `2 * step + 1` times the
///   block's f16 factor, divided by `Divisor`.
template <class Format, int Size, int Span, int LargestCode, int Divisor>
struct GridBlock {
  static constexpr int bits = std::bit_width(2U * LargestCode), values = 256, bytes = Size, span = Span,
                       bias = LargestCode;
  static constexpr bool has_offsets = false;
  static constexpr float unit = 1.0F / Divisor;

  static std::uint16_t factor(const std::uint8_t* block) { return stored_at<std::uint16_t>(block); }

  static void read_levels(Bytes block, Levels levels) {
    constexpr std::uint64_t ones = 0x0101'0101'0101'0101U;
    for (int run = 0; run < 32; ++run) {
      std::uint64_t eight =
          sizeof Format::grid[0] == 8 ? entry(block, run) : entry(block, 2 * run) | (entry(block, 2 * run + 1) << 32);
      unsigned signs = field(block, Format::sign_bit(run), Format::sign_width);
      if constexpr (Format::sign_width == 1) {
        eight += signs == 0 ? 2 * ones : 0;
      } else {
        if (Format::sign_width == 7 && std::popcount(signs) % 2 != 0) signs |= 128;
        eight += bias * ones - 2 * (eight & (byte_for_each_bit(signs) * 255));
      }
      std::memcpy(levels + 8 * run, &eight, sizeof eight);
    }
  }

  static void read_scales(Bytes block, float* __restrict scales, float* /*offsets*/) {
    const float least = from_f16_bits(Format::factor(block)) * unit;
    for (int s = 0; s < values / span; ++s) {
      scales[s] = least * static_cast<float>(2 * field(block, Format::step_bit(s), Format::step_width) + 1);
    }
  }

 private:
  friend Format;
  GridBlock() = default;

  /// Reads at most eight bits.
  static unsigned field(const std::uint8_t* block, int bit, int width) {
    const auto both = static_cast<unsigned>(block[bit / 8] | (block[(bit + width - 1) / 8] << 8));
    return (both >> (bit % 8)) & ((1U << width) - 1);
  }

  static std::uint64_t entry(const std::uint8_t* block, int i) {
    unsigned index = block[Format::index_byte(i)];
    if constexpr (Format::top_width > 0) index |= field(block, Format::top_bit(i), Format::top_width) << 8;
    return Format::grid[index];
  }
};

struct IQ1_S : GridBlock<IQ1_S, 50, 32, 9, 8> {
  static constexpr const auto& grid = iq1_grid;
  static constexpr int top_width = 3, sign_width = 1, step_width = 3;
  static constexpr int index_byte(int i) { return 2 + i; }
  static constexpr int top_bit(int i) { return 8 * 34 + i / 4 * 16 + i % 4 * 3; }
  static constexpr int sign_bit(int run) { return 8 * 34 + run / 4 * 16 + 15; }
  static constexpr int step_bit(int s) { return 8 * 34 + 16 * s + 12; }
};

struct IQ1_M : GridBlock<IQ1_M, 56, 16, 9, 8> {
  static constexpr const auto& grid = iq1_grid;
  static constexpr int top_width = 3, sign_width = 1, step_width = 3;
  static constexpr int index_byte(int i) { return i; }
  static constexpr int top_bit(int i) { return 8 * 32 + 4 * i; }
  static constexpr int sign_bit(int run) { return 8 * 32 + 4 * run + 3; }
  static constexpr int step_bit(int s) { return 8 * 48 + s / 4 * 16 + s % 4 * 3; }

  /// A quarter of the factor follows each four steps. The multiplication gathers them in its top 16 bits.
  static std::uint16_t factor(const std::uint8_t* block) {
    const std::uint64_t nibbles = (stored_at<std::uint64_t>(block + 48) >> 12) & 0x000F'000F'000F'000FU;
    return static_cast<std::uint16_t>((nibbles * 0x0001'0010'0100'1000U) >> 48);
  }
};

struct IQ2_XXS : GridBlock<IQ2_XXS, 66, 32, 43, 8> {
  static constexpr const auto& grid = iq2_xxs_grid;
  static constexpr int top_width = 0, sign_width = 7, step_width = 4;
  static constexpr int index_byte(int i) { return 2 + i / 4 * 8 + i % 4; }
  static constexpr int sign_bit(int run) { return 8 * 6 + run / 4 * 64 + run % 4 * 7; }
  static constexpr int step_bit(int s) { return 8 * 6 + 64 * s + 28; }
};

struct IQ2_XS : GridBlock<IQ2_XS, 74, 16, 43, 8> {
  static constexpr const auto& grid = iq2_xs_grid;
  static constexpr int top_width = 1, sign_width = 7, step_width = 4;
  static constexpr int index_byte(int i) { return 2 + 2 * i; }
  static constexpr int top_bit(int i) { return 8 * 3 + 16 * i; }
  static constexpr int sign_bit(int run) { return 8 * 3 + 16 * run + 1; }
  static constexpr int step_bit(int s) { return 8 * 66 + 4 * s; }
};

struct IQ2_S : GridBlock<IQ2_S, 82, 16, 43, 8> {
  static constexpr const auto& grid = iq2_s_grid;
  static constexpr int top_width = 2, sign_width = 8, step_width = 4;
  static constexpr int index_byte(int i) { return 2 + i; }
  static constexpr int top_bit(int i) { return 8 * 66 + 2 * i; }
  static constexpr int sign_bit(int run) { return 8 * (34 + run); }
  static constexpr int step_bit(int s) { return 8 * 74 + 4 * s; }
};

struct IQ3_XXS : GridBlock<IQ3_XXS, 98, 32, 62, 4> {
  static constexpr const auto& grid = iq3_xxs_grid;
  static constexpr int top_width = 0, sign_width = 7, step_width = 4;
  static constexpr int index_byte(int i) { return 2 + i; }
  static constexpr int sign_bit(int run) { return 8 * 66 + run / 4 * 32 + run % 4 * 7; }
  static constexpr int step_bit(int s) { return 8 * 66 + 32 * s + 28; }
};

struct IQ3_S : GridBlock<IQ3_S, 110, 32, 15, 1> {
  static constexpr const auto& grid = iq3_s_grid;
  static constexpr int top_width = 1, sign_width = 8, step_width = 4;
  static constexpr int index_byte(int i) { return 2 + i; }
  static constexpr int top_bit(int i) { return 8 * 66 + i; }
  static constexpr int sign_bit(int run) { return 8 * (74 + run); }
  static constexpr int step_bit(int s) { return 8 * 106 + 4 * s; }
};

}  // namespace kiln::detail::block_formats
