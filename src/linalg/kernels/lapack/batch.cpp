#include "linalg/kernels/lapack/batch.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <limits>
#include <mutex>

#include "backend/cpu/parallel/thread_pool.h"
#include "core/fail.h"
#include "platform/fork.h"

#ifdef KILN_WITH_OPENBLAS
extern "C" int openblas_get_num_threads();
extern "C" void openblas_set_num_threads(int count);
#endif

namespace kiln::detail::linalg_kernels::lapack {
namespace {

/// Sets the number of LAPACK's threads, and returns what it was. Any library but OpenBLAS keeps its own setting.
int exchange_thread_count(int count) {
#ifdef KILN_WITH_OPENBLAS
  const int previous = openblas_get_num_threads();
  if (previous != count) openblas_set_num_threads(count);
  return previous;
#else
  return count;
#endif
}

/// OpenBLAS has a fixed number of buffers, of which each running call takes one.
constexpr int most_calls = 64;

/// The right to call LAPACK for a scope. Its thread count belongs to the whole process, so turns with one thread may
/// overlap, but a turn with more has LAPACK to itself. Turns begin in the order in which they were asked for, and the
/// last to end restores the program's own setting.
class Turn {
 public:
  Turn(int threads, int calls) : calls_(threads > 1 ? most_calls : calls) {
    std::unique_lock lock(queue_.mutex);
    const std::uint64_t ticket = queue_.tickets++;
    queue_.changed.wait(lock, [&] { return queue_.admitted == ticket && queue_.calls + calls_ <= most_calls; });
    if (queue_.calls == 0) queue_.own_threads = exchange_thread_count(threads);
    queue_.calls += calls_;
    ++queue_.admitted;
    queue_.changed.notify_all();
  }

  ~Turn() {
    const std::lock_guard lock(queue_.mutex);
    queue_.calls -= calls_;
    if (queue_.calls == 0) exchange_thread_count(queue_.own_threads);
    queue_.changed.notify_all();
  }

  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  struct Queue {
    std::mutex mutex;
    std::condition_variable changed;
    std::uint64_t tickets = 0;
    std::uint64_t admitted = 0;
    int calls = 0;
    int own_threads = 1;
  };

  /// It is never destroyed, so that LAPACK can run during exit.
  static Queue& the_queue() {
    static auto* const queue = new Queue;
    return *queue;
  }

  /// OpenBLAS ends its threads before a `fork`, which it cannot do during a call. A child also finds the queue empty.
  ForkDelay delay_;
  Queue& queue_ = the_queue();
  int calls_;
};

// Work is counted in multiplications, roughly. Once woken, OpenBLAS's threads spin for about a tenth of a second and
// compete with Kiln's, so only a large matrix may wake them.
constexpr double work_for_own_threads = 1 << 26;
constexpr double work_for_a_task = 1 << 13;

}  // namespace

void check_size(const char* operation, const Matrices& a, double elements) {
  constexpr int most = std::numeric_limits<int>::max();
  if (std::max(static_cast<double>(a.rows) * static_cast<double>(a.columns), elements) <= most) return;
  fail<ShapeError>("{}: a matrix of [{}, {}]: it needs an array of more than {} elements, which LAPACK cannot index",
                   operation, a.rows, a.columns, most);
}

void for_each_matrix(const Matrices& a, std::int64_t sides, FunctionRef<void(std::int64_t)> task) {
  const double work =
      static_cast<double>(a.rows * a.columns) * static_cast<double>(std::min(a.rows, a.columns) + sides);
  const int threads = thread_count();
  if (work >= work_for_own_threads && 2 * a.count <= threads) {
    const Turn turn(threads, 1);
    for (std::int64_t index = 0; index < a.count; ++index) task(index);
    return;
  }

  const auto grain = static_cast<std::int64_t>(std::clamp(work_for_a_task / work, 1.0, 16.0));
  const auto calls = static_cast<int>(std::min<std::int64_t>({ceil_div(a.count, grain), threads, most_calls}));
  const Turn turn(1, calls);
  std::atomic<std::int64_t> next = 0;
  cpu::parallel_for(calls, [&](std::int64_t) {
    for (std::int64_t first = next.fetch_add(grain); first < a.count; first = next.fetch_add(grain)) {
      for (std::int64_t index = first; index < std::min(first + grain, a.count); ++index) task(index);
    }
  });
}

}  // namespace kiln::detail::linalg_kernels::lapack
