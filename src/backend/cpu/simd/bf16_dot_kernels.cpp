// Decides whether the current target has a bf16 dot product that is worth using.
#include "backend/cpu/simd/bf16_dot.h"

#include <cstdlib>
#include <string_view>
#include <utility>

#include "backend/cpu/simd/highway_config.h"
#include "core/fail.h"
#include "platform/processor.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/bf16_dot_kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

bool has_fast_bf16_dot() {
  if (HWY_TARGET != HWY_AVX3 && HWY_TARGET != HWY_NEON) return false;
  static const bool has_it = has_cpu_feature(CpuFeature::fast_bf16_dot);
  return has_it;
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {
namespace {

Bf16Emulation& bf16_emulation() {
  static Bf16Emulation emulation = [] {
    const char* value = std::getenv("KILN_EMULATE_BF16");  // NOLINT(concurrency-mt-unsafe): Kiln never sets a variable
    const std::string_view text = value != nullptr ? value : "";
    if (!text.empty() && text != "0" && text != "1") fail<ValueError>("KILN_EMULATE_BF16: \"{}\" is not 0 or 1", text);
    return text == "1" ? Bf16Emulation::everywhere : Bf16Emulation::nowhere;
  }();
  return emulation;
}

}  // namespace

HWY_EXPORT(has_fast_bf16_dot);

Bf16Dot bf16_dot_for(Precision precision) {
  if (precision == Precision::full) return Bf16Dot::none;
  const Bf16Emulation emulation = bf16_emulation();
  if (emulation != Bf16Emulation::everywhere && HWY_DYNAMIC_DISPATCH(has_fast_bf16_dot)()) return Bf16Dot::native;
  return emulation == Bf16Emulation::nowhere ? Bf16Dot::none : Bf16Dot::emulated;
}

Bf16Emulation emulate_bf16_dot(Bf16Emulation emulation) { return std::exchange(bf16_emulation(), emulation); }

}  // namespace kiln::detail::cpu
#endif
