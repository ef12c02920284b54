// The rounding direction, the flushing of subnormals and the traps are settings of a thread. Kiln always computes under
// IEEE 754's defaults, since pending work may run later and on another thread than the call that asked for it.
#pragma once

#include <cstdint>

namespace kiln::detail {

/// Gives this thread the default mode for a scope, and then restores the mode that it had.
class DefaultFloatingPointMode {
 public:
  DefaultFloatingPointMode() : own_(control_register()) {
    if (changed_it()) set_control_register(default_control);
  }
  ~DefaultFloatingPointMode() {
    if (changed_it()) set_control_register(own_);
  }
  DefaultFloatingPointMode(const DefaultFloatingPointMode&) = delete;
  DefaultFloatingPointMode& operator=(const DefaultFloatingPointMode&) = delete;

  /// Runs `body` in the default mode. Use it for inline arithmetic, which the compiler could move out of a scope.
  template <class Body>
  static auto apply(const Body& body) {
    if (is_default(control_register())) [[likely]] {
      return body();
    }
    decltype(body()) result;
    const auto store_result = [&] { result = body(); };
    call([](const void* function) { (*static_cast<decltype(store_result)*>(function))(); }, &store_result);
    return result;
  }

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t default_control = 0x1F80;
  static constexpr std::uint64_t exception_flags = 0x3F;
  static std::uint64_t control_register() { return __builtin_ia32_stmxcsr(); }
#else
  static constexpr std::uint64_t default_control = 0;
  static constexpr std::uint64_t exception_flags = 0;
  static std::uint64_t control_register();
#endif

  static void set_control_register(std::uint64_t control);
  static bool is_default(std::uint64_t control) { return (control & ~exception_flags) == default_control; }
  static void call(void (*function)(const void*), const void* argument);
  bool changed_it() const { return !is_default(own_); }

  std::uint64_t own_;
};

}  // namespace kiln::detail
