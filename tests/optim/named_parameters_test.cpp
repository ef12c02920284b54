// Optimizers over the parameters of modules: names, groups, freezing and replaced leaves.
#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "io/scratch_files.h"
#include "kiln/kiln.h"
#include "kiln/nn.h"
#include "support/data.h"
#include "support/expect.h"
#include "support/fixtures.h"

namespace kiln::test {
namespace {

struct ThreeVectors {
  Tensor<1> a = ones({32}).require_grad();
  Tensor<1> b = ones({32}).require_grad();
  Tensor<2> c = ones({1, 32}).require_grad();
  KILN_MODULE(a, b, c)

  /// They are 1, 2 and 4.
  Gradients gradients() const { return backward(sum(a + b * 2 + c * 4)); }
};

using NamedOptimizerState = ScratchFiles;

TEST_F(NamedOptimizerState, ResumesInAnyOrderFromTheFileOfItsModel) {
  ThreeVectors net;
  AdamW optimizer(nn::parameters(net));
  optimizer.set_learning_rate(0.25);
  optimizer.step(backward(sum(net.a * 3)));
  optimizer.step(net.gradients());
  save(path("all.safetensors"), merge_states(nn::state_dict(net, "model."), optimizer.state("optimizer.")));

  const TensorFile file = load(path("all.safetensors"));
  EXPECT_TRUE(file.contains("optimizer.b.exp_avg"));
  ThreeVectors loaded;
  NamedTensors reversed = nn::parameters(loaded);
  std::ranges::reverse(reversed);
  AdamW resumed(reversed);
  nn::load_state_dict(loaded, file, {.prefix = "model."});
  EXPECT_ERROR(ValueError, R"("learning_rate" is missing; the state has another prefix)", resumed.set_state(file));
  resumed.set_state(file, "optimizer.");
  optimizer.step(net.gradients());
  resumed.step(loaded.gradients());
  expect_identical(loaded.a, net.a);
  expect_identical(loaded.b, net.b);
  expect_identical(loaded.c, net.c);
}

TEST_F(NamedOptimizerState, NamesThatAreNumbersAreNotIndices) {
  const auto x = ones({2}).require_grad();
  const auto y = ones({2}).require_grad();
  const Gradients gradients = backward(sum(x));
  Sgd named(NamedTensors{{"1", x}, {"0", y}});
  Sgd indexed({x, y});
  named.step(gradients);
  indexed.step(gradients);
  for (const auto& state : {named.state(), indexed.state()}) {
    Sgd resumed(NamedTensors{{"1", x}, {"0", y}});
    resumed.set_state(state);
    EXPECT_EQ(resumed.state().at("1.step").item<int>(), 1);
    EXPECT_EQ(resumed.state().at("0.step").item<int>(), 0);
  }
  EXPECT_ERROR(ValueError, "keyed by name", indexed.set_state(named.state()));
}

TEST_F(NamedOptimizerState, LoadsFromTheIndicesOfTheFirstRelease) {
  const TensorFile file = load(fixture_path("written_by_kiln/adamw.safetensors"));
  NamedTensors leaves = {{"0.weight", ones({3}).require_grad()},
                         {"0.bias", ones({2}, {.dtype = DType::bf16}).require_grad()},
                         {"gain", ones({1}).require_grad()}};
  AdamW optimizer(leaves);
  optimizer.set_state(file);
  EXPECT_EQ(optimizer.learning_rate(), 0.125);
  expect_identical(optimizer.state().at("0.bias.exp_avg_sq"), file.at("1.exp_avg_sq"));
  std::swap(leaves[0], leaves[1]);
  EXPECT_ERROR(ShapeError, R"("0.exp_avg", for "0.bias", is [3], but must be [2])", AdamW(leaves).set_state(file));
}

TEST_F(NamedOptimizerState, ErrorsNameTheParameterAndChangeNothing) {
  const ThreeVectors net;
  Adam optimizer(nn::parameters(net));
  optimizer.step(net.gradients());
  const auto good = optimizer.state();
  optimizer.step(net.gradients());
  const auto set_with = [&](const std::string& name, const AnyTensor& value) {
    auto state = good;
    state[name] = value;
    optimizer.set_state(state);
  };
  EXPECT_ERROR(ValueError, R"(Adam::set_state: "c.exp_avg" is missing)", set_with("c.exp_avg", {}));
  EXPECT_ERROR(ShapeError, R"("c.exp_avg" is [32])", set_with("c.exp_avg", ones({32})));
  EXPECT_ERROR(TypeError, R"("b.exp_avg" is f16)", set_with("b.exp_avg", ones({32}, {.dtype = DType::f16})));
  EXPECT_ERROR(ValueError, R"("d.step" is unknown)", set_with("d.step", scalar(1)));
  EXPECT_ERROR(ValueError, R"("b.step" is -1)", set_with("b.step", scalar(-1)));
  EXPECT_EQ(optimizer.state().at("a.step").item<int>(), 2);

  EXPECT_ERROR(GradientError, R"("twice", [32], is not a leaf)", Adam(NamedTensors{{"twice", net.a * 2}}));
  EXPECT_ERROR(ValueError, R"("y", [32], is listed twice)", Adam(NamedTensors{{"x", net.a}, {"y", net.a}}));
  EXPECT_ERROR(ValueError, R"(two leaves are named "x")", Adam(NamedTensors{{"x", net.a}, {"x", net.b}}));
}

TEST(OptimizerArguments, MayBeAnyListOfLeaves) {
  const std::vector<Tensor<1>> typed = {ones({2}).require_grad(), ones({2}).require_grad()};
  const std::vector<AnyTensor> untyped(typed.begin(), typed.end());
  for (const Sgd& optimizer :
       {Sgd({typed.begin(), typed.end()}), Sgd(untyped), Sgd({untyped}), Sgd{{typed[0], typed[1]}}})
    EXPECT_EQ(optimizer.state().size(), 3);
  EXPECT_EQ(Sgd({}).state().size(), 1);
}

TEST(OptimizerArguments, MayNotBeTheParametersOfAFrozenModule) {
  ThreeVectors net;
  nn::set_trainable(net, false);
  EXPECT_ERROR(ValueError, "AdamW: there are no parameters", AdamW(nn::parameters(net)));
}

TEST(OptimizerGroups, OverlapAndKeepTheirRatiosThroughARateOfZeroAndAState) {
  const ThreeVectors net;
  const auto make = [&] {
    Sgd optimizer(nn::parameters(net), {.learning_rate = 0, .weight_decay = 1});
    optimizer.set_group({net.a, net.b}, [](auto& group) { group.weight_decay = 0; });
    optimizer.set_group({net.b, net.c, net.b}, [](auto& group) { group.rate_scale *= 0.25; });
    return optimizer;
  };
  Sgd first = make();
  first.step(net.gradients());
  Sgd second = make();
  second.set_state(first.state());
  second.set_learning_rate(0.5);
  second.step(net.gradients());
  expect_all(net.a, 1 - 0.5 * 1);
  expect_all(net.b, 1 - 0.125 * 2);
  expect_all(net.c, 1 - 0.125 * (4 + 1));
  EXPECT_EQ(second.group_of(net.c).learning_rate, 0.125);
  EXPECT_EQ(second.learning_rate(), 0.5);
}

TEST(OptimizerGroups, RefuseBadChangesWhole) {
  const ThreeVectors net;
  AdamW optimizer({net.a, net.b});
  const auto no_decay = [](auto& group) { group.weight_decay = 0; };
  EXPECT_ERROR(ValueError, R"(set_group: "c", [1, 32], is not one)",
               optimizer.set_group(nn::parameters(net), no_decay));
  EXPECT_ERROR(ValueError, "rate_scale", optimizer.set_options([](auto& group) { group.learning_rate = 0.1; }));
  EXPECT_ERROR(ValueError, "rate_scale is -1", optimizer.set_options([](auto& group) { group.rate_scale = -1; }));
  optimizer.set_group({net.b}, [](auto& group) { group.weight_decay = 0; });
  EXPECT_ERROR(ValueError, "weight_decay", optimizer.set_options([](auto& group) { group.weight_decay -= 1e-3; }));
  EXPECT_EQ(optimizer.group_of(net.a).weight_decay, 1e-2);
  EXPECT_ERROR(ValueError, "group_of", optimizer.group_of(net.c));
}

TEST(OptimizerGroups, ChangedOptionsKeepTheBuffersThatStay) {
  const ThreeVectors net;
  Sgd sgd({net.a}, {.learning_rate = 1});
  for (const double momentum : {0.0, 0.5, 0.25}) {
    sgd.set_options([&](auto& group) { group.momentum = momentum; });
    sgd.step(net.gradients());
  }
  expect_all(net.a, 1 - 1 - 1 - 1.25);

  MuonWithAdamW mixed({net.c});
  mixed.step(net.gradients());
  mixed.set_options([](auto& group) { group.use_muon = false; });
  EXPECT_EQ(mixed.state().at("0.step").item<int>(), 0);
  EXPECT_FALSE(mixed.state().contains("0.momentum_buffer"));

  Adam adam({net.b}, {.beta1 = 0.5});
  adam.step(net.gradients());
  adam.set_options([](auto& group) { group.amsgrad = true; });
  EXPECT_EQ(adam.state().at("0.step").item<int>(), 1);
  expect_all(adam.state().at("0.exp_avg"), 1);
  expect_all(adam.state().at("0.max_exp_avg_sq"), 0);
}

TEST(OptimizerGroups, LeavesCanBeAddedLater) {
  const ThreeVectors net;
  Sgd optimizer(NamedTensors{{"a", net.a}}, {.learning_rate = 1});
  optimizer.set_options([](auto& group) { group.weight_decay = 0.5; });
  EXPECT_ERROR(ValueError, "names, or none", optimizer.add_parameters({net.b}));
  EXPECT_ERROR(ValueError, "listed twice", optimizer.add_parameters(NamedTensors{{"c", net.c}, {"again", net.a}}));
  optimizer.add_parameters(NamedTensors{{"b", net.b}});
  optimizer.step(net.gradients());
  expect_all(net.b, 1 - 2.5);
  expect_all(net.c, 1);
}

TEST(FrozenParameters, AreSkippedAndThenGoOnFromTheirState) {
  ThreeVectors net;
  Sgd optimizer(nn::parameters(net), {.learning_rate = 1, .momentum = 0.5});
  const auto is_a = [](const std::string& name) { return name == "a"; };
  optimizer.step(net.gradients());
  const Gradients earlier = net.gradients();
  nn::set_trainable(net, false, is_a);
  optimizer.step(earlier);
  optimizer.step(net.gradients());
  optimizer.set_group({net.a}, [](auto& group) { group.rate_scale = 2; });
  optimizer.set_state(optimizer.state());
  expect_all(net.a, 0);
  expect_all(net.b, 1 - 2 - 3 - 3.5);
  nn::set_trainable(net, true);
  optimizer.step(net.gradients());
  expect_all(net.a, -2 * 1.5);
}

TEST(FrozenParameters, AreStillKnownToBeAbandoned) {
  for (const bool is_unfrozen : {false, true}) {
    ThreeVectors net;
    Sgd optimizer(nn::parameters(net));
    nn::set_trainable(net, false);
    nn::set_trainable(net, is_unfrozen);
    const Sgd later = is_unfrozen ? Sgd(nn::parameters(net)) : Sgd({});
    net.b = ones({32}).require_grad();
    EXPECT_ERROR(GradientError, R"("b", [32], has no gradient, and only)", optimizer.step(net.gradients()));
  }
}

TEST(ReplacedParameters, StopTheStepEvenIfTheOldOnesAreStillHeld) {
  using Replace = void (*)(ThreeVectors&);
  for (const Replace replace :
       std::initializer_list<Replace>{[](ThreeVectors& net) { nn::to(net, DType::bf16); },
                                      [](ThreeVectors& net) { nn::quantize(net, Scheme::q8_0()); },
                                      [](ThreeVectors& net) {
                                        nn::set_trainable(net, false);
                                        nn::to(net, DType::f16);
                                        nn::set_trainable(net, true);
                                      }}) {
    ThreeVectors net;
    const NamedTensors parameters = nn::parameters(net);
    Sgd optimizer(parameters);
    replace(net);
    EXPECT_ERROR(GradientError, "as after nn::to or nn::quantize", optimizer.step(backward(sum(net.a))));
    expect_all(net.a, 1);
  }
}

TEST(ClippingByName, TakesTheParametersOfAModuleThoughSomeAreFrozen) {
  ThreeVectors net;
  NamedTensors two = nn::parameters(net);
  two.pop_back();
  nn::set_trainable(net, false, [](const std::string& name) { return name == "a"; });
  Gradients gradients = net.gradients();
  expect_all(clip_grad_norm(gradients, 0, {.norm_type = 1, .leaves = two}), 64);
  expect_all(gradients[net.b], 0);
  expect_all(gradients[net.c], 4);
  EXPECT_ERROR(GradientError, "not a leaf", clip_grad_norm(gradients, 1, {.leaves = nn::state_dict(net)}));
}

}  // namespace
}  // namespace kiln::test
