// Optimizers on f16 and bf16 weights: small steps must not stall where the dtype runs out of digits.
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"
#include "support/fixtures.h"

namespace kiln::test {
namespace {

/// A leaf of 16 bits takes the path of one in f32, rounded, if the gradients do not depend on the weights.
template <class Method, class Options>
void expect_rounded_f32_steps(const Options& options) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    for (const std::int64_t n : {std::int64_t{3}, deferred_length}) {
      const auto narrow = floats(uniform(n, 1, 1, 4), {n}, dtype).require_grad();
      const auto wide = narrow.to(DType::f32).require_grad();
      const auto slopes = floats(uniform(n, 2), {n}, dtype);
      const Gradients gradients = backward(sum(narrow * slopes) + sum(wide * slopes));
      Method optimizer({narrow, wide}, options);
      for (int step = 0; step < 60; ++step) {
        optimizer.step(gradients);
        if (step % 25 != 24) continue;
        const NoGrad writing;
        narrow(1) = 0;
        wide(1) = 0;
      }
      expect_identical(narrow, wide.to(dtype));
    }
  }
}

TEST(HalfPrecisionSteps, AddUpAsInF32AndFollowWrites) {
  expect_rounded_f32_steps<Sgd>(SgdOptions{.learning_rate = 2e-4});
  expect_rounded_f32_steps<Sgd>(SgdOptions{.learning_rate = 2e-4, .weight_decay = 0.5});
  expect_rounded_f32_steps<Sgd>(SgdOptions{.learning_rate = 1e-4, .momentum = 0.9, .nesterov = true});
  expect_rounded_f32_steps<AdamW>(AdamWOptions{.learning_rate = 2e-4, .weight_decay = 0.5});
}

TEST(HalfPrecisionSteps, DoNotStall) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    const auto w = zeros({1}, {.dtype = dtype}).require_grad();
    AdamW optimizer({w}, {.weight_decay = 0});
    for (int step = 0; step < 1500; ++step) optimizer.step(backward(sum(w)));
    expect_values(w, {-1.5});
  }
}

TEST(HalfPrecisionSteps, AreOnePassInConstantMemory) {
  const auto w = ones({deferred_length}, {.dtype = DType::bf16}).require_grad();
  const Gradients gradients = backward(sum(square(w)));
  AdamW optimizer({w});
  optimizer.step(gradients);
  const Meter meter;
  optimizer.step(gradients);
  EXPECT_EQ(meter.kernels(), 1);
  EXPECT_EQ(meter.live_bytes(), 0);
}

// Kiln 0.1.0 wrote these files after 1,500 steps with a gradient of 1. Each step from then on has a size of 0.001.
template <class Method, class Options>
void expect_stalled_state_to_resume(const std::string& name, const Options& options) {
  const std::vector<AnyTensor> leaves = {full({2}, -0.5, {.dtype = DType::bf16}).require_grad(),
                                         full({2}, -1.5, {.dtype = DType::f16}).require_grad()};
  Method optimizer(leaves, options);
  optimizer.set_state(load(fixture_path("written_by_kiln/" + name)).tensors());
  EXPECT_EQ(optimizer.state().at("0.step").template item<int>(), 1500);
  EXPECT_FALSE(optimizer.state().contains("0.master_weights"));
  const Gradients gradients = backward(sum(leaves[0].as<1>()) + sum(leaves[1].as<1>()));
  for (int step = 0; step < 250; ++step) optimizer.step(gradients);
  expect_all(leaves[0], -0.75);
  expect_all(leaves[1], -1.75);
  expect_type(optimizer.state().at("0.master_weights"), DType::f32, {2});
}

TEST(HalfPrecisionSteps, GoOnFromAStateWithoutMasterWeights) {
  expect_stalled_state_to_resume<AdamW>("adamw_16_bits.safetensors", AdamWOptions{.weight_decay = 0});
  expect_stalled_state_to_resume<Sgd>("sgd_16_bits.safetensors", SgdOptions{.momentum = 0.5});
}

}  // namespace
}  // namespace kiln::test
