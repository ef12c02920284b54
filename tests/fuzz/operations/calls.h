// The calls that a fuzzed program is made of.
#pragma once

#include <span>

#include "operations/arguments.h"

namespace kiln::fuzz {

/// What a call may be compared with, beside its own deferred evaluation.
enum class Oracle : std::uint8_t {
  /// Its reference implementation, on row-major copies of the arguments.
  reference,
  /// Nothing, for it writes, depends on a layout, or can magnify a rounding error.
  none,
};

struct Call {
  const char* text;
  Oracle oracle;
  AnyTensor (*run)(Arguments& a);
};

std::span<const Call> calls();

}  // namespace kiln::fuzz
