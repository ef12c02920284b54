#include "platform/threads.h"

#include <pthread.h>

#include <csignal>
#include <initializer_list>

namespace kiln::detail {

ThreadExitHook::ThreadExitHook(void (*callback)(void* hook)) {
  pthread_key_t key = {};
  if (::pthread_key_create(&key, callback) != 0) return;
  key_ = key;
  has_key_ = true;
}

ThreadExitHook::~ThreadExitHook() {
  if (has_key_.exchange(false)) ::pthread_key_delete(static_cast<pthread_key_t>(key_));
}

bool ThreadExitHook::add_this_thread() const {
  return has_key_ && ::pthread_setspecific(static_cast<pthread_key_t>(key_), this) == 0;
}

void block_termination_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int each : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) ::sigaddset(&signals, each);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace kiln::detail
