#include <gtest/gtest.h>

#include <cmath>
#include <string>
#include <vector>

#include "kiln/kiln.h"
#include "kiln/nn.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

struct LoraBlock {
  nn::Linear up{32, 64};
  nn::Linear down{64, 32, {.bias = false}};
  KILN_MODULE(up, down)
};

/// Its head is tied to its embedding.
struct LoraNet {
  LoraNet() { head.weight = table.weight; }

  Tensor<2> operator()(const Tensor<1, Int>& tokens) const {
    Tensor<2> x = table(tokens);
    for (const LoraBlock& block : blocks) x = x + block.down(tanh(block.up(x)));
    return head(x);
  }

  nn::Embedding table{10, 32};
  std::vector<LoraBlock> blocks = std::vector<LoraBlock>(2);
  nn::Linear head{32, 10, {.bias = false}};
  KILN_MODULE(table, blocks, head)
};

class Lora : public testing::Test {
 protected:
  static std::string listed(const NamedTensors& tensors) {
    std::string names;
    for (const auto& [name, tensor] : tensors) names += (names.empty() ? "" : " ") + name;
    return names;
  }

  /// Stands in for training, since a new adapter adds nothing.
  static void perturb(const NamedTensors& leaves) {
    for (const auto& [name, leaf] : leaves) nn::init::normal(leaf, 0, 0.2);
  }

  static void expect_close(const AnyTensor& x, const AnyTensor& expected, double share_of_largest) {
    const double bound = share_of_largest * max(abs(expected)).item<double>();
    EXPECT_GT(bound, 0);
    EXPECT_EQ(x.shape(), expected.shape());
    expect_within(x, expected.to_vector<double>(), Values(static_cast<std::size_t>(x.size()), bound));
  }

  void SetUp() override { seed(5); }

  const Tensor<1, Int> tokens = {3, 0, 9, 3};
};

TEST_F(Lora, StartsAsPeftDoesAndFreezesTheRest) {
  LoraNet net;
  const Tensor<2> before = net(tokens).detach();
  nn::add_lora(net, {.rank = 16, .alpha = 4, .targets = {"up", "blocks.1.down"}});
  EXPECT_EQ(listed(nn::parameters(net)),
            "blocks.0.up.lora_A.weight blocks.0.up.lora_B.weight blocks.1.up.lora_A.weight blocks.1.up.lora_B.weight "
            "blocks.1.down.lora_A.weight blocks.1.down.lora_B.weight");
  assert_tensor(net(tokens)).equals(before);

  const nn::LoraAdapter& adapter = net.blocks[1].down.lora.value();
  EXPECT_EQ(adapter.scale, 0.25);
  expect_type(adapter.a, DType::f32, {16, 64});
  expect_type(adapter.b, DType::f32, {32, 16});
  expect_all(adapter.b, 0);
  // The largest of 1024 uniform values is within a fiftieth of their bound, but for one time in a billion.
  EXPECT_NEAR(max(adapter.a).item<double>(), 0.1225, 0.0025);
  EXPECT_NEAR(min(adapter.a).item<double>(), -0.1225, 0.0025);

  nn::add_lora(net, {.rank = 4, .alpha = 6, .targets = {"head"}, .rank_stabilized = true});
  EXPECT_EQ(net.head.lora.value().scale, 3);
  EXPECT_EQ(nn::parameters(net).size(), 8U);
}

