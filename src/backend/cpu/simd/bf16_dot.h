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

/// Which targets emulate the instruction. `KILN_EMULATE_BF16=1` chooses all of them.
enum class Bf16Emulation : std::uint8_t { nowhere, where_missing, everywhere };

/// Returns the previous setting. No kernel may be running.
Bf16Emulation emulate_bf16_dot(Bf16Emulation emulation);

}  // namespace kiln::detail::cpu
