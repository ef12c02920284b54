#include "kiln/weight_average.h"

#include <gtest/gtest.h>

#include <string>

#include "io/scratch_files.h"
#include "nn/networks.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

/// The average of the values 8, 16 and 4.
AnyTensor average_of_three(const WeightAverageOptions& options) {
  WeightAverage average({floats({not_a_number})}, options);
  for (const double value : {8, 16, 4}) average.update({floats({value})});
  EXPECT_EQ(average.updates(), 3);
  return average.weights().front().second;
}

TEST(WeightAverage, IsExponentialOrEqual) {
  expect_all(average_of_three({.decay = 0.75}), 8.5);
  expect_all(average_of_three({.decay = 0}), 4);
  expect_all(average_of_three({.decay = 1}), 8);
  expect_near(average_of_three({.equal = true}), {28.0 / 3}, 2 * f32_epsilon);
  const double second = 8 * 2.0 / 11 + 16 * 9.0 / 11;
  expect_near(average_of_three({.warmup = true}), {second * 0.25 + 4 * 0.75}, 4 * f32_epsilon);
  expect_near(average_of_three({.decay = 0.2, .warmup = true}), {second * 0.2 + 4 * 0.8}, 4 * f32_epsilon);
}

TEST(WeightAverage, IsKeptInAtLeastF32AndFollowsWhatItCannotAverage) {
  const auto values = [](double x) {
    return NamedTensors{{"half", floats({x, -inf}, {2}, DType::bf16)},
                        {"double", floats({x}, {1}, DType::f64)},
                        {"count", ints({x})},
                        {"quantized", quantize(full({1, 32}, x * 127), Scheme::q8_0())},
                        {"empty", zeros({0})}};
  };
  WeightAverage average(values(0), {.decay = 1 - 0x1p-20, .device = Device::cpu()});
  average.update(values(1));
  average.update(values(2));
  average.set_state(average.state());
  const NamedTensors weights = average.weights();
  expect_values(weights[0].second, {1 + 0x1p-20, -inf});
  expect_type(weights[1].second, DType::f64, {1});
  expect_values(weights[2].second, {2});
  EXPECT_EQ(weights[3].second.dtype(), DType::qfloat);
  expect_all(weights[3].second.to(DType::f32), 254);
  EXPECT_EQ(weights[0].second.device(), Device::cpu());
}

TEST(WeightAverage, IsOnePassInConstantMemoryAndIndependentOfItsInputsAndResults) {
  const auto w = floats(Values(deferred_length, 1)).require_grad();
  WeightAverage average({w}, {.decay = 0.5});
  average.update({w});
  Sgd({w}, {.learning_rate = 4}).step(backward(sum(w)));
  average.weights().front().second.fill(100);
  const Meter meter;
  average.update({w});
  EXPECT_EQ(meter.kernels(), 1);
  EXPECT_EQ(meter.live_bytes(), 0);
  expect_all(average.weights().front().second, -1);
  EXPECT_FALSE(average.weights().front().second.requires_grad());
}

using AveragedModule = ScratchFiles;

TEST_F(AveragedModule, ResumesAndLoadsWithItsBuffers) {
  TiedNetwork net;
  const auto fill_with = [&](double value) {
    const NoGrad writing;
    net.embedding.weight.fill(value);
    net.block.norm.running_mean.fill(-value);
  };
  WeightAverage average(nn::state_dict(net), {.equal = true});
  fill_with(2);
  average.update(nn::state_dict(net));
  save(path("average.safetensors"), merge_states(nn::state_dict(net), average.state("swa.")));

  TiedNetwork evaluated;
  WeightAverage resumed(nn::state_dict(evaluated), {.equal = true});
  resumed.set_state(load(path("average.safetensors")), "swa.");
  fill_with(4);
  resumed.update(nn::state_dict(net));
  nn::load_state_dict(evaluated, resumed.weights());
  expect_all(evaluated.head.weight, 3);
  expect_all(evaluated.block.norm.running_mean, -3);
  expect_identical(evaluated.head.bias, net.head.bias);
}

TEST(WeightAverage, RefusesOtherTensorsAndChangesNothing) {
  const AnyTensor x = ones({2});
  WeightAverage average(NamedTensors{{"a", zeros({2})}, {"b", x}});
  const auto update = [&](const NamedTensors& tensors) { average.update(tensors); };
  EXPECT_ERROR(ValueError, R"("b" is missing)", update({{"a", x}}));
  EXPECT_ERROR(ValueError, R"("c" is unknown)", update({{"c", x}, {"b", x}, {"a", x}}));
  EXPECT_ERROR(ValueError, R"(named "a")", update({{"a", x}, {"b", x}, {"a", x}}));
  EXPECT_ERROR(ShapeError, R"("b" is [1])", update({{"a", x}, {"b", ones({1})}}));
  EXPECT_ERROR(TypeError, R"("b" is i64)", update({{"a", x}, {"b", ints({1, 2})}}));
  EXPECT_ERROR(ValueError, R"("a.average" is missing)", average.set_state({{"updates", scalar(3)}}));
  EXPECT_ERROR(ValueError, "decay is 1.5", WeightAverage({x}, {.decay = 1.5}));
  EXPECT_EQ(average.updates(), 0);
  expect_all(average.weights().front().second, 0);
}

}  // namespace
}  // namespace kiln::test
