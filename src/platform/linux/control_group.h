// The limits that Linux's control groups put on the process.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

namespace kiln::detail {

struct ControlGroups {
  static constexpr std::int64_t unlimited = std::numeric_limits<std::int64_t>::max();

  /// The tightest quota, rounded up to whole CPUs.
  std::int64_t cpus() const;
  /// The tightest limit on memory, hard or throttling.
  std::int64_t memory_bytes() const;

  /// This file lists the process's groups, whose folders are under `root`.
  std::string membership_file = "/proc/self/cgroup";
  std::string root = "/sys/fs/cgroup";
};

}  // namespace kiln::detail
