// Where the number of threads comes from until the program sets it.
#pragma once

#include <string>

namespace kiln::detail::cpu {

/// The tightest CPU quota, rounded up, of the control groups that `membership_file` lists under the folder `root`.
int cpu_quota(const std::string& membership_file, const std::string& root);

/// `KILN_THREADS`, or else what the process's affinity and quota allow.
int default_thread_count();

}  // namespace kiln::detail::cpu
