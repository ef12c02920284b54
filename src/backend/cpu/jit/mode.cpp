#include "backend/cpu/jit/mode.h"

#include <atomic>
#include <cstdlib>
#include <string_view>

#include "core/fail.h"

namespace kiln::detail::cpu::jit {
namespace {

std::atomic<Mode>& chosen_mode() {
  static std::atomic<Mode> chosen = [] {
    const char* text = std::getenv("KILN_JIT");  // NOLINT(concurrency-mt-unsafe): Kiln never sets a variable
    const std::string_view setting = text == nullptr ? "" : text;
    if (setting.empty() || setting == "1") return Mode::when_worthwhile;
    if (setting == "0") return Mode::off;
    if (setting == "always") return Mode::always;
    fail<ValueError>("KILN_JIT: \"{}\" is not 0, 1 or always", setting);
  }();
  return chosen;
}

}  // namespace

Mode mode() { return chosen_mode().load(std::memory_order_relaxed); }

void set_mode(Mode chosen) { chosen_mode().store(chosen, std::memory_order_relaxed); }

}  // namespace kiln::detail::cpu::jit
