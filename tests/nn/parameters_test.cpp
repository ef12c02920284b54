// Tying, freezing, converting and initializing parameters.
#include <gtest/gtest.h>

#include <cmath>

#include "nn/networks.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

const Names tied_parameters = {"embedding.weight",  "block.dense.weight", "block.dense.bias",
                               "block.norm.weight", "block.norm.bias",    "head.bias"};

TEST(Parameters, ATiedWeightIsListedOnceAndGetsBothGradients) {
  const TiedNetwork network;
  EXPECT_EQ(names_of(nn::parameters(network)), tied_parameters);
  const Tensor<0> loss = sum(network.embedding(Tensor<1, Int>{0})) + sum(network.head(full({1, 32}, 2.0)));
  expect_values(backward(loss)[network.head.weight].slice(Range{0, 2}, 0), {3, 2});
}

TEST(Parameters, FreezingKeepsHandlesAndTiesEvenThroughOneOfTheOwners) {
  TiedNetwork network;
  const Tensor<2> handle = network.head.weight;
  nn::set_trainable(network.embedding, false);
  EXPECT_TRUE(network.is_tied());
  EXPECT_FALSE(handle.requires_grad());
  EXPECT_EQ(backward(sum(network({1, 2, 3}))).size(), 5U);
  handle.fill(1);

  nn::set_trainable(network, false);
  EXPECT_ERROR(ValueError, R"("embedding.weight" and "head.weight" are tied, so the filter must take both or neither)",
               nn::set_trainable(network, true, [](const std::string& name) { return name.starts_with("head."); }));
  EXPECT_TRUE(nn::parameters(network).empty());
  nn::set_trainable(network, true, [](const std::string& name) { return !name.starts_with("block."); });
  EXPECT_EQ(names_of(nn::parameters(network)), (Names{"embedding.weight", "head.bias"}));
  EXPECT_TRUE(backward(sum(network({1, 2, 3}))).contains(handle));
  EXPECT_ERROR(GradientError, "is tracked", handle.fill(2));

  nn::set_trainable(network, true);
  EXPECT_EQ(names_of(nn::parameters(network)), tied_parameters);
}

TEST(Parameters, ALeafIsTheSameAfterItHasBeenFrozen) {
  nn::Linear layer(2, 1);
  const Tensor<0> loss = sum(layer(ones({2})));
  nn::set_trainable(layer, false);
  nn::set_trainable(layer, true);
  expect_all(backward(loss)[layer.weight], 1);
}

TEST(Parameters, AFrozenViewBecomesALeafOfItsOwn) {
  const Tensor<2> whole = ones({4, 2});
  nn::Linear layer(2, 2);
  layer.weight = whole.narrow(0, 0, 2);
  nn::set_trainable(layer, true);
  nn::init::constant(layer.weight, 5);
  expect_all(backward(sum(layer(ones({2}))))[layer.weight], 1);
  expect_all(whole, 1);
  whole.fill(0);
}

TEST(Parameters, ConvertingKeepsTiesFreezingAndWideStatistics) {
  TiedNetwork network;
  const Tensor<2> expected = network.embedding.weight.detach().to(DType::bf16);
  nn::set_trainable(network.block.dense, false);
  const Names trainable = names_of(nn::parameters(network));
  nn::to(network, DType::bf16);
  EXPECT_TRUE(network.is_tied());
  expect_identical(network.head.weight, expected);
  EXPECT_EQ(names_of(nn::parameters(network)), trainable);
  EXPECT_EQ(network.block.norm.running_var.dtype(), DType::f32);
  EXPECT_EQ(network({1, 2}).dtype(), DType::bf16);
  nn::to(network, DType::f64);
  EXPECT_EQ(network.block.norm.running_var.dtype(), DType::f64);
  EXPECT_EQ(network.block.norm.num_batches_tracked.dtype(), DType::i64);
  EXPECT_ERROR(TypeError, "to", nn::to(network, DType::i32));
  EXPECT_ERROR(TypeError, "to: c128: a module's tensors keep their kinds; give f64", nn::to(network, DType::c128));

  nn::to(network, Device::cpu());
  EXPECT_TRUE(network.is_tied());
  EXPECT_EQ(network.block.norm.running_mean.device(), Device::cpu());
  EXPECT_EQ(names_of(nn::parameters(network)), trainable);
}

TEST(Parameters, ConvertingLetsGoOfTheOldValues) {
  const Meter meter;
  nn::Linear layer(512, 512, {.bias = false});
  layer.weight.eval();
  nn::set_trainable(layer, false);
  nn::to(layer, DType::f16);
  EXPECT_EQ(meter.live_bytes(), 512 * 512 * 2);
}

