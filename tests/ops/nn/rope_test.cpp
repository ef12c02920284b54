// Rotary position embeddings.
#include "kiln/rope.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <numbers>
#include <tuple>

#include "core/context.h"
#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/check_gradients.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/joining.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"
#include "support/reference.h"

namespace kiln::test {
namespace {

TEST(Rope, TurnsEachPairByItsAngleEvenAtLargePositions) {
  for (const std::int64_t offset : {0, -3, 100'000'007}) {
    const auto fast = static_cast<double>(offset);
    const double slow = fast / 100;
    const Values turned = {std::cos(fast), std::sin(fast), -std::sin(slow), std::cos(slow)};
    const auto x = floats({1, 0, 0, 1}, {1, 4});
    // An angle is rounded to f32 after its whole turns are taken off, and in f64 before that. A sine or cosine is then
    // within 2 ULP on the CPU, and 4 on a GPU.
    Values bounds;
    for (const double angle : {fast, fast, slow, slow}) {
      const double reduced = std::remainder(angle, 2 * std::numbers::pi);
      bounds.push_back(std::abs(reduced) * f32_epsilon / 2 + std::abs(angle) * 2 * f64_epsilon +
                       std::abs(turned[bounds.size()]) * (on_cpu() ? 2 : 4) * f32_epsilon);
    }
    expect_within(rope(x, {.offset = offset, .pairing = RopePairing::interleaved}), turned, bounds);
    expect_within(rope(x, {.offset = offset}).view({2, 2}).transpose(), turned, bounds);
  }
}

TEST(Rope, AnOffsetContinuesTheSequence) {
  const auto x = uniform_inputs({{2, 90, 64}})[0];
  expect_identical(rope(x.narrow(1, 89, 1), {.offset = 89}), rope(x).narrow(1, 89, 1));
  expect_identical(rope(x, arange(0, 90), {.offset = 5}), rope(x, {.offset = 5}));
}

TEST(Rope, KernelsMatchTheReferenceOnAnyNumberOfThreads) {
  for (const RopePairing pairing : {RopePairing::halves, RopePairing::interleaved}) {
    const auto turn = [pairing](const TestInputs& x) { return rope(x[0].swap_dims(0, 1), {.pairing = pairing}); };
    // The angle is rounded, so both members of a pair count in full.
    const auto pair_sums = [pairing](const Tensor<dynamic>& x) -> Tensor<dynamic> {
      const auto members = abs(x).to(DType::f64).reshape({-1, 2, pairing == RopePairing::halves ? 35 : 1});
      return members + members.flip(1);
    };
    const TestInputs x = uniform_inputs({{5, 3, 70}});
    const auto gradient = uniform_gradient({3, 5, 70});
    expect_kernels_match_reference(turn, x, gradient,
                                   {pair_sums(x[0].swap_dims(0, 1)), pair_sums(gradient.swap_dims(0, 1))},
                                   (on_cpu() ? 4 : 6) * f32_epsilon);
    expect_same_on_any_threads(turn, uniform_inputs({{201, 3, 70}}));
  }
}

TEST(Rope, TakesFrequenciesAndAScale) {
  const std::int64_t offset = 1'000'003;
  const auto frequencies = floats({0.75, 0x1p-10}, {2});
  const double fast = 0.75 * offset;
  const double slow = 0x1p-10 * offset;
  const Values turned = {3 * std::cos(fast), 3 * std::sin(fast), -3 * std::sin(slow), 3 * std::cos(slow), 5, 6};
  // The reduced angle is rounded to f32, and so are its sine and the product.
  const double bound = 3 * (std::numbers::pi / 2 + 5) * f32_epsilon;
  expect_within(rope(floats({1, 0, 0, 1, 5, 6}, {1, 6}),
                     {.offset = offset, .pairing = RopePairing::interleaved, .frequencies = frequencies, .scale = 3}),
                turned, {bound, bound, bound, bound, 0, 0});
}

TEST(Rope, FewerFrequenciesTurnOnlyTheStartOfARow) {
  const auto x = uniform_inputs({{2, 5, 12}})[0];
  for (const RopePairing pairing : {RopePairing::halves, RopePairing::interleaved}) {
    const RopeOptions options = {.offset = 7, .pairing = pairing, .frequencies = floats({1, 0.5, 0.125}), .scale = 1.5};
    const auto expected = cat({rope(x.narrow(2, 0, 6), options), x.narrow(2, 6, 6)}, 2);
    expect_identical(rope(x, options), expected);
    const detail::ReferenceOnly reference_only;
    expect_near(rope(x, options), expected.to_vector<double>(), 32 * f32_epsilon);
  }
}

TEST(Rope, HasGradientsForItsInputAndItsFrequencies) {
  const auto x = uniform_inputs({{2, 3, 6}})[0];
  const auto frequencies = floats({1, 0.25});
  check_gradients([](auto rows, auto rates) { return rope(rows, {.offset = 2, .frequencies = rates, .scale = 1.25}); },
                  std::tuple(x, frequencies), {.order = 2});

  // The kernel's gradient is the opposite rotation, by the frequencies as they were.
  const auto leaf = x.require_grad();
  const auto gradient = uniform_gradient(x.shape());
  const auto expected = rope(gradient, {.frequencies = -frequencies, .scale = 1.25}).eval();
  const auto y = rope(leaf, {.frequencies = frequencies, .scale = 1.25});
  frequencies.fill(0);
  expect_near(backward(y, gradient)[leaf], expected.to_vector<double>(), 32 * f32_epsilon);
}

TEST(Rope, IsOneKernel) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU has no kernel for rope";
  const auto x = uniform_inputs({{1, 12, 64}})[0].narrow(1, 0, 9).swap_dims(0, 1).eval();
  const auto frequencies = uniform_inputs({{32}})[0].eval();
  const auto position = ints({70}).eval();
  const Meter meter;
  rope(x, {.offset = 70}).eval();
  rope(x, {.offset = 70, .frequencies = frequencies, .scale = 1.1}).eval();
  rope(x, position, {.frequencies = frequencies}).eval();
  EXPECT_EQ(meter.kernels(), 3);
}

TEST(Rope, BadArgumentsThrow) {
  EXPECT_ERROR(ShapeError, "frequencies [3]", rope(counting({2, 4}), {.frequencies = ones({3})}));
  EXPECT_ERROR(ShapeError, "frequencies [1, 2]", rope(counting({2, 4}), {.frequencies = ones({1, 2})}));
  EXPECT_ERROR(TypeError, "the frequencies are of i64", rope(counting({2, 4}), {.frequencies = ints({1, 2})}));
  EXPECT_ERROR(ValueError, "rope: the scale is inf", rope(counting({2, 4}), {.scale = inf}));
  EXPECT_ERROR(ShapeError, "rope: the input [2, 3]", rope(counting({2, 3})));
  EXPECT_ERROR(ShapeError, "unsqueeze(1)", rope(counting({2, 2, 1, 4}), ints({0, 5}, {2, 1})));
  EXPECT_ERROR(ShapeError, "positions [3]: they must broadcast to [2]", rope(counting({2, 4}), ints({0, 1, 2})));
  EXPECT_ERROR(ValueError, "rope: the base is 0", rope(counting({2, 4}), {.base = 0}));
}

}  // namespace
}  // namespace kiln::test