TEST_F(Lora, ValuesAndGradientsFollowTheFormulaForEachTypeOfWeight) {
  const FloatActivations exact;
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16, DType::qfloat}) {
    nn::Linear layer(64, 24);
    dtype == DType::qfloat ? nn::quantize(layer, Scheme::q4_0()) : nn::to(layer, dtype);
    nn::add_lora(layer, {.rank = 3, .alpha = 5});
    perturb(nn::parameters(layer));
    const nn::LoraAdapter& adapter = layer.lora.value();
    const DType wide = dtype == DType::f64 ? dtype : DType::f32;
    EXPECT_EQ(adapter.a.dtype(), wide);
    const Tensor<3> x = randn({2, 64, 20}, {.dtype = wide}).require_grad();
    const Tensor<2> seed_gradient = randn({40, 24}, {.dtype = wide});
    const Tensor<2> y = layer(x.swap_dims(1, 2)).flatten<0, 1>();
    const Gradients gradients = backward(y, seed_gradient);

    const auto in_f64 = [](const AnyTensor& tensor) { return tensor.detach().to(DType::f64); };
    const AnyTensor rows = in_f64(x).swap_dims(1, 2).flatten(0, 1);
    const AnyTensor g = in_f64(seed_gradient);
    const AnyTensor weight = in_f64(layer.weight) + matmul(in_f64(adapter.b), in_f64(adapter.a)) * (5.0 / 3);
    const AnyTensor of_product = matmul(g.transpose(), rows) * (5.0 / 3);
    const double tolerance = 16 * (dtype == DType::f64 ? f64_epsilon : f32_epsilon);
    expect_close(y, matmul(rows, weight.transpose()) + in_f64(layer.bias), tolerance);
    expect_close(gradients[x], matmul(g, weight).reshape({2, 20, 64}).swap_dims(1, 2), tolerance);
    expect_close(gradients[adapter.a], matmul(in_f64(adapter.b).transpose(), of_product), tolerance);
    expect_close(gradients[adapter.b], matmul(of_product, in_f64(adapter.a).transpose()), tolerance);
    EXPECT_EQ(gradients.size(), 3U);
  }
}

TEST_F(Lora, KeepsTheDtypeOfTheResultAndTakesAnEmptyBatch) {
  nn::Linear layer(8, 4);
  nn::to(layer, DType::bf16);
  nn::add_lora(layer);
  expect_type(layer(ones({8}, {.dtype = DType::bf16})), DType::bf16, {4});
  expect_all(backward(sum(layer(ones({0, 8}))))[layer.lora.value().b], 0);
}

TEST_F(Lora, DropsOnlyItsOwnInputAndOnlyInTraining) {
  nn::Linear layer(1, 1, {.bias = false});
  nn::set_training(layer, false);
  nn::add_lora(layer, {.rank = 1, .alpha = 2, .dropout = 0.5});
  for (const auto& [name, leaf] : nn::parameters(layer)) nn::init::constant(leaf, 1);
  layer.weight.fill(10);
  expect_all(layer(ones({64, 1})), 12);
  nn::set_training(layer, true);
  const Tensor<2> y = layer(ones({64, 1}));
  EXPECT_EQ(min(y).item<double>(), 10);
  EXPECT_EQ(max(y).item<double>(), 14);
}

TEST_F(Lora, RefusesBadSettingsAndChangesNothing) {
  LoraNet net;
  EXPECT_ERROR(ValueError, R"("p" names no nn::Linear; their names end in: up, down, head)",
               nn::add_lora(net, {.targets = {"up", "p"}}));
  EXPECT_ERROR(ValueError, R"("table" names no)", nn::add_lora(net, {.targets = {"table"}}));
  EXPECT_ERROR(ValueError, "rank is 0", nn::add_lora(net, {.rank = 0}));
  EXPECT_ERROR(ValueError, "alpha is nan", nn::add_lora(net, {.alpha = std::nan("")}));
  EXPECT_ERROR(ValueError, "dropout is 1", nn::add_lora(net, {.dropout = 1}));
  EXPECT_ERROR(ValueError, "has no nn::Linear", nn::add_lora(net.table));
  EXPECT_ERROR(ValueError, "call add_lora first", nn::load_lora_state_dict(net, NamedTensors()));
  EXPECT_EQ(nn::parameters(net).size(), 7U);

  nn::add_lora(net, {.targets = {"head"}});
  EXPECT_ERROR(ValueError, R"("head" has an adapter already)", nn::add_lora(net));
  EXPECT_EQ(listed(nn::lora_state_dict(net)), "head.lora_A.weight head.lora_B.weight");
}

