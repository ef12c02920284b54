// Activation checkpointing: the gradients that it gives, the memory that it saves, and the state that it replays.
#include "kiln/checkpoint.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "kiln/activations.h"
#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/buffer.h"
#include "kiln/check_gradients.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/indexing.h"
#include "kiln/native.h"
#include "kiln/pooling.h"
#include "kiln/products.h"
#include "kiln/quantization.h"
#include "kiln/random.h"
#include "kiln/reduction.h"
#include "kiln/sampling.h"
#include "kiln/trigonometry.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

Tensor<dynamic> uniform_leaf(const Shape& shape, std::uint64_t seed) {
  return floats(uniform(element_count(shape), seed), shape).require_grad();
}

TEST(Checkpoint, GivesTheSameGradientsToInputsAndCaptures) {
  for (const std::int64_t length : lengths) {
    const auto x = uniform_leaf({length}, 1);
    const auto w = uniform_leaf({length}, 2);
    const auto unused = uniform_leaf({1}, 3);
    const auto scale = exp(w);
    const auto function = [&](auto a, auto /*ignored*/, auto count) {
      return tanh(a * scale) * count.template to<Float>() + w.slice(0);
    };
    const auto direct = function(x, unused, scalar(3));
    const auto recomputed = checkpoint(function, x, unused, scalar(3));
    expect_identical(recomputed, direct);
    const Gradients expected = backward(sum(direct), {.keep_graph = true});
    const Gradients gradients = backward(sum(recomputed));
    expect_identical(gradients[x], expected[x]);
    expect_identical(gradients[w], expected[w]);
    EXPECT_EQ(gradients.size(), 2U);
  }
}

TEST(Checkpoint, KeepsNoIntermediatesAndLeaksNothing) {
  const auto x = uniform_leaf({256, 64}, 1);
  const auto w = uniform_leaf({64, 64}, 2);
  const auto layers = [&](Tensor<dynamic> h) {
    for (int layer = 0; layer < 10; ++layer) h = tanh(matmul(h, w));
    return h;
  };
  const Meter meter;
  for (int round = 0; round < 4; ++round) {
    const auto y = checkpoint(layers, x);
    EXPECT_EQ(meter.live_bytes(), y.byte_size());
    if (round % 2 == 1) backward(sum(y), {.differentiable = round == 3});
  }
  EXPECT_EQ(meter.live_bytes(), 0);
  const auto y = layers(x).eval();
  EXPECT_GE(meter.live_bytes(), 10 * y.byte_size());
}

TEST(Checkpoint, ReplaysRandomDrawsAndLeavesGeneratorsAlone) {
  Generator own(5);
  const auto noisy = [&](auto x) { return x * rand({7}) * randn({7}, {.generator = &own}); };
  const auto nested = [&](auto x) { return checkpoint(noisy, x * rand({7})) * rand({7}, {.generator = &own}); };
  const auto x = ones({7}).require_grad();
  const auto y = checkpoint(nested, x);
  (void)rand({100});
  const Generator::State default_state = default_generator().state();
  const Generator::State own_state = own.state();
  expect_near(backward(sum(y))[x], y.to_vector<double>(), 1e-6);
  EXPECT_TRUE(default_generator().state() == default_state && own.state() == own_state);
}

TEST(Checkpoint, ThreadsShareLeavesAndAGenerator) {
  constexpr int rounds = 200;
  Generator shared;
  const auto w = ones({4}).require_grad();
  in_parallel(3, [&](int /*index*/) {
    for (int round = 0; round < rounds; ++round) {
      const auto y = checkpoint([&] { return w * rand({4}, {.generator = &shared}); });
      expect_identical(backward(sum(y))[w], y);
    }
  });
  EXPECT_EQ(shared.state().offset, 3U * rounds);
}

