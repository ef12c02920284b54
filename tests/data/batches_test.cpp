// Which items are in which batch: sources, shuffling and shards.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <memory>
#include <numeric>
#include <set>

#include "data/indices.h"
#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

static_assert(std::input_iterator<data::Batches<Tensor<1>>::Iterator>);

bool has_each_index_once(IndexList indices, std::int64_t count) {
  IndexList expected(static_cast<std::size_t>(count));
  std::iota(expected.begin(), expected.end(), 0);
  std::ranges::sort(indices);
  return indices == expected;
}

TEST(Batches, KeepTheOrderAndEndWithAShortOne) {
  EXPECT_EQ(indices_in(data::batches({.size = 2}, arange(5))), (IndexBatches{{0, 1}, {2, 3}, {4}}));
  EXPECT_EQ(index_batches({.size = 2}, 5), (IndexBatches{{0, 1}, {2, 3}, {4}}));
  EXPECT_EQ(index_batches({.size = 2}, 4), (IndexBatches{{0, 1}, {2, 3}}));
  EXPECT_EQ(index_batches({.size = 2, .drop_last = true}, 5), (IndexBatches{{0, 1}, {2, 3}}));
  EXPECT_EQ(index_batches({.size = std::numeric_limits<std::int64_t>::max()}, 2), (IndexBatches{{0, 1}}));
  EXPECT_EQ(data::batches({.size = 2}, arange(5)).size(), 3);
}

TEST(Batches, MayBeNone) {
  EXPECT_TRUE(index_batches({.size = 3, .drop_last = true}, 2).empty());
  EXPECT_TRUE(index_batches({.shuffle = true, .workers = 2}, 0).empty());
  EXPECT_TRUE(indices_in(data::batches({.shuffle = true}, arange(0))).empty());
}

TEST(Batches, HaveTheSameRowsOfEachTensorInItsOwnType) {
  const Tensor<1, Int> labels = arange(7, {.device = Device::cpu()});
  const Tensor<2> strided = counting({3, 7}, DType::bf16).as<2>().transpose();
  const AnyTensor any = counting({7, 0, 2}, DType::f64);
  std::int64_t rows = 0;
  for (const auto& [indices, x, y] : data::batches({.size = 3, .shuffle = true}, labels, strided, any)) {
    static_assert(std::is_same_v<decltype(x), const Tensor<2>> && std::is_same_v<decltype(y), const AnyTensor>);
    EXPECT_EQ(indices.device(), Device::cpu());
    Values expected;
    for (const double i : indices.to_vector<double>()) expected.insert(expected.end(), {i, i + 7, i + 14});
    expect_values(x, expected);
    expect_type(x, DType::bf16, {indices.size(), 3});
    expect_type(y, DType::f64, {indices.size(), 0, 2});
    rows += indices.size();
  }
  EXPECT_EQ(rows, 7);
}

TEST(Batches, AreIndependentOfTheSource) {
  const Tensor<1> x = {1, 2};
  const std::vector<Tensor<1>> set = {x};
  const Tensor<1> rows = *data::batches({.size = 2}, x).begin();
  const Tensor<2> items = *data::batches({}, set).begin();
  rows(0) = 5;
  items(0, 0) = 6;
  x(1) = 7;
  expect_values(rows, {5, 2});
  expect_values(items, {6, 2});
  expect_values(x, {1, 7});
}

TEST(Batches, PassGradientsToATrackedSource) {
  const Tensor<1> x = ones({3}).require_grad();
  for (const int workers : {0, 1}) {
    const Tensor<1> batch = *data::batches({.size = 2, .workers = workers}, x).begin();
    expect_values(backward(sum(batch * 3))[x], {3, 3, 0});
  }
}

TEST(Batches, CostWhatAGatherDoes) {
  const Tensor<2> windows = arange(4096.0).eval().unfold(0, 2048, 1);
  const Tensor<1, Int> rows = arange(2).eval();
  const Meter by_hand;
  const Tensor<2> expected = take(windows, 0, rows).eval();
  const std::int64_t kernels = by_hand.kernels();
  const std::int64_t elements = by_hand.elements();

  const auto loop = data::batches({.size = 2}, windows).begin();
  const Meter meter;
  const Tensor<2> batch = loop->eval();
  EXPECT_LE(meter.kernels(), kernels);
  EXPECT_LE(meter.elements(), elements);
  EXPECT_LT(by_hand.live_bytes(), windows.byte_size() / 16);
  expect_identical(batch, expected);
}

TEST(Batches, OwnATemporaryDataSetAndReferToAnyOther) {
  struct MoveOnly {
    std::unique_ptr<std::int64_t> first = std::make_unique<std::int64_t>(10);

    static int size() { return 2; }
    std::int64_t operator[](int index) const { return *first + index; }
  };
  const auto owner = data::batches({}, MoveOnly());
  EXPECT_EQ(indices_in(owner), (IndexBatches{{10}, {11}}));

  IndexList growing = {4};
  const auto borrower = data::batches({.size = 2}, growing);
  growing.push_back(5);
  EXPECT_EQ(indices_in(borrower), (IndexBatches{{4, 5}}));
}

