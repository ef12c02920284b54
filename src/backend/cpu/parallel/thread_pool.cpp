#include "backend/cpu/parallel/thread_pool.h"

#include <hwy/cache_control.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "core/memory/allocator.h"
#include "platform/floating_point_mode.h"
#include "platform/fork.h"
#include "platform/threads.h"

namespace kiln::detail::cpu {
namespace {

/// Spinning lasts long enough to bridge the serial work between two kernels, since waking a sleeper takes tens of
/// microseconds.
constexpr std::chrono::microseconds spin_time{200};

/// Spins until `done()`, or for `spin_time`. After the first moments it offers its core to other threads.
template <class Condition>
bool spin_until(const Condition& done) {
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  do {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
      hwy::Pause();
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

struct alignas(allocation_alignment) Workspace {
  std::byte bytes[worker_workspace_bytes];
};

constinit thread_local Workspace* own_workspace = nullptr;

/// The caller waits only for workers that have entered its job, never for one to wake, so a worker that has no core
/// costs nothing.
class Pool {
 public:
  /// Runs the job and returns true, unless another is running.
  bool try_run(int threads, std::int64_t count, FunctionRef<void(std::int64_t)> task) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    const int members = grow_to(threads);
    for (int i = 0; i < members; ++i) {
      Share& share = shares_[static_cast<std::size_t>(i)];
      share.next.store(count * i / members, std::memory_order_relaxed);
      share.end = count * (i + 1) / members;
    }
    task_ = &task;
    members_.store(members, std::memory_order_relaxed);
    open();
    work(0);
    close();
    const std::exception_ptr error = std::exchange(error_, nullptr);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  struct alignas(allocation_alignment) Share {
    std::atomic<std::int64_t> next{0};
    std::int64_t end = 0;
  };

  // The gate holds the job's number, whether workers may still enter it, and how many are inside.
  static constexpr std::uint64_t gate_open = std::uint64_t{1} << 16;
  static constexpr std::uint64_t gate_inside = gate_open - 1;
  static constexpr int gate_job_shift = 17;

  /// Starts workers as needed, and returns how many threads the job gets. That is fewer if the system refuses more.
  int grow_to(int threads) noexcept {
    try {
      while (threads_ < threads) {
        while (std::cmp_less_equal(shares_.size(), threads_)) shares_.emplace_back();
        std::thread([this, index = threads_, workspace = std::make_unique_for_overwrite<Workspace>()] {
          own_workspace = workspace.get();
          serve(index);
        }).detach();
        ++threads_;
      }
    } catch (const std::exception&) {
      return threads_;
    }
    return threads;
  }

  void open() {
    const std::uint64_t job = (gate_.load(std::memory_order_relaxed) >> gate_job_shift) + 1;
    gate_.store(job << gate_job_shift | gate_open);
    if (sleepers_.load() > 0) {
      const std::lock_guard lock(mutex_);
      job_opened_.notify_all();
    }
  }

  void close() {
    const auto empty = [this] { return (gate_.load(std::memory_order_acquire) & gate_inside) == 0; };
    gate_.fetch_and(~gate_open);
    if (empty() || spin_until(empty)) return;
    std::unique_lock lock(mutex_);
    caller_sleeps_.store(true);
    job_emptied_.wait(lock, [this] { return (gate_.load() & gate_inside) == 0; });
    caller_sleeps_.store(false);
  }

  void work(int index) {
    const int members = members_.load(std::memory_order_relaxed);
    for (int i = 0; i < members; ++i) {
      Share& share = shares_[static_cast<std::size_t>((index + i) % members)];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const std::int64_t claimed = share.next.fetch_add(1, std::memory_order_relaxed);
        if (claimed < share.end) run_task(claimed);
      }
    }
  }

  void run_task(std::int64_t index) {
    try {
      (*task_)(index);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!error_) error_ = std::current_exception();
    }
  }

  [[noreturn]] void serve(int index) {
    const DefaultFloatingPointMode mode;  // A new thread inherits the mode of the thread that made it.
    // While a thread of the program blocks Ctrl-C, as `save` does for a moment, the signal must not go to a worker.
    block_termination_signals();
    std::uint64_t last_job = 0;
    const auto has_news = [&] { return gate_.load() >> gate_job_shift != last_job; };
    while (true) {
      const bool wanted = index < members_.load(std::memory_order_relaxed);
      if (!(wanted && spin_until(has_news))) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        job_opened_.wait(lock, has_news);
        --sleepers_;
      }
      std::uint64_t gate = gate_.load();
      while ((gate & gate_open) != 0 && !gate_.compare_exchange_weak(gate, gate + 1)) {
      }
      last_job = gate >> gate_job_shift;
      if ((gate & gate_open) == 0) continue;
      if (index < members_.load(std::memory_order_relaxed)) work(index);
      leave();
    }
  }

  void leave() {
    gate_.fetch_sub(1);
    if (caller_sleeps_.load()) {
      const std::lock_guard lock(mutex_);
      job_emptied_.notify_one();
    }
  }

  alignas(allocation_alignment) std::atomic<std::uint64_t> gate_{0};
  std::atomic<int> members_{0};
  const FunctionRef<void(std::int64_t)>* task_ = nullptr;

  alignas(allocation_alignment) std::atomic<bool> busy_{false};
  std::atomic<int> sleepers_{0};
  std::atomic<bool> caller_sleeps_{false};
  int threads_ = 1;
  std::exception_ptr error_;

  alignas(allocation_alignment) std::deque<Share> shares_ = std::deque<Share>(1);
  std::mutex mutex_;
  std::condition_variable job_opened_;
  std::condition_variable job_emptied_;
};

/// The pool is made on first use and never destroyed, so that kernels can run during exit. A forked child has none of
/// the workers, so it starts a new pool over the old.
Pool& pool() {
  alignas(Pool) static std::byte memory[sizeof(Pool)];
  static Pool* instance = [] {
    Pool* first = or_memory_error([] { return new (memory) Pool; });
    call_in_forked_child([] { instance = new (memory) Pool; });
    return first;
  }();
  return *instance;
}

}  // namespace

std::byte* worker_workspace() { return own_workspace != nullptr ? own_workspace->bytes : nullptr; }

void parallel_for(std::int64_t count, FunctionRef<void(std::int64_t)> task) {
  const int threads = count > 1 ? thread_count() : 1;
  if (threads > 1 && pool().try_run(threads, count, task)) return;
  for (std::int64_t index = 0; index < count; ++index) task(index);
}

}  // namespace kiln::detail::cpu
