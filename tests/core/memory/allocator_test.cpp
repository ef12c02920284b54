// The allocator and its cache of freed blocks.
#include "core/memory/allocator.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>
#include <thread>

#include "core/memory/block_cache.h"
#include "kiln/kiln.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;

TEST(Allocator, MemoryOfEverySizeIsAlignedWritableAndReused) {
  for (std::size_t bytes = 1; bytes < 40 * mebibyte; bytes = bytes * 3 + 1) {
    void* first = detail::allocate(bytes);
    const std::size_t alignment = bytes >= 2 * mebibyte ? 2 * mebibyte : (bytes > detail::largest_unaligned ? 64 : 16);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(first) % alignment, 0U) << bytes;
    std::memset(first, 1, bytes);
    detail::deallocate(first, bytes);
    const Meter meter;
    detail::deallocate(detail::allocate(bytes), bytes);
    EXPECT_EQ(meter.system_allocations(), 0) << bytes;
  }
}

// None of this memory is touched, so it costs only addresses.
TEST(Allocator, TheCacheStaysWithinItsLimit) {
  const std::size_t bytes = detail::cache_limit() / 3;
  std::array<void*, 5> blocks = {};
  for (void*& block : blocks) block = detail::allocate(bytes);
  for (void* block : blocks) detail::deallocate(block, bytes);
  EXPECT_GE(detail::cached_bytes(), bytes);
  EXPECT_LE(detail::cached_bytes(), detail::cache_limit());
}

TEST(Allocator, AnImpossibleRequestThrowsAndChangesNothing) {
  EXPECT_ERROR(MemoryError, "no memory for", detail::allocate(~std::size_t{0}));
  const Tensor<2> huge = zeros({1 << 25, 1 << 25}) + 1;
  EXPECT_ERROR(MemoryError, "no memory for", huge.eval());
  EXPECT_ERROR(MemoryError, "no memory for", huge.eval());
  expect_all(huge.slice(5, Range{0, 3}), 1);
}

TEST(Allocator, TensorsOutliveTheirThreadAndItsCaches) {
  const Meter meter;
  Tensor<1> handed_over;
  std::thread([&] {
    thread_local Tensor<1> destroyed_last;
    destroyed_last = ones({3}) + 1;
    handed_over = destroyed_last * 2;
  }).join();
  expect_values(handed_over, {4, 4, 4});
  handed_over = {};
  EXPECT_EQ(meter.live_bytes(), 0);
}

}  // namespace
}  // namespace kiln::test
