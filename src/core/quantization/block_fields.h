// Reads the kinds of field that several of GGUF's block formats have.
#pragma once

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

/// Splits 64 bytes into 256 levels of two bits. Each half of the bytes holds four runs of 32 levels, with the first run
/// in its lowest bits.
inline void split_bit_pairs(Bytes bytes, Levels levels) {
#pragma GCC unroll 8
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i) levels[32 * run + i] = (bytes[run / 4 * 32 + i] >> (run % 4 * 2)) & 3;
  }
}

/// A word whose byte `i` is bit `i` of `bits`, which is below 256.
constexpr std::uint64_t byte_for_each_bit(std::uint64_t bits) {
  // Each byte of the word keeps one bit of its copy, and adding 0x7F carries that to the top.
  const std::uint64_t one_each = (bits * 0x0101'0101'0101'0101U) & 0x8040'2010'0804'0201U;
  return ((one_each + 0x7F7F'7F7F'7F7F'7F7FU) & 0x8080'8080'8080'8080U) >> 7;
}

}  // namespace kiln::detail::block_formats
