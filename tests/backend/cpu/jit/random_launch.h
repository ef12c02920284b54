// Random programs for the CPU back end, with random layouts and elements.
#pragma once

#include <cstdint>

#include "backend/cpu/jit/launch.h"
#include "fusion/property/dice.h"

namespace kiln::test::jit {

enum class ProgramStyle : std::uint8_t {
  /// A few operations of any kind and dtype.
  mixed,
  /// More inputs and live values than the processor has registers.
  crowded,
};

/// The result may be strided, and it and the side outputs may replace inputs.
Launch random_elementwise(model::Dice& dice, const Shape& shape, ProgramStyle style);

/// Reduces some adjacent axes of `shape`.
Launch random_reduction(model::Dice& dice, const Shape& shape, ProgramStyle style);

}  // namespace kiln::test::jit
