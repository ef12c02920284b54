// Where the number of threads comes from until the program sets it.
#pragma once

namespace kiln::detail::cpu {

/// Returns `KILN_THREADS`, or else what the process's affinity and quota allow.
int default_thread_count();

/// Unless a count has been set or `KILN_THREADS` gives one, divides the cores equally among `processes`.
void share_default_threads(int processes);

/// Makes `thread_count()` 1 on the calling thread from now on, so that its kernels leave the thread pool to others.
void keep_kernels_on_this_thread();

}  // namespace kiln::detail::cpu
