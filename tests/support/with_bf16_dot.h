// Lets a test run the kernels of the bf16 dot product on any processor.
#pragma once

#include "backend/cpu/simd/bf16_dot.h"

namespace kiln::test {

/// While it lives, those kernels run: on the instruction on each target that has it, and otherwise on its emulation.
class WithBf16Dot {
 public:
  WithBf16Dot() : previous_(detail::cpu::emulate_bf16_dot(detail::cpu::Bf16Emulation::where_missing)) {}
  ~WithBf16Dot() { detail::cpu::emulate_bf16_dot(previous_); }
  WithBf16Dot(const WithBf16Dot&) = delete;
  WithBf16Dot& operator=(const WithBf16Dot&) = delete;

 private:
  detail::cpu::Bf16Emulation previous_;
};

}  // namespace kiln::test
