#include "platform/floating_point_mode.h"

#include <cfenv>

namespace kiln::detail {

#if defined(__x86_64__)

void DefaultFloatingPointMode::set_control_register(std::uint64_t control) {
  __builtin_ia32_ldmxcsr(static_cast<unsigned>(control));
}

#elif defined(__aarch64__)

std::uint64_t DefaultFloatingPointMode::control_register() {
  std::uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return control;
}

void DefaultFloatingPointMode::set_control_register(std::uint64_t control) {
  asm volatile("msr fpcr, %0" : : "r"(control));
}

#else

// Standard C++ knows only the rounding direction.
std::uint64_t DefaultFloatingPointMode::control_register() {
  return static_cast<std::uint64_t>(std::fegetround() ^ FE_TONEAREST);
}

void DefaultFloatingPointMode::set_control_register(std::uint64_t control) {
  std::fesetround(static_cast<int>(control) ^ FE_TONEAREST);
}

#endif

void DefaultFloatingPointMode::call(void (*function)(const void*), const void* argument) {
  const DefaultFloatingPointMode mode;
  function(argument);
}

}  // namespace kiln::detail
