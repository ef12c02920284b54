// The statistics of memory use, and the limit of the cache.
#include "kiln/memory.h"

#include <gtest/gtest.h>

#include <cstdint>

#include "kiln/kiln.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(MemoryStats, BytesGoFromLiveToCachedAndLeaveAPeak) {
  constexpr std::int64_t bytes = 1 << 20;
  empty_memory_cache();
  reset_peak_memory();
  const MemoryStats before = memory_stats();
  EXPECT_EQ(before.cached_bytes, 0);
  EXPECT_EQ(before.peak_bytes, before.live_bytes);
  {
    const auto x = (ones({bytes / 4}) * 2).eval();
    EXPECT_EQ(memory_stats().live_bytes, before.live_bytes + bytes);
    EXPECT_GT(memory_stats().system_allocations, before.system_allocations);
  }
  EXPECT_EQ(memory_stats().live_bytes, before.live_bytes);
  EXPECT_EQ(memory_stats().peak_bytes, before.live_bytes + bytes);
  EXPECT_EQ(memory_stats().cached_bytes, bytes);
  reset_peak_memory();
  EXPECT_EQ(memory_stats().peak_bytes, before.live_bytes);
}

TEST(MemoryStats, TheCacheCanBeLimited) {
  const std::int64_t original = memory_cache_limit();
  ones({1 << 20}).eval();
  set_memory_cache_limit(1 << 20);
  EXPECT_EQ(memory_cache_limit(), 1 << 20);
  EXPECT_LE(memory_stats().cached_bytes, 1 << 20);
  set_memory_cache_limit(0);
  ones({1 << 16}).eval();
  EXPECT_EQ(memory_stats().cached_bytes, 0);
  EXPECT_ERROR(ValueError, "set_memory_cache_limit: -1 bytes is negative", set_memory_cache_limit(-1));
  set_memory_cache_limit(original);
}

TEST(MemoryStats, AWarmTrainingStepTakesNothingFromTheSystem) {
  const ThreadCount one(1);  // a worker's first part in a kernel may come at any step
  Generator generator(1);
  const auto x = randn({96, 200}, {.generator = &generator});
  const auto labels = zeros<Int>({96});
  const auto hidden = randn({200, 128}, {.generator = &generator}).require_grad();
  const auto bias = zeros({128}).require_grad();
  const auto last = randn({128, 10}, {.generator = &generator}).require_grad();
  AdamW optimizer({hidden, bias, last});
  const auto step = [&] {
    optimizer.step(backward(cross_entropy(matmul(relu(matmul(x, hidden) + bias), last), labels)));
  };
  for (int i = 0; i < 3; ++i) step();
  const MemoryStats warm = memory_stats();
  for (int i = 0; i < 5; ++i) step();
  EXPECT_EQ(memory_stats().system_allocations, warm.system_allocations);
  EXPECT_EQ(memory_stats().live_bytes, warm.live_bytes);
}

}  // namespace
}  // namespace kiln::test
