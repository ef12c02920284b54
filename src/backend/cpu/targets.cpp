#include "backend/cpu/targets.h"

#include "backend/cpu/kernels/highway_config.h"

#include <hwy/targets.h>

#include <cstdint>

#include "core/fail.h"

namespace kiln::detail::cpu {
namespace {

/// One bit for each target; a lower bit is a better one. Read once, before `use_target` hides all but one.
std::int64_t runnable_targets() {
  static const std::int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  return targets;
}

constexpr std::int64_t best_of(std::int64_t targets) { return targets & -targets; }

}  // namespace

std::vector<std::string> available_targets() {
  std::vector<std::string> names;
  for (std::int64_t rest = runnable_targets(); rest != 0; rest -= best_of(rest)) {
    names.emplace_back(hwy::TargetName(best_of(rest)));
  }
  return names;
}

std::string current_target() { return hwy::TargetName(best_of(runnable_targets() & hwy::SupportedTargets())); }

void use_target(const std::string& name) {
  for (std::int64_t rest = runnable_targets(); rest != 0; rest -= best_of(rest)) {
    if (name == hwy::TargetName(best_of(rest))) {
      hwy::SetSupportedTargetsForTest(best_of(rest));
      return;
    }
  }
  fail<DeviceError>("use_target: this machine cannot run \"{}\"", name);
}

}  // namespace kiln::detail::cpu