TEST(Batches, NeedNoMemoryForTheOrderWithoutShuffling) {
  const auto huge = data::batches({.size = 2, .shard = {1, 4}}, index_dataset(std::int64_t{1} << 60));
  EXPECT_EQ(huge.size(), std::int64_t{1} << 57);
  expect_values(*huge.begin(), {1, 5});
}

TEST(Batches, RefuseBadArgumentsAtTheCall) {
  const Tensor<1> x = zeros({4});
  Generator generator;
  data::Position position;
  EXPECT_ERROR(ShapeError, "tensor 0 is [4] and tensor 2 is [3, 4]", data::batches({}, x, x, zeros({3, 4})));
  EXPECT_ERROR(ShapeError, "tensor 1 is []", data::batches({}, x, AnyTensor(scalar(1))));
  EXPECT_THROW(static_cast<void>(data::batches({}, x, Tensor<1>())), ValueError);
  EXPECT_ERROR(ValueError, "the size 0 is not positive", data::batches({.size = 0}, x));
  EXPECT_ERROR(ValueError, "size -1 is negative", data::batches({}, index_dataset(-1)));
  EXPECT_ERROR(ValueError, "-1 workers", data::batches({.workers = -1}, x));
  EXPECT_ERROR(ValueError, "a prefetch of 0", data::batches({.prefetch = 0}, x));
  EXPECT_ERROR(ValueError, "shard 2 of 2", data::batches({.shard = {2, 2}}, x));
  EXPECT_ERROR(ValueError, "shard 0 of 0", data::batches({.shard = {0, 0}}, x));
  EXPECT_ERROR(ValueError, "a seed or a generator", data::batches({.seed = 1, .generator = &generator}, x));
  EXPECT_ERROR(ValueError, "epoch 3 has no effect", data::batches({.epoch = 3}, x));
  EXPECT_ERROR(ValueError, "an epoch or a position", data::batches({.seed = 1, .epoch = 0, .position = &position}, x));
  EXPECT_ERROR(IndexError, "past the last of 0 batches", *data::batches({}, zeros({0})).begin());
}

TEST(Shuffling, GivesEachLoopANewOrderFromTheGenerator) {
  const auto batches = data::batches({.size = 8, .shuffle = true}, arange(30));
  seed(1);
  const IndexBatches first = indices_in(batches);
  const IndexBatches second = indices_in(batches);
  EXPECT_TRUE(has_each_index_once(in_one_list(first), 30) && has_each_index_once(in_one_list(second), 30));
  EXPECT_NE(first, second);

  const Generator::State before = default_generator().state();
  Generator own(1);
  EXPECT_EQ(index_batches({.size = 8, .shuffle = true, .generator = &own}, 30), first);
  EXPECT_EQ(index_batches({.size = 8, .shuffle = true, .generator = &own}, 30), second);
  indices_in(data::batches({}, arange(3)));
  EXPECT_EQ(default_generator().state(), before);
}

TEST(Shuffling, WithASeedDependsOnlyOnItAndTheEpoch) {
  const auto order = [](std::uint64_t number, std::int64_t epoch, std::int64_t size) {
    return in_one_list(index_batches({.size = size, .shuffle = true, .seed = number, .epoch = epoch}, 30));
  };
  const Generator::State before = default_generator().state();
  EXPECT_EQ(order(1, 2, 30), order(1, 2, 7));
  EXPECT_NE(order(1, 2, 30), order(1, 3, 30));
  EXPECT_NE(order(1, 2, 30), order(2, 2, 30));
  EXPECT_NE(order(1, 2, 30), order(2, 1, 30));
  EXPECT_EQ(default_generator().state(), before);
}

TEST(Shuffling, WithASeedAloneTakesEachLoopForTheNextEpoch) {
  const auto counted = data::batches({.size = 8, .shuffle = true, .seed = 1}, arange(30));
  const auto fixed = data::batches({.size = 8, .shuffle = true, .seed = 1, .epoch = 1}, arange(30));
  EXPECT_EQ(counted.size(), 4);
  for (const int epoch : {0, 1, 2}) {
    const IndexBatches order = indices_in(counted);
    EXPECT_EQ(order, index_batches({.size = 8, .shuffle = true, .seed = 1, .epoch = epoch}, 30));
    EXPECT_EQ(order == indices_in(fixed), epoch == 1);
  }
}

TEST(Shuffling, MakesAllOrdersEquallyLikely) {
  std::map<IndexList, int> counts;
  for (int epoch = 0; epoch < 600; ++epoch) {
    ++counts[*data::batches({.size = 3, .shuffle = true, .seed = 0, .epoch = epoch}, index_dataset(3), std::identity())
                  .begin()];
  }
  EXPECT_EQ(counts.size(), 6U);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 100, 37);  // Four standard deviations.
}

/// The batches of each rank, where each has seeded its default generator differently.
std::vector<IndexBatches> batches_of_ranks(data::BatchOptions options, std::int64_t count) {
  std::vector<IndexBatches> ranks(static_cast<std::size_t>(options.shard.count));
  for (IndexBatches& own : ranks) {
    seed(static_cast<std::uint64_t>(options.shard.rank));
    for (const IndexList& batch : data::batches(options, index_dataset(count), std::identity())) own.push_back(batch);
    ++options.shard.rank;
  }
  return ranks;
}

