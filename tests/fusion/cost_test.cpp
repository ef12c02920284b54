// What fusion and copy-on-write cost, by the engine's counters.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

constexpr std::int64_t n = 40'001;
constexpr std::int64_t bytes = 4 * n;

TEST(Fusion, AChainIsOneKernelAndOneResult) {
  const auto a = counting({n});
  const auto b = full({n}, 2.0).eval();
  const Meter meter;
  const auto y = (relu(a * b + b) * 0.5 - a).eval();
  EXPECT_EQ(meter.kernels(), 1);
  EXPECT_LT(meter.live_bytes(), 2 * bytes);
  expect_all(y, 1);
}

TEST(Fusion, NamedIntermediatesAreNotWrittenOut) {
  const auto a = counting({n});
  const Meter meter;
  const auto doubled = a * 2;
  const auto shifted = doubled + 1;
  const auto y = (shifted - a).eval();
  EXPECT_EQ(meter.kernels(), 1);
  EXPECT_LT(meter.live_bytes(), 2 * bytes);
  expect_values(y, sequence(n, 1));
  expect_values(shifted, sequence(n, 1, 2));
}

TEST(Fusion, CastsComparisonsBroadcastsAndDequantizationJoinTheChain) {
  const auto pixels = ints(repeated({1, 200}, n), {n, 2}, DType::u8);
  const auto q = quantize(ones({n, 2}), Scheme::int8_symmetric(), 0.5).eval();
  const auto row = floats({10, 20});
  const Meter meter;
  const auto y = where(pixels > 100, pixels.to<Float>() + row, q).to(DType::f64).eval();
  EXPECT_EQ(meter.kernels(), 1);
  expect_values(y, repeated({1, 220}, n));
}

TEST(Fusion, AChainIsTheFrontOfItsReduction) {
  const auto a = counting({n});
  const Meter meter;
  const auto total = sum(square(a - (a + 2))).eval();
  EXPECT_EQ(meter.kernels(), 1);
  EXPECT_LT(meter.live_bytes(), bytes);
  expect_values(total, {4 * n});
}

TEST(Fusion, BiasAndReluAreTheEpilogueOfAProduct) {
  const auto x = ones({96, 40}).eval();
  const auto w = ones({40, 64}).eval();
  const auto bias = floats(repeated({-50, 2}, 32));
  const Meter meter;
  const auto y = relu(matmul(x, w) + bias).eval();
  EXPECT_EQ(meter.kernels(), 1);
  const auto z = relu(linear(x, w.transpose(), bias)).eval();
  EXPECT_EQ(meter.kernels(), 2);
  expect_values(y, repeated({0, 42}, 3072));
  expect_identical(z, y);
}

TEST(Fusion, AnExpensiveResultIsNotComputedAgainAndAgain) {
  const auto x = floats(uniform(n, 1));
  const auto expensive = tanh(exp(x) + log(abs(x) + 1));
  const Meter meter;
  for (int use = 0; use < 3; ++use) (expensive + use).eval();
  EXPECT_GE(meter.live_bytes(), bytes);
  const Meter later;
  expensive.eval();
  EXPECT_EQ(later.kernels(), 0);
}

TEST(Fusion, ASharedIntermediateIsWrittenByThePassThatFirstComputesIt) {
  const auto x = floats(uniform(n, 1));
  const auto expected = exp(x).eval();
  const Meter meter;
  const auto powers = exp(x);
  const auto doubled = powers * 2;
  const auto total = sum(powers);
  powers.eval();
  EXPECT_EQ(meter.kernels(), 1);
  expect_identical(powers, expected);
  expect_identical(doubled, expected * 2);
  expect_identical(total, sum(expected));
}

TEST(Fusion, AnOptimizerStepIsOnePassInPlace) {
  const auto w = counting({n}).require_grad();
  const Gradients gradients = backward(sum(square(w)));
  AdamW optimizer({w});
  optimizer.step(gradients);
  const float* before = w.buffer<const float>().data();
  const Meter meter;
  optimizer.step(gradients);
  EXPECT_EQ(meter.kernels(), 1);
  EXPECT_EQ(meter.live_bytes(), 0);
  EXPECT_EQ(w.buffer<const float>().data(), before);
}

