#include "platform/process.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>

namespace kiln::detail {

std::int64_t process_id() { return ::getpid(); }

const char* trusted_environment_variable(const char* name) { return ::secure_getenv(name); }

void call_before_fork(void (*callback)()) { ::pthread_atfork(callback, nullptr, nullptr); }

void call_at_exit(void (*callback)(int status)) {
  ::on_exit([](int status, void* function) { reinterpret_cast<void (*)(int)>(function)(status); },
            reinterpret_cast<void*>(callback));
}

}  // namespace kiln::detail
