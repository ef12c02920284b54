// Leaves, the life of a graph, and writes to what is tracked.
#include <gtest/gtest.h>

#include <cstdint>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Tracking, RequireGradAndDetachReturnIndependentTensors) {
  const auto plain = counting({3});
  const auto w = plain.require_grad();
  const auto detached = w.detach();
  EXPECT_TRUE(w.requires_grad() && !plain.requires_grad() && !detached.requires_grad());
  plain.fill(7);
  detached.fill(8);
  expect_values(w, {0, 1, 2});
  expect_values(backward(sum(w * w.detach()))[w], {0, 1, 2});
}

TEST(Tracking, RequireGradOfATrackedTensorStartsANewGraph) {
  const auto w = ones({2}).require_grad();
  const auto next = (w * 2).require_grad();
  const Gradients gradients = backward(sum(next * 3));
  expect_all(gradients[next], 3);
  EXPECT_FALSE(gradients.contains(w));
}

TEST(Tracking, ALeafIsItsHandleAndCopiesButNotItsViewsOrConversions) {
  const auto w = ones({2, 2}).require_grad();
  const Gradients gradients = backward(sum(w * 3));
  for (const AnyTensor& same : {AnyTensor(w), AnyTensor(Tensor<dynamic>(w).as<2>()), AnyTensor(w.eval())}) {
    expect_all(gradients[same], 3);
  }
  for (const auto& other : {w.transpose(), w.reshape({2, 2}), w.slice(Range{}), w.to(DType::f32), w.clone(), w + 0}) {
    EXPECT_TRUE(other.requires_grad());
    EXPECT_FALSE(gradients.contains(other));
    EXPECT_ERROR(GradientError, "leaf", gradients[other]);
  }
}

TEST(Tracking, ALeafThatTheLossDoesNotReachHasNoGradient) {
  const auto used = ones({2}).require_grad();
  const auto unused = ones({2}).require_grad();
  const Gradients gradients = backward(sum(used) + sum((unused > 0).to<Float>() + unused.to<Int>().to<Float>()));
  EXPECT_EQ(gradients.size(), 1U);
  EXPECT_ERROR(GradientError, "", gradients[unused]);
  EXPECT_ERROR(GradientError, "", Gradients()[used]);
}

TEST(Tracking, ANewLeafIsNotMistakenForOneThatIsGone) {
  const Gradients gradients = backward(sum(ones({2}).require_grad()));
  for (int round = 0; round < 10; ++round) EXPECT_FALSE(gradients.contains(ones({2}).require_grad()));
}

TEST(Tracking, EachGradientHasWritableUntrackedStorageOfItsOwn) {
  const auto a = ones({3}).require_grad();
  const auto b = ones({3}).require_grad();
  const Gradients gradients = backward(sum(a + b));
  gradients[a](0) = 5;
  EXPECT_TRUE(gradients[a].is_contiguous() && !gradients[a].requires_grad());
  expect_values(gradients[a], {5, 1, 1});
  expect_all(gradients[b], 1);
}

TEST(Tracking, QuantizedTensorsAreNotTracked) {
  const auto q = quantize(ones({2}).require_grad(), Scheme::int8_affine());
  EXPECT_FALSE(q.requires_grad());
}

TEST(Tracking, AWriteToTrackedStorageThrowsThroughAnyView) {
  const auto w = ones({2, 2}).require_grad();
  Tensor<2> untracked_view;
  {
    const NoGrad scope;
    untracked_view = w.transpose();
  }
  for (const auto& x : {w, w.flip(0), untracked_view, w * 1}) {
    EXPECT_ERROR(GradientError, "NoGrad", x(0, 0) = 2);
    EXPECT_ERROR(GradientError, "NoGrad", x.fill(2));
    EXPECT_ERROR(GradientError, "NoGrad", x.assign(zeros({2})));
    EXPECT_ERROR(GradientError, "x = x", x += 1);
    expect_all(x, 1);
  }
  if (on_cpu()) {
    EXPECT_ERROR(GradientError, "NoGrad", w.buffer<float>());
  }
  EXPECT_EQ(w.buffer<const float>()[0], 1);
}