TEST(Checkpoint, CanBeKeptNestedAndDifferentiatedAgain) {
  const auto x = scalar(2.0).require_grad();
  int calls = 0;
  const auto cube = [&](auto a) {
    ++calls;
    return a * a * x;
  };
  const auto y = checkpoint(cube, x);
  expect_values(backward(y, {.keep_graph = true})[x], {12});
  expect_values(backward(y)[x], {12});
  EXPECT_EQ(calls, 3);
  EXPECT_ERROR(GradientError, "keep_graph", backward(y));

  check_gradients(
      [](auto a, auto b) {
        return checkpoint([b](auto h) { return checkpoint([h, b] { return tanh(h * b); }) * h; }, exp(a));
      },
      std::tuple(uniform_leaf({3}, 1), uniform_leaf({3}, 2)), {.order = 2});
}

TEST(Checkpoint, ReturnsAnIndependentTensorTrackedOnlyIfNeeded) {
  const auto x = ones({2}).require_grad();
  const auto identity = [](auto a) { return a; };
  expect_all(backward(sum(checkpoint(identity, x)))[x], 1);
  const auto plain = ones({2});
  checkpoint(identity, plain).fill(5);
  expect_all(plain, 1);
  const NoGrad scope;
  EXPECT_FALSE(checkpoint(identity, x).requires_grad());
}

TEST(Checkpoint, InputsKeepTheirValues) {
  auto x = floats({1, 2}).require_grad();
  const auto leaf = x;
  const auto factor = floats({3, 4});
  x = checkpoint([](auto a, auto b) { return a * a * (b += 1); }, x, factor);
  expect_values(factor, {3, 4});
  const NoGrad scope;
  leaf.fill(0);
  factor.fill(0);
  expect_values(backward(x, ones({2}))[leaf], {8, 20});
}

TEST(Checkpoint, ACaptureThatHasChangedThrows) {
  for (const std::int64_t length : lengths) {
    // At zero the result does not show what it was multiplied by.
    const auto x = zeros({length}).require_grad();
    const auto expect_noticed = [&](const auto& function, const auto& change) {
      const auto y = checkpoint(function, x);
      backward(sum(y), {.keep_graph = true});
      {
        const NoGrad scope;
        change();
      }
      EXPECT_ERROR(GradientError, "checkpoint: ", backward(sum(y)));
    };
    auto w = ones({length}).require_grad();
    auto plain = ones({length});
    auto codes = quantize(plain, Scheme::int8_symmetric());
    std::vector<float> memory(static_cast<std::size_t>(length), 1);
    const auto borrowed = borrow(memory.data(), {length});
    bool noisy = true;
    expect_noticed([&](auto a) { return a * w; }, [&] { w -= 1; });
    expect_noticed([&](auto a) { return a * w; }, [&] { w = w.require_grad(); });
    expect_noticed([&](auto a) { return a * plain; }, [&] { plain(-1) = 2; });
    expect_noticed([&](auto a) { return a * plain; }, [&] { plain = plain.flip(0); });
    expect_noticed([&](auto a) { return a * sum(plain); }, [&] { plain.fill(3); });
    expect_noticed([&](auto a) { return a * matmul(plain, plain); }, [&] { plain.fill(4); });
    expect_noticed([&](auto a) { return a * double(plain(1)); }, [&] { plain(1) = 5; });
    expect_noticed([&](auto a) { return a * codes; },
                   [&] { codes = quantize(ones({length}) * 2, Scheme::int8_symmetric()); });
    expect_noticed([&](auto a) { return a * borrowed.to(a.device()); }, [&] { memory.back() = 2; });
    expect_noticed([&](auto a) { return noisy ? a * rand({1}) : a; }, [&] { noisy = false; });
  }
}

TEST(Checkpoint, AWriteToWhatWasNotReadIsHarmless) {
  const auto table = counting({100, 2});
  const auto x = ones({2}).require_grad();
  Tensor<dynamic> noted;
  const auto y = checkpoint([&](auto a) { return a * (noted = table.slice(1) + 1); }, x);
  const Meter meter;
  table.slice(2).fill(0);
  noted = zeros({1});
  EXPECT_EQ(meter.bytes_copied(), 0);
  expect_values(backward(sum(y))[x], {3, 4});
}

