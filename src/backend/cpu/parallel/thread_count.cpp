#include "backend/cpu/parallel/thread_count.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <string>

#include "core/fail.h"
#include "core/memory/allocator.h"
#include "kiln/threads.h"
#include "platform/processor.h"

namespace kiln {
namespace detail::cpu {
namespace {

constexpr int max_threads = 1024;

constinit std::atomic<int> chosen_count{0};
constinit std::atomic<bool> is_set_by_program{false};
constinit thread_local bool works_alone = false;

const char* threads_variable() {
  const char* variable = std::getenv("KILN_THREADS");  // NOLINT(concurrency-mt-unsafe): Kiln never sets a variable
  return variable != nullptr ? variable : "";
}

}  // namespace

int default_thread_count() {
  const std::string text = threads_variable();
  if (text.empty()) return std::min(usable_cpu_count(), max_threads);
  int count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 1 || count > max_threads) {
    fail<ValueError>("KILN_THREADS: \"{}\" is not a whole number from 1 to {}", text, max_threads);
  }
  return count;
}

void share_default_threads(int processes) {
  if (!is_set_by_program && *threads_variable() == '\0') chosen_count = std::max(default_thread_count() / processes, 1);
}

void keep_kernels_on_this_thread() { works_alone = true; }

}  // namespace detail::cpu

int thread_count() {
  if (detail::cpu::works_alone) return 1;
  int count = detail::cpu::chosen_count.load(std::memory_order_relaxed);
  if (count != 0) return count;
  const int by_default = detail::or_memory_error(detail::cpu::default_thread_count);
  return detail::cpu::chosen_count.compare_exchange_strong(count, by_default) ? by_default : count;
}

void set_thread_count(int count) {
  if (count < 1 || count > detail::cpu::max_threads) {
    detail::fail<ValueError>("set_thread_count: {} is not from 1 to {}", count, detail::cpu::max_threads);
  }
  detail::cpu::is_set_by_program = true;
  detail::cpu::chosen_count.store(count, std::memory_order_relaxed);
}

}  // namespace kiln
