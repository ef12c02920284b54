// What the basic layers do beyond libtorch's, against which tests/differential checks their values and gradients.
#include <gtest/gtest.h>

#include "nn/networks.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Layers, KeepTheStaticTypeOfTheirInput) {
  const nn::Linear dense(3, 2);
  const nn::Sequential layers{nn::Linear(3, 2)};
  static_assert(std::is_same_v<decltype(dense(Tensor<3>())), Tensor<3>>);
  static_assert(std::is_same_v<decltype(nn::Embedding(1, 1)(Tensor<1, Int>())), Tensor<2>>);
  static_assert(std::is_same_v<decltype(layers(Tensor<2>())), Tensor<dynamic>>);
  expect_type(dense(AnyTensor(ones({4, 3}))), DType::f32, {4, 2});
  expect_type(layers(AnyTensor(ones({0, 3}))), DType::f32, {0, 2});
  EXPECT_ERROR(TypeError, "Linear", dense(AnyTensor(ones<Int>({3}))));
}

TEST(Layers, RefuseBadSettingsWhenTheyAreMade) {
  EXPECT_ERROR(ShapeError, "Linear", nn::Linear(-1, 2));
  EXPECT_ERROR(ValueError, "Conv: 3 and 4 channels do not both divide into 2 groups",
               nn::Conv2d(3, 4, 1, {.groups = 2}));
  EXPECT_ERROR(ShapeError, "Conv: -3 and 3 channels", nn::Conv1d(-3, 3, 3));
  EXPECT_ERROR(ValueError, "ConvTranspose: stride [0]", nn::ConvTranspose1d(3, 3, 3, {.stride = 0}));
  EXPECT_ERROR(ValueError, "3 channels do not divide into 2 groups", nn::GroupNorm(2, 3));
  EXPECT_ERROR(ValueError, "the probability 1.5", nn::Dropout(1.5));
  EXPECT_ERROR(ValueError, "momentum is 2", nn::BatchNorm2d(3, {.momentum = 2}));
  EXPECT_ERROR(IndexError, "padding index 3", nn::Embedding(3, 2, {.padding_index = 3}));
  expect_all(nn::Linear(0, 2)(zeros({1, 0})), 0);
}

TEST(Layers, NormsCheckTheirInputEvenWithoutWeights) {
  EXPECT_ERROR(ShapeError, "LayerNorm: the input [2, 3] does not end in [4]",
               nn::LayerNorm({4}, {.affine = false})(ones({2, 3})));
  EXPECT_ERROR(ShapeError, "does not end in [2, 3]", nn::RMSNorm({2, 3}, {.affine = false})(ones({3})));
  EXPECT_ERROR(ShapeError, "the input [1, 4, 2] is not [batch, 2, ...]", nn::InstanceNorm1d(2)(ones({4, 2})));
}

TEST(Layers, ChannelDropoutDropsWholeChannels) {
  seed(1);
  nn::Dropout2d dropout(0.75);
  const Tensor<4> y = dropout(ones({40, 50, 2, 3}));
  expect_identical(min(y, {2, 3}), max(y, {2, 3}));
  EXPECT_TRUE(all((y == 0) | (y == 4)));
  expect_near(mean(y), {1}, 0.15);  // Four standard errors.
  nn::set_training(dropout, false);
  expect_all(dropout(ones({2, 2, 3})), 1);
}

TEST(Layers, ACheckpointCountsABatchOnceAndGivesTheSameGradients) {
  const Tensor<2> x = floats(uniform(128, 1), {4, 32}).as<2>();
  const auto run = [&](int checkpoints) {
    seed(1);
    const NormedBlock block;
    const auto plain = [&](const Tensor<2>& input) { return block(input); };
    const auto once = [&](const Tensor<2>& input) { return checkpoint(plain, input); };
    const Tensor<2> y = checkpoints == 0 ? plain(x) : checkpoints == 1 ? once(x) : checkpoint(once, x);
    const Tensor<2> gradient = backward(sum(y * x))[block.dense.weight];
    expect_values(block.norm.num_batches_tracked, {1});
    return cat({gradient.flatten(), block.norm.running_mean.clone(), block.norm.running_var.clone()});
  };
  expect_identical(run(1), run(0));
  expect_identical(run(2), run(0));
}

TEST(Layers, BatchNormIsElementWiseOnceItHasStoppedTraining) {
  nn::BatchNorm1d norm(1, {.epsilon = 0, .momentum = std::nullopt});
  (void)norm(Tensor<2>{{0}, {2}});
  (void)norm(zeros({0, 1}));
  (void)norm(Tensor<2>{{4}, {4}, {1}, {7}});
  nn::set_training(norm, false);
  expect_values(norm(Tensor<2>{{4.5}}), {1});  // The means average to 2.5, and the variances to 4.
  expect_values(norm.num_batches_tracked, {2});
}

TEST(Sequential, TakesLayersAndFunctionsOfAnySignature) {
  const auto of_any_rank = []<int Rank>(const Tensor<Rank>& x) { return x + 1; };
  nn::Sequential layers{nn::Embedding(3, 2), nn::ReLU(), [](const auto& x) { return x * 2; }, of_any_rank,
                        [](const Tensor<2>& x) { return sum(x, 1); }};
  layers.append(nn::Sequential(nn::Identity(), nn::PReLU()));
  nn::init::constant(layers.at<nn::Embedding>(0).weight, 3);
  expect_values(layers(Tensor<1, Int>{0, 2}), {14, 14});
  EXPECT_EQ(names_of(nn::parameters(layers)), (Names{"0.weight", "5.1.weight"}));
  EXPECT_ERROR(ShapeError, "[1, 1, 2]", layers(Tensor<2, Int>{{0}}));
  EXPECT_ERROR(TypeError, "layer 1 is no kiln::nn::Linear", layers.at<nn::Linear>(1));
  EXPECT_ERROR(IndexError, "the index 6 is out of range for 6 layers", layers.at<nn::Linear>(6));
  expect_values(nn::Sequential()(ones({1})), {1});
}

}  // namespace
}  // namespace kiln::test