TEST(Checkpoint, AnExceptionLeavesTheThreadAsItWas) {
  const auto x = ones({2}).require_grad();
  EXPECT_THROW((void)checkpoint([](auto a) { return a + ones({3}); }, x), ShapeError);
  const std::uint64_t offset = default_generator().state().offset;
  expect_all(backward(sum(x + rand({2})))[x], 1);
  EXPECT_EQ(default_generator().state().offset, offset + 1);
}

TEST(Checkpoint, ADeepChainOverflowsNoStack) {
  for (const bool differentiate : {false, true}) {
    const auto x = scalar(0.0).require_grad();
    auto y = x;
    for (int step = 0; step < 50'000; ++step) y = checkpoint([y] { return y + 1; });
    expect_values(y, {50'000});
    if (differentiate) expect_values(backward(y)[x], {1});
  }
}

TEST(Checkpoint, RefusesACaptureThatIsReboundToAnotherThatItReads) {
  const Tensor<dynamic> weights[] = {floats({2}).require_grad(), floats({5}).require_grad()};
  Tensor<dynamic> current = weights[0];
  const auto layer = [&](const auto& x) {
    const Tensor<dynamic> both = weights[0] + weights[1];
    return both * x * current;
  };
  const Tensor<dynamic> y = checkpoint(layer, floats({1}));
  current = weights[1];
  EXPECT_ERROR(GradientError, "written to or replaced", backward(y));
}

TEST(Checkpoint, ReachesALeafThatItsFunctionMakes) {
  Tensor<dynamic> weight;
  const auto lazy_layer = [&](const auto& x) {
    if (!weight.has_value()) weight = floats({3}).require_grad();
    return x * weight;
  };
  const Gradients gradients = backward(checkpoint(lazy_layer, floats({7})));
  expect_values(gradients[weight], {7});
}

TEST(Checkpoint, IgnoresTheEnginesOwnCopies) {
  if (!on_cpu()) GTEST_SKIP() << "the host cannot write to a GPU's memory";
  const Tensor<dynamic> x = floats({2, 3}).require_grad();
  const Tensor<dynamic> cache = floats({1, 1, 1, 1}, {2, 2});
  const auto write_and_read = [&](const auto& v) {
    cache.slice(0).assign(v.detach());
    return sum(cache * v);
  };
  expect_values(backward(checkpoint(write_and_read, x))[x], {3, 4});

  const Tensor<dynamic> factors = floats({5, 6});
  const auto scale = [&](const auto& v) { return sum(v * factors.expand({deferred_length, 2})); };
  const Tensor<0> while_pinned = [&] {
    const auto buffer = factors.buffer<float>();
    return checkpoint(scale, x);
  }();
  expect_values(backward(while_pinned)[x], {5 * deferred_length, 6 * deferred_length});
}

TEST(Checkpoint, PoolsTheSameWayInBothRuns) {
  const Tensor<3> z = Tensor<3>{{{-1, 2, 3, -4}}}.require_grad();
  const Tensor<3> x = relu(z);
  const auto pool = [](const Tensor<3>& v) { return sum(max_pool1d(v, 2)); };
  expect_values(backward(checkpoint(pool, x), {.keep_graph = true})[z], {0, 1, 1, 0});
  const Tensor<0> pooled = checkpoint(pool, x);
  expect_values(backward(sum(x))[z], {0, 1, 1, 0});
  EXPECT_ERROR(GradientError, "consumed", backward(pooled));
}

TEST(Checkpoint, ReplaysDropoutAndMasks) {
  const Tensor<dynamic> x = floats(uniform(100, 1)).require_grad();
  const auto layer = [](const auto& v) { return sum(take(square(dropout(v)), 0, nonzero(v > 0))); };
  seed(3);
  const Tensor<dynamic> expected = backward(layer(x))[x];
  seed(3);
  expect_identical(backward(checkpoint(layer, x))[x], expected);
}

}  // namespace
}  // namespace kiln::test
