// The block formats for weights that are -1, 0 or 1 times the f16 scale with which the block ends.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/quantization/block_fields.h"

namespace kiln::detail::block_formats {

/// The one scale of a block is repeated for each 32 values, since no kernel takes a longer span.
template <int Size>
struct TernaryBlock {
  static constexpr int bits = 2, values = 256, bytes = Size, span = 32, bias = 1;
  static constexpr bool has_offsets = false;

  static void read_scales(Bytes block, float* scales, float* /*offsets*/) {
    std::fill_n(scales, values / span, half_at(block + Size - 2));
  }
};

/// Each byte is a fraction of 256, and its levels are the first digits of that fraction in base 3. There are runs of
/// 32 and 16 bytes with five digits each, and one of 4 bytes with four.
struct TQ1_0 : TernaryBlock<54> {
  static void read_levels(Bytes block, Levels levels) {
    read_digits<32, 5>(block, levels);
    read_digits<16, 5>(block + 32, levels + 160);
    read_digits<4, 4>(block + 48, levels + 240);
  }

 private:
  template <int Count, int Digits>
  static void read_digits(Bytes run, Levels levels) {
    for (int digit = 0, power = 1; digit < Digits; ++digit, power *= 3) {
      for (int i = 0; i < Count; ++i) {
        levels[Count * digit + i] = static_cast<std::uint8_t>((((run[i] * power) & 255) * 3) >> 8);
      }
    }
  }
};

struct TQ2_0 : TernaryBlock<66> {
  static void read_levels(Bytes block, Levels levels) { split_bit_pairs(block, levels); }
};

}  // namespace kiln::detail::block_formats
