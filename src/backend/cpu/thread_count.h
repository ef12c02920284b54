// Where the number of threads comes from until the program sets it.
#pragma once

namespace kiln::detail::cpu {

/// `KILN_THREADS`, or else what the process's affinity and quota allow.
int default_thread_count();

}  // namespace kiln::detail::cpu
