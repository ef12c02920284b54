// What several threads may do to one tensor at the same time.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

constexpr int threads = 4;

TEST(SharedBetweenThreads, AllMayReadAResultThatNoneHasReadYet) {
  const Values expected = sequence(deferred_length, 2, 2);
  for (int round = 0; round < 30; ++round) {
    const auto inner = counting({deferred_length}) + 1;
    const auto x = inner * 2;
    in_parallel(threads, [&](int index) {
      if (index == 0) expect_values(x, expected);
      if (index == 1) expect_values(inner + inner, expected);
      if (index == 2) expect_values(x.flip(0).clone().flip(0), expected);
      if (index == 3) expect_values(from_span(x.buffer<const float>(), {-1}), expected);
    });
  }
}

TEST(SharedBetweenThreads, AllMayBuildOnOneProduct) {
  for (int round = 0; round < 10; ++round) {
    const auto product = matmul(ones({70, 9}), ones({9, 70}));
    in_parallel(threads, [&](int index) { expect_all(relu(product - index), 9 - index); });
  }
}

TEST(SharedBetweenThreads, AllMayRaceToWriteOutOneIntermediate) {
  const Values values = uniform(lengths[2], 1);
  const auto expected = (exp(floats(values)).eval() + 1).eval();
  for (int round = 0; round < 50; ++round) {
    const auto shared = exp(floats(values));
    const std::array readers = {shared + 1, shared + 1, shared + 1, shared + 1};
    in_parallel(4, [&](int thread) { readers.at(static_cast<std::size_t>(thread)).eval(); });
    for (const auto& reader : readers) ASSERT_TRUE(all(reader == expected));
  }
}

TEST(SharedBetweenThreads, EachMayWriteItsOwnClone) {
  const auto x = counting({lengths.back()});
  in_parallel(threads, [&](int index) {
    const auto own = x.clone();
    own += index;
    expect_values(own, sequence(lengths.back(), index));
  });
  expect_values(x, sequence(lengths.back()));
}

TEST(SharedBetweenThreads, EachMayDifferentiateItsOwnGraphOverOneLeaf) {
  for (const std::int64_t n : {std::int64_t{1}, deferred_length}) {
    const auto w = floats(repeated({1, 2}, n)).require_grad();
    const Values expected = repeated({2, 4}, n);
    in_parallel(threads, [&](int /*index*/) {
      for (int round = 0; round < 50; ++round) expect_values(backward(sum(w * w))[w], expected);
    });
  }
}

TEST(SharedBetweenThreads, EachMayWriteItsPartOfOneBuffer) {
  const auto x = zeros({threads, deferred_length});
  const auto live = x.buffer<float>();
  in_parallel(threads, [&](int index) {
    std::fill_n(live.data() + index * deferred_length, deferred_length, static_cast<float>(index));
  });
  expect_values(x.transpose(), repeated(sequence(threads), deferred_length));
}

TEST(SharedBetweenThreads, EachMayUpdateItsOwnRows) {
  for (int round = 0; round < 6; ++round) {
    const auto x = zeros({200, deferred_length});
    if (round % 2 == 0) x.eval();
    const auto old = round < 4 ? x.clone() : zeros({1, 1});
    std::atomic<std::int64_t> copied = 0;
    in_parallel(threads, [&](int index) {
      const Meter meter;
      for (std::int64_t row = index; row < x.dim(0); row += threads) x.slice(row) += 1;
      copied += meter.bytes_copied();
    });
    EXPECT_TRUE(all(x == 1));
    EXPECT_TRUE(all(old == 0));
    EXPECT_LE(copied, threads * x.byte_size());
  }
}

TEST(SharedBetweenThreads, EachMayWriteItsOwnElements) {
  const auto x = zeros({deferred_length}, {.dtype = DType::f16});
  const auto old = x.clone();
  in_parallel(threads, [&](int index) {
    for (std::int64_t i = index; i < deferred_length; i += threads) {
      x(i) = x(i) + 1;
      x(i) *= 3;
    }
  });
  expect_all(x, 3);
  expect_all(old, 0);
}

// The storage moves again and again while the other thread is in the middle of a kernel.
TEST(SharedBetweenThreads, EachMayComputeWithItsHalfAndWriteIt) {
  const auto x = zeros({2, 4, 32, 32});
  const auto identity = eye(32);
  in_parallel(2, [&](int index) {
    const auto half = x.slice(index);
    const auto first_row = half.slice(0, 0);
    const auto rows = arange(4);
    for (int step = 0; step < 100; ++step) {
      const auto before = half + 0;
      half += 1;
      ASSERT_TRUE(all(matmul(take(half, 0, rows), identity) == step + 1));
      ASSERT_TRUE(all(softmax(half, -1) + layer_norm(half, first_row) + cumsum(half, 0).slice(0) == step + 1.03125));
      ASSERT_TRUE(all(attention(half, half, half) == step + 1));
      ASSERT_TRUE(all(before == step));
    }
  });
  expect_all(x, 100);
}

TEST(SharedBetweenThreads, EachMayTakeABufferOfItsRowOrWriteToBorrowedMemory) {
  std::vector<float> external(static_cast<std::size_t>(threads * deferred_length));
  const Tensor<2> borrowed = borrow(external.data(), {threads, deferred_length});
  for (const Tensor<2>& x : {zeros({threads, deferred_length}), borrowed}) {
    in_parallel(threads, [&](int index) {
      for (int step = 0; step < 50; ++step) {
        x.slice(index) += 1;
        const Buffer<float> row = x.slice(index).buffer<float>();
        for (float& element : row) element += 1;
      }
    });
    expect_all(x, 100);
  }
  EXPECT_EQ(external, std::vector<float>(external.size(), 100));
}

TEST(SharedBetweenThreads, ATensorMayOutliveTheThreadThatMadeIt) {
  const Meter meter;
  {
    Tensor<dynamic> made[threads];
    in_parallel(threads, [&](int index) { made[index] = counting({index % 2 == 0 ? 3 : deferred_length}) + 1; });
    for (const auto& x : made) expect_values(x, sequence(x.size(), 1));
  }
  EXPECT_EQ(meter.live_bytes(), 0);
}

}  // namespace
}  // namespace kiln::test
