// The cache of packed weights: that it fills, stays within its bound, and never changes a result.
#include <gtest/gtest.h>

#include <functional>
#include <utility>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/with_bf16_dot.h"

namespace kiln::test {
namespace {

constexpr int calls_to_keep = 4;

std::int64_t packed_bytes() { return memory_stats().packed_bytes; }

Tensor<dynamic> matrix(std::int64_t rows, std::int64_t columns, std::uint64_t seed) {
  return floats(uniform(rows * columns, seed), {rows, columns});
}

class PackedWeights : public testing::Test {
 protected:
  void SetUp() override {
    if (!on_cpu()) GTEST_SKIP() << "only the CPU packs weights";
    empty_memory_cache();
  }
  void TearDown() override { set_memory_cache_limit(limit_); }

  void warm(const Tensor<dynamic>& weight, int calls = calls_to_keep) const {
    for (int call = 0; call < calls; ++call) linear(x, weight).eval();
  }

  const Tensor<dynamic> x = matrix(40, 96, 1);

 private:
  std::int64_t limit_ = memory_cache_limit();
};

void expect_same_bits_once_kept(const Tensor<dynamic>& a, const Tensor<dynamic>& b) {
  SCOPED_TRACE(to_string(a.shape()) + " x " + to_string(b.shape()));
  on_every_target([&] {
    empty_memory_cache();
    const Tensor<dynamic> first = tanh(matmul(a, b)).eval();
    EXPECT_EQ(packed_bytes(), 0);
    for (int call = 1; call <= calls_to_keep; ++call) {
      const ThreadCount threads(1 + call % 3);
      expect_identical(tanh(matmul(a, b)), first);
    }
    EXPECT_GT(packed_bytes(), 0);
  });
}

TEST_F(PackedWeights, ChangeNoBit) {
  for (const std::int64_t rows : {3, 8, 19, 70}) expect_same_bits_once_kept(matrix(rows, 401, 1), matrix(401, 149, 2));
  expect_same_bits_once_kept(matrix(21, 401, 1), matrix(149, 401, 2).transpose());
  expect_same_bits_once_kept(matrix(401, 149, 1).transpose(), matrix(401, 5, 2));
  expect_same_bits_once_kept(matrix(7, 300, 1).to(DType::f64).eval(), matrix(300, 131, 2).to(DType::f64).eval());

  const WithBf16Dot dot;
  const Autocast scope(DType::bf16);
  expect_same_bits_once_kept(matrix(19, 801, 1), matrix(801, 70, 2));
  expect_same_bits_once_kept(matrix(19, 801, 1), matrix(70, 801, 2).transpose());
}

TEST_F(PackedWeights, RowsThatAreWidenedInRunsGiveTheSameBits) {
  const FloatActivations exact;
  const Tensor<dynamic> rows = matrix(50, 19, 1);
  const Tensor<dynamic> wide = matrix(19, 608, 2);
  for (const Tensor<dynamic>& stored : {wide.to(DType::bf16), quantize(wide, Scheme::q4_0())}) {
    const Tensor<dynamic> weight = stored.narrow(1, 5, 597);
    const Tensor<dynamic> widened = weight.to(DType::f32).eval();
    on_every_target([&] { expect_identical(matmul(rows, weight), matmul(rows, widened)); });
  }
}

TEST_F(PackedWeights, AreNotKeptOfAFrozenWeightThatManyRowsTrainThrough) {
  const Tensor<dynamic> weight = matrix(256, 256, 2);
  const Tensor<dynamic> rows = matrix(128, 256, 1).require_grad();
  const Tensor<dynamic> seed = matrix(128, 256, 3).require_grad();
  const Tensor<dynamic> expected = linear(rows.detach(), weight).eval();
  const Tensor<dynamic> expected_gradient = matmul(seed.detach(), weight).eval();
  for (int call = 0; call < calls_to_keep; ++call) {
    const Tensor<dynamic> y = linear(rows, weight);
    expect_identical(y, expected);
    expect_identical(backward(y, seed.detach())[rows], expected_gradient);
  }
  EXPECT_EQ(packed_bytes(), 0);

  const Tensor<dynamic> gradient = backward(linear(rows, weight), seed, {.differentiable = true})[rows];
  expect_identical(backward(gradient, rows.detach())[seed], expected);
}

TEST_F(PackedWeights, EachViewAndPrecisionHasItsOwn) {
  const WithBf16Dot dot;
  const Tensor<dynamic> weight = matrix(192, 96, 2);
  const std::vector views = {weight.narrow(0, 0, 96), weight.narrow(0, 96, 96), weight.narrow(0, 96, 96).transpose()};
  std::vector<Tensor<dynamic>> firsts;
  for (int call = 0; call <= calls_to_keep; ++call) {
    std::size_t index = 0;
    for (const DType dtype : {DType::f32, DType::bf16}) {
      const Autocast scope(dtype);
      for (const Tensor<dynamic>& view : views) {
        const Tensor<dynamic> result = linear(x.clone() * 1, view).eval();
        if (call == 0) firsts.push_back(result);
        expect_identical(result, firsts[index++]);
      }
    }
  }
  EXPECT_GT(packed_bytes(), 4 * 96 * 96 * 4);
}

TEST_F(PackedWeights, EveryKindOfWriteDropsThem) {
  const Tensor<1, Int> row = full({1}, 3);
  const std::function<void(Tensor<dynamic>&)> writes[] = {
      [](Tensor<dynamic>& w) { w(3, 4) = 7; },
      [](Tensor<dynamic>& w) { w.slice(3) += 1; },
      [](Tensor<dynamic>& w) { w *= 2; },
      [](Tensor<dynamic>& w) { w.assign(ones_like(w)); },
      [](Tensor<dynamic>& w) { w.narrow(0, 1, 60).assign(w.narrow(0, 0, 60)); },
      [](Tensor<dynamic>& w) { w.buffer<float>().data()[5] = 9; },
      [](Tensor<dynamic>& w) { w = (std::exchange(w, {}) + 1).eval(); },
      [&](Tensor<dynamic>& w) { w = index_add(std::move(w), 0, row, ones({1, 96})); },
  };
  for (const auto& write : writes) {
    Tensor<dynamic> weight = matrix(64, 96, 2);
    warm(weight);
    EXPECT_GT(packed_bytes(), 0);
    write(weight);
    const Tensor<dynamic> result = linear(x, weight).eval();
    EXPECT_EQ(packed_bytes(), 0);
    expect_identical(result, linear(x, weight * 1));
  }
}

TEST_F(PackedWeights, PinnedMemoryIsNeverKept) {
  Values values = uniform(std::int64_t{64} * 96, 2);
  const Tensor<dynamic> weight = floats(values, {64, 96});
  const auto buffer = weight.buffer<float>();
  warm(weight, 2 * calls_to_keep);
  EXPECT_EQ(packed_bytes(), 0);
  buffer.data()[0] = 3;
  values[0] = 3;
  expect_identical(linear(x, weight), linear(x, floats(values, {64, 96})));
}

TEST_F(PackedWeights, GoWithTheirBlockAndDoNotHoldIt) {
  const Meter meter;
  {
    const Tensor<dynamic> weight = matrix(64, 96, 2);
    warm(weight);
    EXPECT_EQ(packed_bytes(), weight.byte_size());
    EXPECT_EQ(meter.live_bytes(), weight.byte_size());
    weight.slice(0) += 1;
    EXPECT_EQ(meter.bytes_copied(), 0);
    warm(weight);
  }
  EXPECT_EQ(packed_bytes(), 0);
  EXPECT_EQ(meter.live_bytes(), 0);
}

TEST_F(PackedWeights, StayWithinTheLimitAndMakeRoomOnlyFromIdleWeights) {
  std::vector<Tensor<dynamic>> weights;
  for (std::uint64_t seed = 2; seed < 7; ++seed) weights.push_back(matrix(64, 96, seed));
  const std::int64_t bytes = weights[0].byte_size();
  set_memory_cache_limit(4 * 2 * bytes);
  for (int pass = 0; pass < 3 * calls_to_keep; ++pass) {
    for (const Tensor<dynamic>& weight : weights) warm(weight, 1);
    EXPECT_EQ(packed_bytes(), pass + 1 < calls_to_keep ? 0 : 2 * bytes);
  }
  // The first two are still the ones that are kept, until another is used while they are not.
  weights[0] = {};
  EXPECT_EQ(packed_bytes(), bytes);
  warm(weights[2], 8 * calls_to_keep);
  warm(weights[3], 8 * calls_to_keep);
  EXPECT_EQ(packed_bytes(), 2 * bytes);
  weights[3] = {};
  EXPECT_EQ(packed_bytes(), bytes);
  set_memory_cache_limit(0);
  warm(weights[4], 8 * calls_to_keep);
  EXPECT_EQ(packed_bytes(), 0);
}

TEST_F(PackedWeights, AreSharedByThreadsWhileTheCacheIsEmptied) {
  const Tensor<dynamic> weight = matrix(64, 96, 2);
  const Tensor<dynamic> expected = linear(x, weight).eval();
  in_parallel(3, [&](int thread) {
    for (int call = 1; call <= 30; ++call) {
      expect_identical(linear(x, weight), expected);
      if (thread == 0 && call % 5 == 0) empty_memory_cache();
    }
  });
}

}  // namespace
}  // namespace kiln::test
