// How many threads the process should use.
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

#include "backend/cpu/thread_count.h"
#include "core/fail.h"
#include "kiln/threads.h"

namespace kiln {
namespace detail::cpu {
namespace {

constexpr int max_threads = 1024;

constinit std::atomic<int> chosen_count{0};

/// The CPUs, rounded up, that one control group's files allow; `max_threads` if they are absent or set no limit.
int quota_of_group(const std::string& folder) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (std::ifstream version2(folder + "/cpu.max"); version2) {
    version2 >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return max_threads;
  return static_cast<int>(std::min<std::int64_t>((quota + period - 1) / period, max_threads));
}

int allowed_cpus() {
#ifdef __linux__
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof(cpus), &cpus) == 0) return CPU_COUNT(&cpus);
#endif
  return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

}  // namespace

int cpu_quota(const std::string& membership_file, const std::string& root) {
  int cpus = max_threads;
  std::ifstream membership(membership_file);
  // Each line is "id:controllers:/path", with no controllers in version 2. Every ancestor's limit applies too.
  for (std::string id, controllers, path; std::getline(std::getline(membership, id, ':'), controllers, ':');) {
    std::getline(membership, path);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    for (std::size_t end = path.size(); end != std::string::npos;
         end = end > 0 ? path.rfind('/', end - 1) : path.npos) {
      cpus = std::min(cpus, quota_of_group(fmt::format("{}/{}{}", root, controllers, path.substr(0, end))));
    }
  }
  return cpus;
}

int default_thread_count() {
  const char* variable = std::getenv("KILN_THREADS");  // NOLINT(concurrency-mt-unsafe): Kiln never sets a variable
  const std::string text = variable != nullptr ? variable : "";
  if (text.empty()) return std::min(allowed_cpus(), cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup"));
  int count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 1 || count > max_threads) {
    fail<ValueError>("KILN_THREADS: \"{}\" is not a whole number from 1 to {}", text, max_threads);
  }
  return count;
}

}  // namespace detail::cpu

int thread_count() {
  int count = detail::cpu::chosen_count.load(std::memory_order_relaxed);
  if (count != 0) return count;
  const int by_default = detail::cpu::default_thread_count();
  return detail::cpu::chosen_count.compare_exchange_strong(count, by_default) ? by_default : count;
}

void set_thread_count(int count) {
  if (count < 1 || count > detail::cpu::max_threads) {
    detail::fail<ValueError>("set_thread_count: {} is not from 1 to {}", count, detail::cpu::max_threads);
  }
  detail::cpu::chosen_count.store(count, std::memory_order_relaxed);
}

}  // namespace kiln
