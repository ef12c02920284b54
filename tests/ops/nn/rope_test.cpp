// Rotary position embeddings.
#include "kiln/rope.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <numbers>

#include "kiln/arithmetic.h"
#include "kiln/creation.h"
#include "kiln/error.h"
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

TEST(Rope, BadArgumentsThrow) {
  EXPECT_ERROR(ShapeError, "rope: the input [2, 3]", rope(counting({2, 3})));
  EXPECT_ERROR(ShapeError, "unsqueeze(1)", rope(counting({2, 2, 1, 4}), ints({0, 5}, {2, 1})));
  EXPECT_ERROR(ShapeError, "positions [3]: they must broadcast to [2]", rope(counting({2, 4}), ints({0, 1, 2})));
  EXPECT_ERROR(ValueError, "rope: the base is 0", rope(counting({2, 4}), {.base = 0}));
}

}  // namespace
}  // namespace kiln::test