TEST(Fusion, AnExpensiveResultThatIsReadThroughSeveralViewsIsComputedOnce) {
  const auto a = ones({64, 64}).eval();
  const auto product = matmul(a, a);
  const Meter meter;
  const auto symmetric = (product + product.transpose()).eval();
  product.eval();
  EXPECT_EQ(meter.kernels(), 2);
  expect_all(symmetric, 128);
}

TEST(Fusion, WhatAReductionReadsAfterAProductIsThatProductsEpilogue) {
  const auto a = ones({64, 64}).eval();
  const Meter meter;
  const auto activated = relu(matmul(a, a) - 60);
  const auto totals = sum(activated, 0).eval();
  activated.eval();
  EXPECT_EQ(meter.kernels(), 2);
  expect_all(totals, 256);
}

TEST(Fusion, AWriteOfMostOfASharedBlockCopiesOnlyTheRest) {
  const Shape shape = {12, 20, 30};
  const Values before = uniform(element_count(shape), 1, -1, 1);
  const Range whole = {.start = 0};
  const Range inner = {1, -1};
  const Range even = {.start = 0, .step = 2};
  for (const auto& [a, b, c] : {std::array{inner, inner, inner},
                                {whole, whole, inner},
                                {whole, inner, whole},
                                {inner, whole, whole},
                                {whole, whole, even}}) {
    const auto x = floats(before, shape).as<3>();
    const auto old = x.clone();
    const auto part = x.slice(a, b, c);
    const Meter meter;
    part.assign(part * 2);
    EXPECT_EQ(meter.bytes_copied(), 4 * (x.size() - part.size()));
    EXPECT_EQ(meter.elements(), x.size()) << "each element is written once";
    const auto factors = ones(shape).as<3>();
    factors.slice(a, b, c).fill(2);
    assert_tensor(x).equals(old * factors);
    assert_tensor(old).equals(floats(before, shape));
  }
}

TEST(Fusion, AShiftWithinATensorReadsTheOldElements) {
  const auto x = arange(5000).eval();
  x.slice(Range{1, 5000}).assign(x.slice(Range{0, 4999}));
  assert_tensor(x).equals(maximum(arange(5000) - 1, 0));
}

TEST(Fusion, ASmallResultDoesNotKeepLargeInputsAlive) {
  const auto w = ones({1024, 17}).eval();
  const Meter meter;
  const auto logits = matmul(ones({128, 1024}), w);
  EXPECT_EQ(meter.live_bytes(), logits.byte_size());
}

TEST(Fusion, AnExpressionThatDoublesAtEachStepStaysLinear) {
  auto x = ones({n}, {.dtype = DType::f64}).eval();
  const Meter meter;
  for (int step = 0; step < 200; ++step) x = x + x;
  expect_all(x, 0x1p200);
  EXPECT_LE(meter.kernels(), 200);
}

