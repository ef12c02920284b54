// The encoders whose scale follows directly from a block's extreme values. They compute what Python's gguf package
// does, in which the codes come from the scale before that is rounded to f16.
//
// Each takes one block of finite values and their largest magnitude, and returns false if that is too large.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <span>

#include "backend/cpu/quantized/encoders/field_writers.h"
#include "core/quantization/block_formats.h"

namespace kiln::detail::cpu {

/// Where the reciprocal of a tiny scale overflows, the package's codes are all zero.
inline float finite_reciprocal(float scale) {
  const float factor = reciprocal_or_zero(scale);
  return std::isinf(factor) ? 0 : factor;
}

inline bool write_block(block_formats::Q8_0 /*format*/, const float* values, float magnitude,
                        std::uint8_t* __restrict block) {
  const float scale = magnitude / 127;
  const float factor = finite_reciprocal(scale);
  for (int i = 0; i < 32; ++i) {
    // Halves round away from zero. The fraction and its double are exact, as adding 0.5 is not.
    const float steps = values[i] * factor;
    const auto whole = static_cast<int>(steps);
    block[2 + i] = static_cast<std::uint8_t>(whole + static_cast<int>(2 * (steps - static_cast<float>(whole))));
  }
  return write_half(scale, block);
}

template <class Format>
  requires block_formats::is_one_of<Format, block_formats::Q4_0, block_formats::Q4_1, block_formats::Q5_0,
                                    block_formats::Q5_1>
bool write_block(Format /*format*/, const float* values, float magnitude, std::uint8_t* __restrict block) {
  constexpr int top = (1 << Format::bits) - 1;
  float lowest = 0;
  float scale = 0;
  if constexpr (Format::has_offsets) {
    lowest = std::ranges::min(std::span(values, 32));
    scale = (std::ranges::max(std::span(values, 32)) - lowest) / top;
    if (!write_half(lowest, block + 2)) return false;
  } else {
    scale =
        *std::find_if(values, values + 32, [&](float value) { return std::abs(value) == magnitude; }) / -Format::bias;
  }
  if (!write_half(scale, block)) return false;

  std::uint8_t levels[32] = {};
  if (const float factor = reciprocal_or_zero(scale); !std::isinf(factor)) {
    for (int i = 0; i < 32; ++i) {
      const float raised = (values[i] - lowest) * factor + (Format::has_offsets ? 0.5F : Format::bias + 0.5F);
      levels[i] = static_cast<std::uint8_t>(std::min(static_cast<int>(raised), top));
    }
  }
  join_nibbles<16>(levels, block + Format::bytes - 16);
  if constexpr (Format::bits == 5) {
    std::uint32_t fifths = 0;
    for (int i = 0; i < 32; ++i) fifths |= static_cast<std::uint32_t>(levels[i] >> 4) << i;
    std::memcpy(block + Format::bytes - 20, &fifths, sizeof fifths);
  }
  return true;
}

inline bool write_block(block_formats::MXFP4 /*format*/, const float* values, float magnitude,
                        std::uint8_t* __restrict block) {
  // The package rounds the logarithm to f32, which takes the last few floats below a power of two for that power.
  // Below 2^-125 it converts a negative exponent to a byte, which is undefined. Here that gives the smallest scale.
  const auto logarithm = static_cast<float>(std::log2(static_cast<double>(std::max(magnitude, 0x1p-125F))));
  block[0] = static_cast<std::uint8_t>(std::floor(logarithm) + 125);
  float scale = 0;
  block_formats::MXFP4::read_scales(block, &scale, nullptr);

  // Ties go to the smaller magnitude. A code whose value overflows has an infinite threshold, and is never chosen.
  std::int32_t steps[32] = {};
  const auto half_of_code = [&](int i) { return scale * static_cast<float>(block_formats::fp4_codes[i]) / 2; };
  for (int code = 1; code < 8; ++code) {
    const float threshold = half_of_code(code - 1) + half_of_code(code);
    for (int i = 0; i < 32; ++i) steps[i] += std::abs(values[i]) > threshold ? 1 : 0;
  }
  std::uint8_t indices[32];
  for (int i = 0; i < 32; ++i)
    indices[i] = static_cast<std::uint8_t>(steps[i] + (values[i] < 0 && steps[i] > 0 ? 8 : 0));
  join_nibbles<16>(indices, block + 1);
  return true;
}

/// Halves round away from zero.
inline void ternary_levels(const float* values, float magnitude, std::uint8_t* __restrict levels) {
  const float factor = finite_reciprocal(magnitude);
  for (int i = 0; i < 256; ++i) {
    const float steps = values[i] * factor;
    levels[i] = static_cast<std::uint8_t>((steps > -0.5F ? 1 : 0) + (steps >= 0.5F ? 1 : 0));
  }
}

/// Each byte is the smallest fraction of 256 whose first digits in base 3 are its levels.
template <int Count, int Digits>
void join_ternary_digits(const std::uint8_t* levels, std::uint8_t* __restrict bytes) {
  for (int i = 0; i < Count; ++i) {
    int number = 0;
    for (int digit = 0; digit < 5; ++digit) number = 3 * number + (digit < Digits ? levels[Count * digit + i] : 0);
    bytes[i] = static_cast<std::uint8_t>((number * 256 + 242) / 243);
  }
}

inline bool write_block(block_formats::TQ1_0 /*format*/, const float* values, float magnitude,
                        std::uint8_t* __restrict block) {
  std::uint8_t levels[256];
  ternary_levels(values, magnitude, levels);
  join_ternary_digits<32, 5>(levels, block);
  join_ternary_digits<16, 5>(levels + 160, block + 32);
  join_ternary_digits<4, 4>(levels + 240, block + 48);
  return write_half(magnitude, block + 52);
}

inline bool write_block(block_formats::TQ2_0 /*format*/, const float* values, float magnitude,
                        std::uint8_t* __restrict block) {
  std::uint8_t levels[256];
  ternary_levels(values, magnitude, levels);
  join_bit_pairs(levels, 0, block);
  return write_half(magnitude, block + 64);
}

}  // namespace kiln::detail::cpu
