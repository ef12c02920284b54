// The setting that turns the compiler of CPU loops on and off.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu::jit {

enum class Mode : std::uint8_t {
  /// The interpreter runs everything.
  off,
  /// A loop is compiled once it has had enough work to pay for that, if it then is faster.
  when_worthwhile,
  /// Every loop is compiled at its first launch, if it can be.
  always,
};

/// The mode that `KILN_JIT` or `set_mode` has chosen. Throws `ValueError` if that variable names none.
Mode mode();
void set_mode(Mode chosen);

}  // namespace kiln::detail::cpu::jit
