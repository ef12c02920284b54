#include "platform/fork.h"

#include <pthread.h>

#include <chrono>
#include <thread>

namespace kiln::detail {

constinit std::atomic<std::uint8_t> process_generation{1};

namespace {

/// This mutex is held from the start of a `fork` to its end.
constinit std::mutex fork_mutex;
constinit std::atomic<bool> is_forking{false};
constinit std::atomic<int> delaying_threads{0};
constinit thread_local int delays_of_thread = 0;

constinit std::mutex list_mutex;
constinit ForkSafeMutex* first_mutex = nullptr;

int own_share_of_delays() { return delays_of_thread > 0 ? 1 : 0; }

}  // namespace

struct ForkHandlers {
  // The mutexes come last, since the work that is waited for needs them.
  static void before() {
    fork_mutex.lock();
    is_forking = true;
    while (delaying_threads > own_share_of_delays()) std::this_thread::sleep_for(std::chrono::microseconds(50));
    list_mutex.lock();
    for (ForkSafeMutex* each = first_mutex; each != nullptr; each = each->next_) each->mutex_.lock();
  }

  static void in_parent() {
    for (ForkSafeMutex* each = first_mutex; each != nullptr; each = each->next_) each->mutex_.unlock();
    list_mutex.unlock();
    is_forking = false;
    fork_mutex.unlock();
  }

  static void in_child() {
    process_generation = static_cast<std::uint8_t>(process_generation % 255 + 1);
    delaying_threads = own_share_of_delays();
    in_parent();
  }
};

namespace {

[[maybe_unused]] const int installed =
    pthread_atfork(ForkHandlers::before, ForkHandlers::in_parent, ForkHandlers::in_child);

}  // namespace

void call_in_forked_child(void (*callback)()) { pthread_atfork(nullptr, nullptr, callback); }

ForkDelay::ForkDelay(bool needed) : needed_(needed) {
  if (!needed || delays_of_thread++ > 0) return;
  for (++delaying_threads; is_forking; ++delaying_threads) {
    --delaying_threads;
    const std::lock_guard until_it_is_over(fork_mutex);
  }
}

ForkDelay::~ForkDelay() {
  if (needed_ && --delays_of_thread == 0) --delaying_threads;
}

void ForkSafeMutex::enlist() {
  const std::lock_guard lock(list_mutex);
  if (is_listed_.load(std::memory_order_relaxed)) return;
  next_ = first_mutex;
  first_mutex = this;
  is_listed_.store(true, std::memory_order_release);
}

}  // namespace kiln::detail
