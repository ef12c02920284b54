#include "backend/cpu/simd/targets.h"

#include "backend/cpu/simd/highway_config.h"

#include <hwy/targets.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "core/fail.h"

namespace kiln::detail::cpu {
namespace {

/// Every 64-bit Arm processor has NEON. Highway is not asked there: it would also want AES, which a Raspberry Pi 4
/// lacks and no kernel uses, and would print a warning.
constexpr bool runs_every_target = HWY_ARCH_ARM_A64 != 0;

/// Each target is a bit, and a lower bit is a better target. They are read once, before `use_target` hides all but one.
std::int64_t runnable_targets() {
  static const std::int64_t targets = runs_every_target ? HWY_TARGETS : hwy::SupportedTargets() & HWY_TARGETS;
  return targets;
}

constexpr std::int64_t best_of(std::int64_t targets) { return targets & -targets; }

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return std::ranges::equal(a, b, {}, lower, lower);
}

/// The runnable targets that are no better than the one named.
std::int64_t targets_up_to(const char* name) {
  std::string known;
  for (std::int64_t rest = HWY_TARGETS; rest != 0; rest -= best_of(rest)) {
    const char* candidate = hwy::TargetName(best_of(rest));
    if (equal_ignoring_case(name, candidate) && (rest & runnable_targets()) != 0) return rest & runnable_targets();
    known.append(known.empty() ? "" : ", ").append(candidate);
  }
  fail<ValueError>("KILN_INSTRUCTION_SET: \"{}\" is not one of this build's: {}", name, known);
}

}  // namespace

void choose_target() {
  [[maybe_unused]] static const bool chosen = [] {
    const char* cap = std::getenv("KILN_INSTRUCTION_SET");  // NOLINT(concurrency-mt-unsafe): Kiln never sets a variable
    const bool is_capped = cap != nullptr && *cap != '\0';
    const std::int64_t best = best_of(is_capped ? targets_up_to(cap) : runnable_targets());
    if (is_capped || runs_every_target) hwy::SetSupportedTargetsForTest(best);
    return true;
  }();
}

std::vector<std::string> available_targets() {
  std::vector<std::string> names;
  for (std::int64_t rest = runnable_targets(); rest != 0; rest -= best_of(rest)) {
    names.emplace_back(hwy::TargetName(best_of(rest)));
  }
  return names;
}

std::string current_target() {
  choose_target();
  return hwy::TargetName(best_of(runnable_targets() & hwy::SupportedTargets()));
}

void use_target(const std::string& name) {
  choose_target();
  for (std::int64_t rest = runnable_targets(); rest != 0; rest -= best_of(rest)) {
    if (name == hwy::TargetName(best_of(rest))) {
      hwy::SetSupportedTargetsForTest(best_of(rest));
      return;
    }
  }
  fail<DeviceError>("use_target: this machine cannot run \"{}\"", name);
}

}  // namespace kiln::detail::cpu
