// Whether products run on the processor's bf16 dot product. bf16_dot-inl.h has the vector code.
#pragma once

#include <cstdint>

#include "core/precision.h"

namespace kiln::detail::cpu {

enum class Bf16Dot : std::uint8_t {
  /// Operands are widened to f32.
  none,
  native,
  /// The kernels for the instruction run on a slow emulation of it.
  emulated,
};

/// What a product of `precision` uses on the current target.
Bf16Dot bf16_dot_for(Precision precision);

/// Turns the emulation on or off, as `KILN_EMULATE_BF16` does, and returns whether it was on. No kernel may be running.
bool emulate_bf16_dot(bool emulate);

}  // namespace kiln::detail::cpu
