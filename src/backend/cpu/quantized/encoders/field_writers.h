// Writes the kinds of field that core/quantization/block_fields.h reads.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/dtype/half_bits.h"

namespace kiln::detail::cpu {

/// Returns false if `value` is too large for f16.
inline bool write_half(float value, std::uint8_t* to) {
  const std::uint16_t bits = f16_bits_from(value);
  std::memcpy(to, &bits, sizeof bits);
  return (bits & 0x7FFF) < 0x7C00;
}

inline float reciprocal_or_zero(float scale) { return scale == 0 ? 0 : 1 / scale; }

/// Byte `i` gets the low four bits of the levels `i` and `i + Count`.
template <int Count>
void join_nibbles(const std::uint8_t* levels, std::uint8_t* __restrict bytes) {
  for (int i = 0; i < Count; ++i) bytes[i] = static_cast<std::uint8_t>((levels[i] & 15) | (levels[i + Count] << 4));
}

/// Joins two bits of each of 256 levels, from bit `shift` up, into 64 bytes.
inline void join_bit_pairs(const std::uint8_t* levels, int shift, std::uint8_t* __restrict bytes) {
  std::memset(bytes, 0, 64);
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i) {
      bytes[run / 4 * 32 + i] |= static_cast<std::uint8_t>(((levels[32 * run + i] >> shift) & 3) << (run % 4 * 2));
    }
  }
}

/// Joins bit `shift` of each of 256 levels into 32 bytes. Bit `r` of those is for run `r` of 32 levels.
inline void join_bits(const std::uint8_t* levels, int shift, std::uint8_t* __restrict bytes) {
  std::memset(bytes, 0, 32);
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i) bytes[i] |= static_cast<std::uint8_t>(((levels[32 * run + i] >> shift) & 1) << run);
  }
}

}  // namespace kiln::detail::cpu