TEST_F(Lora, SavesAndLoadsOnlyTheAdapters) {
  LoraNet net;
  const Tensor<2> plain = net(tokens).detach();
  nn::add_lora(net, {.targets = {"blocks.0.up"}});
  perturb(nn::parameters(net));
  const Tensor<2> adapted = net(tokens).detach();
  NamedTensors state = nn::lora_state_dict(net, "base.");
  EXPECT_EQ(listed(state), "base.blocks.0.up.lora_A.weight base.blocks.0.up.lora_B.weight");

  nn::remove_lora(net);
  assert_tensor(net(tokens)).equals(plain);
  nn::add_lora(net, {.targets = {"blocks.0.up"}});
  nn::load_lora_state_dict(net, state, {.prefix = "base."});
  expect_identical(net(tokens), adapted);

  state[0].first = "base.blocks.0.up.weight";
  EXPECT_ERROR(ValueError, "1 missing:\n    blocks.0.up.lora_A.weight\n  1 unexpected",
               nn::load_lora_state_dict(net, state, {.prefix = "base."}));
}

TEST_F(Lora, MergingKeepsTheResultsAndUntiesAWeight) {
  LoraNet net;
  const Tensor<2> table = net.table.weight.detach();
  nn::to(net, DType::f64);
  nn::add_lora(net, {.rank = 2, .alpha = 3});
  perturb(nn::parameters(net));
  const Tensor<2> adapted = net(tokens).detach();
  nn::set_trainable(net.blocks[0].up, true);
  nn::merge_lora(net);
  expect_close(net(tokens), adapted, 64 * f64_epsilon);
  expect_identical(net.table.weight, table.to(DType::f64));
  EXPECT_EQ(listed(nn::lora_state_dict(net)), "");
  EXPECT_EQ(listed(nn::parameters(net)), "blocks.0.up.weight blocks.0.up.bias");
}

TEST_F(Lora, MergesIntoAQuantizedWeightOrOutOfIt) {
  for (const bool widens : {false, true}) {
    nn::Linear layer(32, 8);
    nn::quantize(layer, Scheme::q8_0());
    nn::add_lora(layer, {.rank = 1, .alpha = 2});
    perturb(nn::parameters(layer));
    const nn::LoraAdapter& adapter = layer.lora.value();
    const Tensor<2> total = dequantize(layer.weight) + adapter.b.detach() * adapter.a.detach() * 2;
    nn::merge_lora(layer, {.dtype = widens ? std::optional(DType::f32) : std::nullopt});
    EXPECT_EQ(layer.weight.dtype(), widens ? DType::f32 : DType::qfloat);
    expect_identical(layer.weight.to(DType::f32), widens ? total : dequantize(quantize(total, Scheme::q8_0())));
  }
}

TEST_F(Lora, AMergeThatFailsChangesNothing) {
  LoraBlock block;
  nn::quantize(block.down, Scheme::q8_0());
  nn::add_lora(block);
  nn::init::constant(block.down.lora.value().b, std::nan(""));
  EXPECT_ERROR(ValueError, R"(merge_lora: "down")", nn::merge_lora(block));
  EXPECT_ERROR(TypeError, "merge_lora", nn::merge_lora(block, {.dtype = DType::i32}));
  EXPECT_EQ(nn::parameters(block).size(), 4U);
}

TEST(LoraOptimizer, ThrowsOnceItsAdaptersAreGone) {
  for (const bool merges : {false, true}) {
    nn::Linear layer(4, 4);
    nn::add_lora(layer);
    const NamedTensors parameters = nn::parameters(layer);
    Sgd optimizer(parameters);
    merges ? nn::merge_lora(layer) : nn::remove_lora(layer);
    EXPECT_ERROR(GradientError, "make a new optimizer", optimizer.step({}));
  }
}

}  // namespace
}  // namespace kiln::test
