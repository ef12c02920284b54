#include "platform/linux/control_group.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>

namespace kiln::detail {
namespace {

std::int64_t cpus_of_group(const std::string& folder) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (std::ifstream version2(folder + "/cpu.max"); version2) {
    version2 >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : ControlGroups::unlimited;
}

std::int64_t memory_of_group(const std::string& folder) {
  std::int64_t tightest = ControlGroups::unlimited;
  for (const char* file : {"/memory.max", "/memory.high", "/memory.limit_in_bytes"}) {
    if (std::int64_t bytes = 0; std::ifstream(folder + file) >> bytes) tightest = std::min(tightest, bytes);
  }
  return tightest;
}

std::int64_t tightest_limit(const ControlGroups& groups, const char* controller,
                            std::int64_t (*limit_of)(const std::string& folder)) {
  std::int64_t tightest = ControlGroups::unlimited;
  std::ifstream membership(groups.membership_file);
  // Each line is "id:controllers:/path", with no controllers in version 2. Every ancestor's limit applies too.
  for (std::string id, controllers, path; std::getline(std::getline(membership, id, ':'), controllers, ':');) {
    std::getline(membership, path);
    const bool listed = fmt::format(",{},", controllers).find(fmt::format(",{},", controller)) != std::string::npos;
    if (!listed && !controllers.empty()) continue;
    for (std::size_t end = path.size(); end != std::string::npos;
         end = end > 0 ? path.rfind('/', end - 1) : std::string::npos) {
      tightest = std::min(tightest, limit_of(fmt::format("{}/{}{}", groups.root, controllers, path.substr(0, end))));
    }
  }
  return tightest;
}

}  // namespace

std::int64_t ControlGroups::cpus() const { return tightest_limit(*this, "cpu", cpus_of_group); }

std::int64_t ControlGroups::memory_bytes() const { return tightest_limit(*this, "memory", memory_of_group); }

}  // namespace kiln::detail
