// Lets a test run the kernels of the bf16 dot product on any processor.
#pragma once

#include "backend/cpu/simd/bf16_dot.h"

namespace kiln::test {

/// While it lives, those kernels run: on the instruction if the current target has it, and otherwise on its emulation.
class WithBf16Dot {
 public:
  WithBf16Dot() : was_emulated_(detail::cpu::emulate_bf16_dot(false)) {
    detail::cpu::emulate_bf16_dot(detail::cpu::bf16_dot_for(detail::Precision::bf16) == detail::cpu::Bf16Dot::none);
  }
  ~WithBf16Dot() { detail::cpu::emulate_bf16_dot(was_emulated_); }
  WithBf16Dot(const WithBf16Dot&) = delete;
  WithBf16Dot& operator=(const WithBf16Dot&) = delete;

 private:
  bool was_emulated_;
};

}  // namespace kiln::test