TEST(Fusion, ALongLoopOfAdditionsHoldsConstantMemory) {
  const Meter meter;
  auto x = zeros({deferred_length});
  std::int64_t peak = 0;
  for (int step = 0; step < 20'000; ++step) {
    x = x + 1;
    peak = std::max(peak, meter.live_bytes());
  }
  EXPECT_LE(peak, 4 * (4 * deferred_length));
  expect_all(x, 20'000);
}

TEST(Fusion, ALoopOverFreshInputsKeepsFewOfThemAlive) {
  const Meter meter;
  auto total = zeros({n});
  std::int64_t peak = 0;
  for (int step = 0; step < 200; ++step) {
    const auto fresh = ones({n});
    fresh(0) = 1;
    total = total + fresh;
    peak = std::max(peak, meter.live_bytes());
  }
  EXPECT_LE(peak, detail::max_extra_kept_bytes + detail::kept_bytes_per_element * n + 4 * bytes);
  expect_all(total, 200);
}

TEST(Fusion, TinyOperationsTakeNoSystemAllocationOnceWarm) {
  const auto a = counting({4, 4});
  const auto work = [&] { return sum(relu(matmul(a, a.transpose()) + a) * 0).item<float>(); };
  work();
  const Meter meter;
  for (int step = 0; step < 1000; ++step) ASSERT_EQ(work(), 0);
  EXPECT_EQ(meter.system_allocations(), 0);
}

TEST(CopyOnWrite, ACloneCostsNothingUntilOneWriteCopiesItOnce) {
  const auto x = counting({n});
  const Meter meter;
  const auto clone = x.clone().eval();
  EXPECT_EQ(meter.kernels(), 0);
  EXPECT_EQ(meter.live_bytes(), 0);
  for (int i = 0; i < 100; ++i) x(i) = -1;
  clone(0) = 0;
  EXPECT_EQ(meter.bytes_copied(), bytes);
  expect_values(clone, sequence(n));
}

TEST(CopyOnWrite, AnUpdateDoesNotCopyItsTargetFirst) {
  const auto w = counting({n});
  const auto gradient = ones({n}).eval();
  const Meter meter;
  for (int step = 0; step < 10; ++step) {
    w -= 0.5 * gradient;
    w.eval();
  }
  EXPECT_EQ(meter.kernels(), 10);
  w -= 0.5 * w;
  const auto held = w.clone();
  w *= 2;
  expect_values(w, sequence(n, -5));
  expect_values(held, sequence(n, -2.5, 0.5));
  EXPECT_EQ(meter.bytes_copied(), 0);
}

TEST(CopyOnWrite, WritingEachRowOfACacheFromTheLastIsLinear) {
  constexpr std::int64_t rows = 64;
  for (const std::int64_t width : {std::int64_t{16}, deferred_length}) {
    const auto cache = zeros({rows, width}).eval();
    std::vector<AnyTensor> held;
    const Meter meter;
    for (std::int64_t row = 1; row < rows; ++row) {
      const auto next = cache.slice(row - 1) + 1;
      held.emplace_back(cache.slice(row - 1).clone());
      held.emplace_back(next);
      cache.slice(row).assign(next);
    }
    EXPECT_LE(meter.bytes_copied(), 3 * cache.byte_size());
    EXPECT_LE(meter.elements(), 6 * cache.size());
    expect_values(cache.transpose(), repeated(sequence(rows), width));
  }
}

TEST(CopyOnWrite, ValuesSavedFromOneRowDoNotMakeAWriteCopyTheCache) {
  const auto cache = ones({64, deferred_length}).eval();
  const auto w = ones({deferred_length}).require_grad();
  auto loss = scalar(0.0);
  const Meter meter;
  for (int row = 0; row < 64; ++row) {
    loss = loss + sum(w * cache.slice(row));
    cache.slice(row).fill(0);
  }
  EXPECT_LE(meter.bytes_copied(), 3 * cache.byte_size());
  expect_all(backward(loss)[w], 64);
}

TEST(CopyOnWrite, ASmallCloneOfReadOnlyDataHoldsOnlyItself) {
  const std::vector<float> data(100'000, 3);
  const auto external = borrow(data.data(), {100, 1000}, {.immutable = true});
  const auto q = quantize(external, Scheme::int8_symmetric());
  const Meter meter;
  const auto row = external.slice(7).clone();
  const auto row_codes = codes(q.slice(7));
  row(0) = 1;
  row_codes(0) = 1;
  EXPECT_EQ(meter.bytes_copied(), 4000 + 1000);
  EXPECT_EQ(meter.live_bytes(), 4000 + 1000);
}

TEST(CopyOnWrite, AScatterIntoATensorThatIsGivenUpCostsOnlyItsChanges) {
  auto x = zeros({4096, 8}).eval();
  const float* memory = x.buffer<const float>().data();
  const auto rows = ints({7, 4095, 7}).as<1>();
  const Meter meter;
  x = index_add(std::move(x), 0, rows, ones({3, 8}));
  x = scatter(std::move(x), 0, rows.unsqueeze(1), 1.5, {.mode = ScatterMode::max});
  x = scatter_nd(std::move(x), rows.narrow(0, 0, 1).unsqueeze(1), 3, {.mode = ScatterMode::add}).as<2>();
  x = slice_assign(std::move(x), {Range{0, 2}, 1}, 4);
  EXPECT_LT(meter.elements(), 200);
  EXPECT_LT(meter.bytes_copied(), 200);
  EXPECT_EQ(x.buffer<const float>().data(), memory);
  expect_values(sum(take(x, 0, ints({0, 1, 2, 7, 4095})), 1), {4, 4, 0, 40, 8.5});
}

TEST(CopyOnWrite, ATensorThatIsGivenUpChangesForNobodyElse) {
  const auto rows = ints({1, 0}).as<1>();
  using Hold = Tensor<dynamic> (*)(const Tensor<dynamic>&);
  for (const Hold hold : std::initializer_list<Hold>{
           [](const Tensor<dynamic>& x) { return x; }, [](const Tensor<dynamic>& x) { return x.slice(1); },
           [](const Tensor<dynamic>& x) { return x.clone(); }, [](const Tensor<dynamic>& x) { return x * 1; }}) {
    Tensor<dynamic> x = ones({2, deferred_length}).eval();
    const Tensor<dynamic> other = hold(x);
    expect_all(index_add(std::move(x), 0, rows, 1), 2);
    expect_all(other, 1);
  }

  std::vector<float> external = {1, 2};
  expect_values(index_add(borrow(external.data(), {2}), 0, rows, 1), {2, 3});
  EXPECT_EQ(external, (std::vector<float>{1, 2}));

  // NOLINTBEGIN(bugprone-use-after-move): only a call that succeeds takes the tensor
  auto x = floats({1, 2});
  EXPECT_ERROR(IndexError, "index 2", index_add(std::move(x), 0, ints({0, 2}), 1));
  EXPECT_ERROR(IndexError, "index 2", scatter_nd(std::move(x), ints({0, 2}, {2, 1}), 5));
  expect_values(scatter(std::move(x), 0, rows, x), {2, 1});
  // NOLINTEND(bugprone-use-after-move)
}

TEST(CopyOnWrite, ATrackedTensorThatIsGivenUpKeepsItsGradient) {
  const auto w = floats({1, 5, 3}).require_grad();
  const auto offered = floats({4, 4}).require_grad();
  const auto indices = ints({0, 1});
  auto x = index_add((w * w).eval(), 0, indices, offered);
  x = scatter(std::move(x), 0, indices, offered * 2, {.mode = ScatterMode::max});
  x = slice_assign(exp(x - x.detach()), {2}, 0);
  const Gradients gradients = backward(sum(x));
  expect_values(gradients[w], {0, 10, 0});
  expect_values(gradients[offered], {2, 1});
}

TEST(CopyOnWrite, AnElementLoopCopiesNothing) {
  const auto x = zeros({deferred_length}).eval();
  const Meter meter;
  for (std::int64_t i = 1; i < deferred_length; ++i) x(i) = x(i - 1) + 1;
  EXPECT_EQ(meter.bytes_copied(), 0);
  expect_values(x, sequence(deferred_length));
}

TEST(CopyOnWrite, StorageFusesAgainOnceItsBufferIsGone) {
  const auto x = zeros({n});
  std::ranges::fill(x.buffer<float>(), 2.0F);
  const Meter meter;
  const auto y = ((x + 1) * x).eval();
  EXPECT_EQ(meter.kernels(), 1);
  EXPECT_EQ(meter.bytes_copied(), 0);
  expect_all(y, 6);
}

}  // namespace
}  // namespace kiln::test
