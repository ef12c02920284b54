// Random values are drawn when they are first needed, and only a clock can tell.
#include <gtest/gtest.h>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(PendingDraws, HaveTheValuesOfTheirCallInAnyOrder) {
  for (const DType dtype : float_dtypes) {
    Generator eager(5);
    Generator lazy(5);
    const Tensor<1> first = randn({deferred_length}, {.dtype = dtype, .generator = &eager}).eval();
    const Tensor<1> second = rand({deferred_length}, {.dtype = dtype, .generator = &eager}).eval();
    const Tensor<1> late = randn({deferred_length}, {.dtype = dtype, .generator = &lazy});
    const Tensor<1> early = rand({deferred_length}, {.dtype = dtype, .generator = &lazy});
    EXPECT_EQ(lazy.state(), eager.state());
    lazy.set_state({});
    expect_identical(early, second);
    expect_identical(late.slice(Range{7, 9}), first.slice(Range{7, 9}));
    expect_identical(late, first);
  }
}

TEST(PendingDraws, RunOnceForAllTheirReaders) {
  const Tensor<1> x = rand({deferred_length});
  const Meter meter;
  (x * 2).eval();
  (x + 1).eval();
  EXPECT_EQ(meter.kernels(), 3);
}

TEST(PendingDraws, ALeafThatIsReplacedBeforeItsFirstUseCostsNothing) {
  const Meter meter;
  const Tensor<2> weight = (randn({1000, 1000}) * 0.02).require_grad();
  const NoGrad writing;
  weight.fill(1);
  EXPECT_EQ(meter.kernels(), 0);
  EXPECT_EQ(meter.live_bytes(), 0);
}

TEST(PendingDraws, ALeafIsStoredByItsFirstReaderAndKeepsNothingElse) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Meter meter;
    const Tensor<2> weight = (randn({512, 512}) * 0.02).to(dtype).require_grad();
    {
      const NoGrad untracked;
      (weight + 1).eval();
    }
    EXPECT_EQ(meter.live_bytes(), weight.byte_size());
  }
}

TEST(PendingDraws, ALeafThatWouldKeepMoreThanItselfIsComputedAtOnce) {
  const Meter meter;
  const Tensor<1> sums = sum(randn({8, 16384}), 0).require_grad();
  const Tensor<1> part = randn({8, 16384}).slice(1).require_grad();
  EXPECT_EQ(meter.live_bytes(), sums.byte_size() + part.byte_size());
}

TEST(PendingDraws, ManyThreadsMayBeTheFirstReader) {
  Generator generator(3);
  Generator same(3);
  const Tensor<2> weight = (rand({100, 100}, {.generator = &generator}) - 0.5).require_grad();
  const Tensor<2> expected = (rand({100, 100}, {.generator = &same}) - 0.5).eval() * 2;
  in_parallel(4, [&](int /*thread*/) { expect_identical(backward(sum(weight * weight))[weight], expected); });
}

}  // namespace
}  // namespace kiln::test
