// How many digits of their operands products must use.
#pragma once

#include <cstdint>

namespace kiln::detail {

enum class Precision : std::uint8_t {
  full,
  /// A kernel of f32 results may round its operands to bf16, and may flush subnormals. It still sums in f32.
  bf16,
};

}  // namespace kiln::detail
