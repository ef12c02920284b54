// The block formats whose four bits for each value are an index into a table of sixteen codes.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "core/quantization/block_fields.h"

namespace kiln::detail::block_formats {

/// The codes of IQ4_NL and IQ4_XS, as the gguf Python package 0.19 lists them.
inline constexpr std::array<std::int8_t, 16> iq4_codes = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                          1,    13,   25,  38,  53,  69,  89,  113};

/// Twice the values of the 4-bit float E2M1. GGUF reads its negative zero as a positive one.
inline constexpr std::array<std::int8_t, 16> fp4_codes = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/// Byte `i` holds the indices of the levels `i` and `i + Count`.
template <class Format, int Count>
inline void look_up_nibbles(Bytes bytes, Levels levels) {
  for (int i = 0; i < Count; ++i) {
    levels[i] = static_cast<std::uint8_t>(Format::codes[bytes[i] & 15] + Format::bias);
    levels[i + Count] = static_cast<std::uint8_t>(Format::codes[bytes[i] >> 4] + Format::bias);
  }
}

/// An f16 scale, and 16 bytes of indices.
struct IQ4_NL {
  static constexpr int bits = 8, values = 32, bytes = 18, span = 32, bias = 128;
  static constexpr bool has_offsets = false;
  static constexpr const auto& codes = iq4_codes;

  static void read_levels(Bytes block, Levels levels) { look_up_nibbles<IQ4_NL, 16>(block + 2, levels); }
  static void read_scales(Bytes block, float* scales, float* /*offsets*/) { *scales = half_at(block); }
};

/// An f16 factor, the top two bits and then the low four of eight multiples of it, and 128 bytes of indices.
struct IQ4_XS {
  static constexpr int bits = 8, values = 256, bytes = 136, span = 32, bias = 128;
  static constexpr bool has_offsets = false;
  static constexpr const auto& codes = iq4_codes;

  static void read_levels(Bytes block, Levels levels) {
    for (int s = 0; s < 8; ++s) look_up_nibbles<IQ4_XS, 16>(block + 8 + 16 * s, levels + 32 * s);
  }

  static void read_scales(Bytes block, float* __restrict scales, float* /*offsets*/) {
    const float factor = half_at(block);
    for (int s = 0; s < 8; ++s) {
      const int low = (block[4 + s / 2] >> (s % 2 * 4)) & 15;
      const int high = (block[2 + s / 4] >> (s % 4 * 2)) & 3;
      scales[s] = factor * static_cast<float>((low | (high << 4)) - 32);
    }
  }
};

/// One byte `e` for the scale 2^(e - 128), and 16 bytes of indices.
struct MXFP4 {
  static constexpr int bits = 5, values = 32, bytes = 17, span = 32, bias = 12;
  static constexpr bool has_offsets = false;
  static constexpr const auto& codes = fp4_codes;

  static void read_levels(Bytes block, Levels levels) { look_up_nibbles<MXFP4, 16>(block + 1, levels); }

  static void read_scales(Bytes block, float* scales, float* /*offsets*/) {
    const std::uint32_t exponent = block[0];
    *scales = std::bit_cast<float>(exponent < 2 ? 0x0020'0000U << exponent : (exponent - 1) << 23);
  }
};

/// Four bytes that hold twice the scales as E4M3 floats, and eight bytes of indices for each scale.
struct NVFP4 {
  static constexpr int bits = 5, values = 64, bytes = 36, span = 16, bias = 12;
  static constexpr bool has_offsets = false;
  static constexpr const auto& codes = fp4_codes;

  static void read_levels(Bytes block, Levels levels) {
    for (int s = 0; s < 4; ++s) look_up_nibbles<NVFP4, 8>(block + 4 + 8 * s, levels + 16 * s);
  }

  /// GGUF ignores the sign bit, and reads the positive NaN as zero. The other bits fit into those of an f16.
  static void read_scales(Bytes block, float* __restrict scales, float* /*offsets*/) {
    for (int s = 0; s < 4; ++s) {
      scales[s] = block[s] == 0x7F ? 0 : from_f16_bits(static_cast<std::uint16_t>((block[s] & 0x7F) << 7)) * 128;
    }
  }
};

}  // namespace kiln::detail::block_formats