TEST(Tracking, AWriteOfATrackedValueThrows) {
  const auto w = ones({2}).require_grad();
  const auto x = zeros({2});
  EXPECT_ERROR(GradientError, "detach", x.assign(w));
  EXPECT_ERROR(GradientError, "detach", x += w * 2);
  expect_all(x, 0);
}

TEST(NoGradScope, RecordsNothingAllowsWritesAndNests) {
  const auto w = ones({2}).require_grad();
  const auto x = zeros({2});
  {
    const NoGrad outer;
    {
      const NoGrad inner;
    }
    EXPECT_FALSE((w * 2).requires_grad());
    w += w;
    x.assign(w);
  }
  EXPECT_FALSE(x.requires_grad());
  x += 1;
  expect_all(backward(sum(w * w * x))[w], 12);
}

TEST(NoGradScope, ConcernsOnlyItsOwnThread) {
  const auto w = ones({2}).require_grad();
  const NoGrad scope;
  in_parallel(1, [&](int /*index*/) {
    expect_all(backward(sum(w * 2))[w], 2);
    EXPECT_ERROR(GradientError, "NoGrad", w.fill(0));
  });
}

TEST(Backward, NeedsATrackedLossOfOneElement) {
  const auto w = ones({1, 1}).require_grad();
  expect_tensor(backward(w)[w], {1, 1}, {1});
  EXPECT_ERROR(ShapeError, "backward", backward(w.expand({2, 1})));
  EXPECT_ERROR(GradientError, "backward", backward(sum(w.detach())));
}

TEST(Backward, ConsumesTheGraphUnlessToldToKeepIt) {
  const auto w = full({2}, 3.0).require_grad();
  const auto shared = w * w;
  const auto loss = sum(shared);
  expect_all(backward(loss, {.keep_graph = true})[w], 6);
  expect_all(backward(loss, {.differentiable = true})[w], 6);
  expect_all(backward(loss)[w], 6);
  EXPECT_ERROR(GradientError, "keep_graph", backward(loss));
  EXPECT_ERROR(GradientError, "keep_graph", backward(mean(shared)));
  expect_values(loss, {18});
  expect_all(backward(sum(w * w))[w], 6);
}

TEST(Backward, DifferentiatesToAnyOrder) {
  const auto x = scalar(2.0).require_grad();
  auto derivative = x * x * x * x;
  for (const double expected : {32, 48, 48, 24}) {
    derivative = backward(derivative, {.differentiable = true})[x];
    expect_values(derivative, {expected});
  }
}

TEST(Backward, VisitsEachNodeOfADiamondChainOnce) {
  const auto x = scalar(1.0).require_grad();
  auto y = x;
  for (int step = 0; step < 100; ++step) y = y + y;
  expect_values(backward(y)[x], {0x1p100});
}

TEST(Backward, ADeepGraphOverflowsNoStack) {
  constexpr int depth = 1'000'000;
  for (const bool differentiate : {false, true}) {
    const auto x = scalar(0.0).require_grad();
    auto y = x;
    for (int step = 0; step < depth; ++step) y = y + 1;
    expect_values(y, {depth});
    if (differentiate) expect_values(backward(y)[x], {1});
  }
}

TEST(Backward, ADeepGraphOfSavedValuesOverflowsNoStack) {
  const auto x = scalar(1.0).require_grad();
  auto y = x;
  for (int step = 0; step < 100'000; ++step) y = sqrt(y * x);
  expect_values(y, {1});
}

TEST(Backward, AGraphThatIsDroppedOrConsumedFreesItsValues) {
  const auto w = floats(uniform(deferred_length, 1)).require_grad().eval();
  const Meter meter;
  for (int round = 0; round < 20; ++round) {
    const auto loss = sum(tanh(exp(w) * w).eval() * softmax(w, 0)).eval();
    if (round % 2 == 1) backward(loss, {.differentiable = true});
  }
  EXPECT_EQ(meter.live_bytes(), 0);

  const auto loss = sum(exp(exp(w).eval()).eval()).eval();
  EXPECT_GE(meter.live_bytes(), w.byte_size());
  backward(loss);
  EXPECT_LT(meter.live_bytes(), w.byte_size());
}

}  // namespace
}  // namespace kiln::test
