// The identity, the environment, the forks and the exit of this process.
#pragma once

#include <cstdint>

namespace kiln::detail {

/// The system's number for this process, which is never 0.
std::int64_t process_id();

/// Like `std::getenv`, but returns null in a program that runs with more privileges than its user. It is for variables
/// that choose code to load.
const char* trusted_environment_variable(const char* name);

/// Has every later `fork` call `callback` first, on the thread that forks.
void call_before_fork(void (*callback)());

/// Like `std::atexit`, but `callback` is given the exit status.
void call_at_exit(void (*callback)(int status));

}  // namespace kiln::detail
