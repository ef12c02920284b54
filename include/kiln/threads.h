/// \file
/// How many threads CPU kernels use. No result depends on it, except for the last bits of LAPACK's.
#pragma once

namespace kiln {

/// The most threads that one kernel uses, the calling one included. Until it is set, it is the value of the
/// environment variable `KILN_THREADS`, or else the number of CPUs that the process's affinity and quota allow.
/// Throws `ValueError` if `KILN_THREADS` is not a valid count.
int thread_count();

/// Throws `ValueError` unless `count` is from 1 to 1024.
void set_thread_count(int count);

}  // namespace kiln
