/// \file
/// The C++ types of 16-bit floating elements. They store and convert; arithmetic on them happens in `float`.
#pragma once

#include <cstdint>

namespace kiln {

/// An IEEE 754 binary16 number: the element of `DType::f16`.
struct Float16 {
  std::uint16_t bits = 0;

  Float16() = default;
  /// Rounds to nearest, ties to even.
  explicit Float16(float value);
  operator float() const;
};

/// The upper half of a `float`: the element of `DType::bf16`.
struct BFloat16 {
  std::uint16_t bits = 0;

  BFloat16() = default;
  /// Rounds to nearest, ties to even.
  explicit BFloat16(float value);
  operator float() const;
};

}  // namespace kiln
