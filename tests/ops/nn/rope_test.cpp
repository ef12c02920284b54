// Rotary position embeddings.
#include "kiln/rope.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>

#include "kiln/arithmetic.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "support/data.h"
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
    expect_near(rope(x, {.offset = offset, .pairing = RopePairing::interleaved}), turned, 4e-7);
    expect_near(rope(x, {.offset = offset}), {turned[0], turned[2], turned[1], turned[3]}, 4e-7);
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
    expect_kernels_match_reference(turn, uniform_inputs({{5, 3, 70}}), 2e-6);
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