void expect_disjoint_shards(data::BatchOptions options) {
  options.shard = {0, 3};
  for (const std::int64_t size : {2, 3, 5}) {
    options.size = size;
    for (std::int64_t count = 3; count < 34; ++count) {
      const auto ranks = batches_of_ranks(options, count);
      IndexBatches all;
      for (const IndexBatches& own : ranks) {
        EXPECT_EQ(std::ssize(own), (count - 1) / (3 * size) + 1);
        all.insert(all.end(), own.begin(), own.end());
      }
      for (const IndexList& batch : all) EXPECT_TRUE(!batch.empty() && std::ssize(batch) <= size);
      EXPECT_TRUE(has_each_index_once(in_one_list(all), count)) << count << " items in batches of " << size;
    }
  }
}

TEST(Shards, AreDisjointCoverTheDataAndHaveEquallyManyBatches) {
  expect_disjoint_shards({.shuffle = true});
  expect_disjoint_shards({.shuffle = true, .seed = 5});
  expect_disjoint_shards({.shuffle = true, .seed = 5, .epoch = 1});
}

TEST(Shards, WithoutACommonEpochShuffleTheirOwnItems) {
  seed(1);
  const auto odd = data::batches({.size = 4, .shuffle = true, .drop_last = true, .shard = {1, 2}}, arange(12));
  std::set<IndexList> orders;
  std::set<std::int64_t> seen;
  for (int epoch = 0; epoch < 8; ++epoch) {
    const IndexList order = in_one_list(indices_in(odd));
    EXPECT_EQ(order.size(), 4U);
    orders.insert(order);
    seen.insert(order.begin(), order.end());
  }
  EXPECT_GT(orders.size(), 4U);
  EXPECT_EQ(seen, (std::set<std::int64_t>{1, 3, 5, 7, 9, 11}));

  // Equal seeds do not put neighbouring items into one step.
  const auto ranks = batches_of_ranks({.size = 20, .shuffle = true, .seed = 1, .shard = {0, 2}}, 40);
  IndexList neighbours = ranks[0][0];
  for (std::int64_t& index : neighbours) ++index;
  EXPECT_NE(ranks[1][0], neighbours);

  const IndexList repeated = index_batches({.size = 4, .shuffle = true, .shard = {1, 2, true}}, 7).at(0);
  EXPECT_EQ(repeated.at(3), repeated[0]);
  EXPECT_EQ(index_batches({.shuffle = true, .shard = {2, 3, true}}, 1), (IndexBatches{{0}}));
}

TEST(Shards, ShareOutDropOrRepeatTheRemainder) {
  using Ranks = std::vector<IndexBatches>;
  EXPECT_EQ(batches_of_ranks({.size = 2, .shard = {0, 2}}, 5), (Ranks{{{0, 2}, {4}}, {{1}, {3}}}));
  EXPECT_EQ(batches_of_ranks({.size = 2, .drop_last = true, .shard = {0, 2}}, 7), (Ranks{{{0, 2}}, {{1, 3}}}));
  EXPECT_EQ(batches_of_ranks({.size = 2, .shard = {0, 2, true}}, 5), (Ranks{{{0, 2}, {4}}, {{1, 3}, {0}}}));
  EXPECT_EQ(batches_of_ranks({.size = 2, .shard = {0, 3, true}}, 1), (Ranks{{{0}}, {{0}}, {{0}}}));
  EXPECT_EQ(indices_in(data::batches({.size = 2, .shard = {1, 2}}, arange(5))), (IndexBatches{{1}, {3}}));
}

TEST(Shards, TogetherGiveTheBatchOfOneProcess) {
  const IndexBatches whole = index_batches({.size = 4, .shuffle = true, .seed = 2, .epoch = 0}, 8);
  const auto ranks = batches_of_ranks({.size = 2, .shuffle = true, .seed = 2, .epoch = 0, .shard = {0, 2}}, 8);
  for (std::size_t b = 0; b < 2; ++b) {
    EXPECT_EQ(whole[b], (IndexList{ranks[0][b][0], ranks[1][b][0], ranks[0][b][1], ranks[1][b][1]}));
  }
}

TEST(Shards, RefuseOnAllRanksWhatCouldNotResumeOrWouldLeaveOneWithoutItems) {
  data::Position position;
  for (const int rank : {0, 1}) {
    const data::Shard shard = {rank, 2};
    EXPECT_ERROR(ValueError, "need the same seed",
                 index_batches({.shuffle = true, .shard = shard, .position = &position}, 4));
    EXPECT_ERROR(ValueError, "3 items in batches of 1 leave some of 2 ranks", index_batches({.shard = shard}, 3));
    EXPECT_ERROR(ValueError, "set drop_last or shard.repeat", index_batches({.size = 8, .shard = shard}, 1));
  }
}

}  // namespace
}  // namespace kiln::test
