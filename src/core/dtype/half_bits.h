// Conversions between f32 and the 16-bit formats. They select rather than branch, so loops over them vectorize.
#pragma once

#include <bit>
#include <cstdint>

namespace kiln::detail {

inline constexpr std::uint32_t f32_infinity_bits = 0x7F80'0000;
inline constexpr std::uint32_t f16_rebias = (127U - 15U) << 23;

inline std::uint16_t f16_bits_from(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7FFF'FFFF;
  // Adding just under half of the last kept bit's weight, and then that bit itself, rounds ties to even.
  const std::uint32_t normal = (magnitude - f16_rebias + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  // The ULP of 0.5F is 2^-24, the spacing of subnormal halves, so the addition does the rounding.
  const std::uint32_t subnormal =
      std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
  const std::uint32_t special = magnitude > f32_infinity_bits ? 0x7E00 : 0x7C00;
  const std::uint32_t finite = magnitude < std::bit_cast<std::uint32_t>(0x1p-14F) ? subnormal : normal;
  const std::uint32_t result = magnitude < std::bit_cast<std::uint32_t>(0x1p16F) ? finite : special;
  return static_cast<std::uint16_t>(result | ((bits >> 16) & 0x8000));
}

inline float from_f16_bits(std::uint16_t half) {
  const std::uint32_t magnitude = half & 0x7FFFU;
  const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  const std::uint32_t shifted = (magnitude << 13) + (magnitude >= 0x7C00 ? 2 * f16_rebias : f16_rebias);
  return std::bit_cast<float>((magnitude < 0x400 ? subnormal : shifted) | ((half & 0x8000U) << 16));
}

inline std::uint16_t bf16_bits_from(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rounded = bits + 0x7FFF + ((bits >> 16) & 1);
  const std::uint32_t quiet_nan = bits | 0x40'0000;
  return static_cast<std::uint16_t>(((bits & 0x7FFF'FFFF) > f32_infinity_bits ? quiet_nan : rounded) >> 16);
}

inline float from_bf16_bits(std::uint16_t half) { return std::bit_cast<float>(std::uint32_t{half} << 16); }

}  // namespace kiln::detail
