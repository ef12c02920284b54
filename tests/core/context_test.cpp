// Tests that a thread's modes end with their scopes, and that a checkpoint runs its function again under them.
#include "core/context.h"

#include <gtest/gtest.h>

#include <optional>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/checkpoint.h"
#include "kiln/creation.h"
#include "kiln/products.h"
#include "kiln/random.h"
#include "kiln/reduction.h"
#include "kiln/softmax.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

using detail::current_context;

TEST(Context, AScopeChangesOnlyItsOwnModeOnItsOwnThread) {
  std::optional<FloatActivations> exact;
  {
    const detail::ReferenceOnly references;
    const NoGrad untracked;
    exact.emplace();
    EXPECT_TRUE(current_context.reference_only);
    EXPECT_FALSE(current_context.records_gradients);
    in_parallel(1, [](int) {
      EXPECT_FALSE(current_context.reference_only);
      EXPECT_TRUE(current_context.records_gradients);
      EXPECT_TRUE(current_context.rounds_activations);
    });
  }
  EXPECT_FALSE(current_context.reference_only);
  EXPECT_TRUE(current_context.records_gradients);
  EXPECT_FALSE(current_context.rounds_activations);
  exact.reset();
  EXPECT_TRUE(current_context.rounds_activations);
}

TEST(Context, ACheckpointReplaysEachMode) {
  const auto x = ones({3}).require_grad();
  for (const bool rounds : {false, true}) {
    for (const bool reference_only : {false, true}) {
      std::vector<detail::Context> runs;
      const auto function = [&](const Tensor<1>& input) {
        runs.push_back(current_context);
        return sum(input * input);
      };
      const detail::ContextScope forward(current_context,
                                         {.rounds_activations = rounds, .reference_only = reference_only});
      const Tensor<0> loss = checkpoint(function, x);

      const detail::ContextScope opposite(
          current_context,
          {.records_gradients = false, .rounds_activations = !rounds, .reference_only = !reference_only});
      expect_all(backward(loss)[x], 2);
      ASSERT_EQ(runs.size(), 2U);
      for (const detail::Context& run : runs) {
        EXPECT_TRUE(run.records_gradients);
        EXPECT_EQ(run.rounds_activations, rounds);
        EXPECT_EQ(run.reference_only, reference_only);
        EXPECT_NE(run.observer, nullptr);
      }
      EXPECT_FALSE(current_context.records_gradients);
      EXPECT_EQ(current_context.rounds_activations, !rounds);
      EXPECT_EQ(current_context.reference_only, !reference_only);
      EXPECT_EQ(current_context.observer, nullptr);
    }
  }
}

// The kernel and the reference differ in their last bits, so a second run that took the kernel would show.
TEST(Context, ACheckpointRepeatsTheReferenceOfItsFirstRun) {
  Generator generator(1);
  const auto x = randn({8, 100}, {.generator = &generator}).require_grad();
  const auto function = [](const Tensor<2>& input) { return sum(square(softmax(input, 1))); };
  Tensor<0> direct;
  Tensor<0> repeated;
  {
    const detail::ReferenceOnly references;
    direct = function(x);
    repeated = checkpoint(function, x);
  }
  expect_identical(backward(repeated)[x], backward(direct)[x]);
}

}  // namespace
}  // namespace kiln::test
