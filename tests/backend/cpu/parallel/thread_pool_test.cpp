// The thread pool: how it divides work, what it does with errors and forks, and how many threads it starts.
#include "backend/cpu/parallel/thread_pool.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "backend/cpu/parallel/thread_count.h"
#include "kiln/error.h"
#include "platform/linux/control_group.h"
#include "support/engine.h"
#include "support/expect.h"
#include "support/process.h"

namespace kiln::test {
namespace {

using detail::cpu::parallel_for;

bool runs_each_task_once(std::int64_t count) {
  std::vector<int> runs(static_cast<std::size_t>(count));
  parallel_for(count, [&](std::int64_t task) { ++runs[static_cast<std::size_t>(task)]; });
  return runs == std::vector(runs.size(), 1);
}

/// Each task waits for all the others, so this returns only if `threads` threads take part.
std::size_t threads_that_meet(int threads) {
  std::atomic<int> arrived = 0;
  std::mutex mutex;
  std::set<std::thread::id> seen;
  parallel_for(threads, [&](std::int64_t /*task*/) {
    ++arrived;
    while (arrived < threads) std::this_thread::yield();
    const std::lock_guard lock(mutex);
    seen.insert(std::this_thread::get_id());
  });
  return seen.size();
}

TEST(ThreadPool, RunsEachTaskOnceAsTheCountChanges) {
  for (const int threads : {1, 2, 5, 3}) {
    const ThreadCount scope(threads);
    for (std::int64_t count = 0; count < 300; ++count) ASSERT_TRUE(runs_each_task_once(count));
    EXPECT_EQ(threads_that_meet(threads), static_cast<std::size_t>(threads));
  }
}

TEST(ThreadPool, RangesCoverEverythingInWholeGrains) {
  const ThreadCount scope(3);
  for (const std::int64_t count : {1, 15, 16, 17, 100, 1001}) {
    std::vector<int> runs(static_cast<std::size_t>(count));
    detail::cpu::parallel_ranges(count, 8, [&](std::int64_t begin, std::int64_t end) {
      EXPECT_EQ(begin % 8, 0);
      for (; begin < end; ++begin) ++runs[static_cast<std::size_t>(begin)];
    });
    EXPECT_EQ(runs, std::vector(runs.size(), 1));
  }
}

TEST(ThreadPool, SurvivesNestedCallsAndConcurrentCallers) {
  const ThreadCount scope(3);
  in_parallel(4, [](int /*caller*/) {
    for (int round = 0; round < 100; ++round)
      parallel_for(5, [](std::int64_t task) { EXPECT_TRUE(runs_each_task_once(task)); });
  });
}

TEST(ThreadPool, RethrowsATasksExceptionAndGoesOn) {
  const ThreadCount scope(3);
  EXPECT_ERROR(ValueError, "task 7", parallel_for(9, [](std::int64_t task) {
                 if (task == 7) throw ValueError("task 7");
               }));
  EXPECT_EQ(threads_that_meet(3), 3U);
}

TEST(ThreadPool, WorkersRoundToNearestWhateverTheirMakerDid) {
  const ThreadCount scope(3);
  const std::thread::id caller = std::this_thread::get_id();
  std::fesetround(FE_UPWARD);
  std::atomic<int> arrived = 0;
  parallel_for(3, [&](std::int64_t /*task*/) {
    ++arrived;
    while (arrived < 3) std::this_thread::yield();
    const volatile float tiny = 0x1p-30F;
    EXPECT_EQ(1 + tiny > 1, std::this_thread::get_id() == caller);
  });
  std::fesetround(FE_TONEAREST);
}

TEST(ThreadPool, AForkedChildStartsItsOwnWorkers) {
  if (KILN_TEST_EMULATED) GTEST_SKIP() << "qemu 7.2 aborts when the child of a process with threads starts one";
  const ThreadCount scope(3);
  ASSERT_EQ(threads_that_meet(3), 3U);
  EXPECT_TRUE(succeeds_in_a_child([] { return threads_that_meet(3) == 3 && runs_each_task_once(100); }));
  EXPECT_EQ(threads_that_meet(3), 3U);
}

TEST(ThreadPool, TheCountComesFromTheProgramOrTheEnvironment) {
  EXPECT_ERROR(ValueError, "set_thread_count: 0", set_thread_count(0));
  EXPECT_ERROR(ValueError, "set_thread_count: 1025", set_thread_count(1025));
  const ThreadCount chosen(2);
  setenv("KILN_THREADS", "7", 1);
  EXPECT_EQ(detail::cpu::default_thread_count(), 7);
  EXPECT_EQ(thread_count(), 2);
  for (const char* bad : {"0", "-1", "two", "2x", "99999999999"}) {
    setenv("KILN_THREADS", bad, 1);
    EXPECT_ERROR(ValueError, "KILN_THREADS", detail::cpu::default_thread_count());
  }
  unsetenv("KILN_THREADS");
  EXPECT_LE(detail::cpu::default_thread_count(), static_cast<int>(std::thread::hardware_concurrency()));
}

TEST(ThreadPool, TheTightestControlGroupQuotaApplies) {
  const std::filesystem::path root = testing::TempDir() + "kiln_cgroup_" + std::to_string(getpid());
  const auto write = [&](const char* file, const char* text) {
    std::filesystem::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text;
  };
  write("version2", "0::/jobs/one\n");
  write("jobs/one/cpu.max", "max 100000\n");
  write("jobs/cpu.max", "250000 100000\n");
  write("cpu.max", "800000 100000\n");
  EXPECT_EQ(detail::ControlGroups({root / "version2", root}).cpus(), 3);
  write("jobs/one/memory.max", "max\n");
  write("jobs/memory.max", "5000\n");
  write("memory.high", "4000\n");
  EXPECT_EQ(detail::ControlGroups({root / "version2", root}).memory_bytes(), 4000);

  write("version1", "6:memory:/jobs\n5:cpuset:/jobs\n4:cpu,cpuacct:/unmounted\n");
  write("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(detail::ControlGroups({root / "version1", root}).cpus(), 1);
  write("memory/jobs/memory.limit_in_bytes", "3000\n");
  EXPECT_EQ(detail::ControlGroups({root / "version1", root}).memory_bytes(), 3000);
  EXPECT_EQ(detail::ControlGroups({root / "absent", root}).cpus(), detail::ControlGroups::unlimited);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace kiln::test
