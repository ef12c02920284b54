// Loading ahead on other threads.
#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <set>
#include <thread>

#include "core/context.h"
#include "data/indices.h"
#include "kiln/kiln.h"
#include "support/engine.h"
#include "support/expect.h"
#include "support/process.h"

namespace kiln::test {
namespace {

void wait_for_loads(const std::atomic<int>& loads, int count) {
  while (loads < count) std::this_thread::yield();
}

/// Two epochs of items and batches with noise from the default generator, between the loop's own draws from it.
Tensor<1> noisy_epochs(int workers) {
  seed(3);
  const data::FunctionDataset set(11, [](std::int64_t index) { return randn({300}) + index; });
  const auto mix = [](const std::vector<Tensor<1>>& items) { return data::collate(items) * rand({1}); };
  std::vector<Tensor<1>> results;
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (const Tensor<2>& batch : data::batches({.size = 2, .shuffle = true, .workers = workers}, set, mix)) {
      results.push_back(dropout(batch, 0.5).flatten());
    }
  }
  return cat(results);
}

TEST(Workers, ChangeNoBitsOfRandomAugmentationOrDropout) {
  const Tensor<1> expected = noisy_epochs(0);
  for (const int workers : {1, 2, 7}) expect_identical(noisy_epochs(workers), expected);
}

TEST(Workers, GiveEachItemAndEachBatchOfEachEpochItsOwnStream) {
  using Seeds = std::vector<std::uint64_t>;
  const data::FunctionDataset set(6, [](std::int64_t) { return default_generator().state().seed; });
  const auto with_batch_seed = [](Seeds seeds) {
    seeds.push_back(default_generator().state().seed);
    return seeds;
  };
  const auto first_batch = [&](const data::BatchOptions& options) {
    return *data::batches(options, set, with_batch_seed).begin();
  };
  std::set<std::uint64_t> distinct;
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (const Seeds& seeds : data::batches({.size = 3}, set, with_batch_seed))
      distinct.insert(seeds.begin(), seeds.end());
  }
  EXPECT_EQ(distinct.size(), 16U);
  // An item's stream does not depend on the batch or the rank that it falls to.
  EXPECT_EQ(first_batch({.size = 6, .seed = 1})[3], first_batch({.size = 2, .seed = 1, .shard = {1, 2}})[1]);
}

TEST(Workers, DeliverInOrderAlthoughALaterBatchIsReadyFirst) {
  std::latch third_has_begun(1);
  const data::FunctionDataset set(4, [&](std::int64_t index) {
    if (index == 0) third_has_begun.wait();
    if (index == 2) third_has_begun.count_down();
    return index;
  });
  EXPECT_EQ(indices_in(data::batches({.workers = 2}, set)), (IndexBatches{{0}, {1}, {2}, {3}}));
}

TEST(Workers, LoadAheadByABoundedNumberOfBatches) {
  std::atomic<int> loads = 0;
  const data::FunctionDataset set(1000, [&](std::int64_t) { return ++loads; });
  int taken = 0;
  for ([[maybe_unused]] const auto& batch : data::batches({.workers = 2, .prefetch = 3}, set)) {
    wait_for_loads(loads, ++taken + 6);
    EXPECT_EQ(loads, taken + 6);
    if (taken == 20) break;
  }
  EXPECT_EQ(loads, 26);
}

TEST(Workers, StopBetweenTwoItemsWhenTheLoopIsLeft) {
  // The batch is far too large ever to be finished.
  constexpr std::int64_t endless = std::int64_t{1} << 50;
  std::atomic<int> loads = 0;
  std::atomic<int> running = 0;
  const data::FunctionDataset set(endless, [&](std::int64_t) {
    ++running;
    ++loads;
    std::this_thread::yield();
    return --running;
  });
  const auto unreached = [](const std::vector<int>&) {
    ADD_FAILURE() << "an unfinished batch was collated";
    return 0;
  };
  {
    const auto loop = data::batches({.size = endless / 4, .workers = 3}, set, unreached).begin();
    wait_for_loads(loads, 10);
  }
  EXPECT_EQ(running, 0);
}

struct CorruptItem {
  std::int64_t index;
};

auto corrupt_at_five_and_eight() {
  return data::FunctionDataset(12, [](std::int64_t index) {
    if (index == 5) throw CorruptItem{index};  // NOLINT(hicpp-exception-baseclass): any type must arrive
    if (index == 8) throw FileError("unreadable");
    return index;
  });
}

TEST(Workers, ThrowAtTheBatchThatFailedWithItsType) {
  for (const int workers : {0, 3}) {
    data::Position position;
    IndexList seen;
    try {
      for (const Tensor<1, Int>& batch :
           data::batches({.size = 2, .workers = workers, .position = &position}, corrupt_at_five_and_eight())) {
        seen.push_back(batch(0));
      }
      ADD_FAILURE() << "nothing was thrown";
    } catch (const CorruptItem& error) {
      EXPECT_EQ(error.index, 5);
    }
    EXPECT_EQ(seen, (IndexList{0, 2}));
    EXPECT_EQ(position.step(), 1);
  }
}

TEST(Workers, GoOnAfterABatchThatFailedOrWasSkipped) {
  for (const int workers : {0, 3}) {
    auto loop = data::batches({.size = 2, .workers = workers}, corrupt_at_five_and_eight()).begin();
    for (int skipped = 0; skipped < 4; ++skipped) ++loop;
    EXPECT_ERROR(FileError, "unreadable", *loop);
    expect_values(*++loop, {10, 11});
    EXPECT_TRUE(++loop == std::default_sentinel);
  }
}

TEST(Workers, HaveTheModesInWhichTheLoopBegan) {
  const Tensor<1> weight = ones({1}).require_grad();
  const data::FunctionDataset set(
      2, [&](std::int64_t) { return std::pair(weight * 2, detail::current_context.rounds_activations); });
  for (const int workers : {0, 1}) {
    const auto batches = data::batches({.workers = workers}, set);
    EXPECT_TRUE(std::get<0>(*batches.begin()).requires_grad());
    const auto loop = [&] {
      const NoGrad no_grad;
      const FloatActivations float_activations;
      return batches.begin();
    }();
    EXPECT_FALSE(std::get<0>(*loop).requires_grad());
    expect_values(std::get<1>(*loop), {0});
  }
}

TEST(Workers, LeaveTheThreadPoolToTheLoop) {
  const ThreadCount four(4);
  const data::FunctionDataset set(1, [](std::int64_t) { return thread_count(); });
  expect_values(*data::batches({.workers = 1}, set).begin(), {1});
  expect_values(*data::batches({.workers = 0}, set).begin(), {4});
}

TEST(Workers, LeaveNoWorkPendingForTheLoop) {
  const auto lazy = [](const IndexList&) { return std::pair(exp(ones({10'000})), 0); };
  const auto loop = data::batches({.workers = 1}, index_dataset(1), lazy).begin();
  const Meter meter;
  loop->first.eval();
  EXPECT_EQ(meter.kernels(), 0);
}

TEST(Workers, AreNotWaitedForInAForkedChild) {
  std::optional loop = data::batches({.workers = 2, .prefetch = 1}, index_dataset(9), std::identity()).begin();
  EXPECT_TRUE(succeeds_in_a_child([&] {
    std::int64_t total = 0;
    for (; *loop != std::default_sentinel; ++*loop) total += (*loop)->front();
    loop.reset();
    return total == 36;
  }));
}

}  // namespace
}  // namespace kiln::test