TEST(Parameters, QuantizingTakesTheMatricesOfWholeBlocks) {
  struct Mixed {
    TiedNetwork network;
    nn::Linear odd{33, 32};
    nn::Buffer<2> table = ones({2, 32});
    KILN_MODULE(network, odd, table)
  } module;
  nn::Linear& dense = module.network.block.dense;
  dense.lora = {ones({2, 32}).require_grad(), ones({32, 2}).require_grad()};
  const Tensor<2> expected = quantize(dense.weight, Scheme::q4_0());
  nn::quantize(module, Scheme::q4_0(), [](const std::string& name) { return name.starts_with("network.block."); });
  EXPECT_EQ(module.network.embedding.weight.dtype(), DType::f32);
  nn::quantize(module, Scheme::q8_0());
  nn::set_trainable(module, true);
  nn::to(module, DType::f16);

  expect_identical(dequantize(dense.weight), dequantize(expected));
  EXPECT_EQ(scheme_of(module.network.head.weight), Scheme::q8_0());
  EXPECT_TRUE(module.network.is_tied());
  for (const AnyTensor& spared : std::vector<AnyTensor>{module.odd.weight, dense.bias, dense.lora->a})
    EXPECT_TRUE(spared.requires_grad());
  EXPECT_EQ(module.table.dtype(), DType::f32);
}

TEST(Parameters, QuantizingNamesABadWeightAndChangesNothing) {
  TiedNetwork network;
  nn::init::constant(network.block.dense.weight, not_a_number);
  EXPECT_ERROR(ValueError, R"("block.dense.weight": quantize)", nn::quantize(network, Scheme::q8_0()));
  EXPECT_EQ(names_of(nn::parameters(network)), tied_parameters);
}

TEST(Parameters, QuantizingANewModelNeverHoldsAllOfItsFloats) {
  nn::Sequential layers;
  for (int i = 0; i < 16; ++i) layers.append(nn::Linear(256, 256));
  reset_peak_memory();
  const std::int64_t start = memory_stats(default_device()).live_bytes;
  nn::quantize(layers, Scheme::q4_0());
  EXPECT_LT(memory_stats(default_device()).peak_bytes - start, 8 * 256 * 256 * 4);
}

TEST(Parameters, TransformReplacesEachOnce) {
  TiedNetwork network;
  const Tensor<2> before = network.head.weight.detach();
  nn::transform(network, [](const std::string& /*name*/, const AnyTensor& x) { return x * 2; });
  expect_identical(network.head.weight, before * 2);
  expect_all(network.block.norm.running_var, 1);
  EXPECT_EQ(names_of(nn::parameters(network)), tied_parameters);
  EXPECT_ERROR(ShapeError, R"("embedding.weight" is [10, 32], and cannot become [320])",
               nn::transform(network, [](auto&, const AnyTensor& x) { return x.flatten(); }));
  EXPECT_ERROR(TypeError, "must stay Float", nn::transform(network, [](auto&, const AnyTensor& x) { return x > 0; }));
}

TEST(Init, HasTheDeviationsAndBoundsOfItsFormulas) {
  // The fans are 200 and 400. The deviation of 20,000 values is within 2% of the true one, at four standard errors.
  const Tensor<3> weight = zeros({100, 50, 4}).require_grad();
  const auto expect_drawn = [&](double deviation, bool is_uniform, Where where = Where::current()) {
    const Tensor<3> values = weight.detach();
    expect_near(sqrt(mean(square(values))), {deviation}, 0.02, where);
    const double largest = max(abs(values)).item<double>() / deviation;
    EXPECT_TRUE(is_uniform ? largest > 1.73 && largest < 1.7321 : largest > 3) << where.line();
  };
  seed(1);
  nn::init::xavier_uniform(weight, 2);
  expect_drawn(2 * std::sqrt(2.0 / 600), true);
  nn::init::xavier_normal(weight);
  expect_drawn(std::sqrt(2.0 / 600), false);
  nn::init::kaiming_uniform(weight, {.negative_slope = 2});
  expect_drawn(std::sqrt(2.0 / 5 / 200), true);
  nn::init::kaiming_normal(weight, {.fan = nn::init::Fan::out});
  expect_drawn(std::sqrt(2.0 / 400), false);
  nn::init::normal(weight, 5, 0.01);
  expect_near(mean(weight), {5}, 1e-4);
  nn::init::uniform(weight, 2, 4);
  expect_near(stack({min(weight), max(weight)}), {2, 4}, 1e-3);
}

TEST(Init, RefusesWhatItCannotDraw) {
  nn::init::kaiming_normal(zeros({0, 3}));
  EXPECT_ERROR(ShapeError, "xavier_normal: the weight [3] has no fans", nn::init::xavier_normal(zeros({3})));
  EXPECT_ERROR(TypeError, "uniform", nn::init::uniform(zeros<Int>({3}), 0, 1));
  EXPECT_ERROR(ValueError, "from 1 to 0", nn::init::uniform(zeros({3}), 1, 0));
  EXPECT_ERROR(ValueError, "deviation -1", nn::init::normal(zeros({3}), 0, -1));
}

}  // namespace
}  // namespace kiln::test
