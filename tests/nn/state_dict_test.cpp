// Saving a module's state, and loading it whole or not at all.
#include <gtest/gtest.h>

#include <map>

#include "io/scratch_files.h"
#include "nn/networks.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

class StateDict : public ScratchFiles {
 protected:
  static std::map<std::string, AnyTensor> state_of(const TiedNetwork& module) {
    const NamedTensors state = nn::state_dict(module);
    return {state.begin(), state.end()};
  }

  static void expect_state(detail::ModuleRef module, const NamedTensors& expected, Where where = Where::current()) {
    const NamedTensors state = nn::state_dict(module);
    ASSERT_EQ(names_of(state), names_of(expected));
    for (std::size_t i = 0; i < state.size(); ++i) expect_identical(state[i].second, expected[i].second, where);
  }

  TiedNetwork source;
  TiedNetwork target;
  const NamedTensors untouched = nn::state_dict(target);
};

TEST_F(StateDict, GoesThroughEveryFormatIntoTheSameLeaves) {
  (void)source({1, 2, 3});
  EXPECT_EQ(names_of(untouched), (Names{"embedding.weight", "block.dense.weight", "block.dense.bias",
                                        "block.norm.weight", "block.norm.bias", "block.norm.running_mean",
                                        "block.norm.running_var", "block.norm.num_batches_tracked", "head.bias"}));
  for (const std::string name : {"net.safetensors", "net.npz"}) {
    save(path(name), nn::state_dict(source));
    TiedNetwork loaded;
    const Tensor<2> leaf = loaded.head.weight;
    nn::load_state_dict(loaded, load(path(name), {.map = true}));
    expect_state(loaded, nn::state_dict(source));
    EXPECT_TRUE(backward(sum(loaded({1, 2}))).contains(leaf));
  }
}

TEST_F(StateDict, IsIndependentOfTheModuleBothWays) {
  const NamedTensors state = nn::state_dict(source);
  nn::load_state_dict(target, state);
  nn::init::constant(source.head.bias, 1);
  nn::init::constant(target.head.bias.narrow(0, 0, 5), 2);
  expect_all(source.head.bias, 1);
  EXPECT_TRUE(all(abs(state.back().second) < 1));
}

TEST_F(StateDict, MaySwapTheModulesOwnTensors) {
  nn::LayerNorm norm(2);
  nn::load_state_dict(norm, {{"weight", norm.bias}, {"bias", norm.weight}});
  expect_all(norm.weight, 0);
  expect_all(norm.bias, 1);
}

TEST_F(StateDict, ReportsEveryWrongNameAtOnceAndChangesNothing) {
  auto state = state_of(source);
  state["block.norm.bias"] = zeros({31});
  EXPECT_ERROR(ShapeError, "block.norm.bias is [31] in the state, and [32] in the module",
               nn::load_state_dict(target, state));
  state.erase("head.bias");
  state.erase("block.dense.weight");
  state["extra"] = zeros({1});
  state["block.norm.weight"] = zeros<Int>({32});
  EXPECT_ERROR(ValueError,
               "load_state_dict: the state does not fit the module, which is unchanged\n"
               "  2 missing:\n    block.dense.weight\n    head.bias\n"
               "  1 unexpected:\n    extra\n"
               "  2 misshapen:\n    block.norm.bias is [31] in the state, and [32] in the module\n"
               "    block.norm.weight is i64 in the state, and f32 in the module",
               nn::load_state_dict(target, state));
  EXPECT_ERROR(ValueError, "2 misshapen", nn::load_state_dict(target, state, {.strict = false}));
  EXPECT_ERROR(ShapeError, "nothing in the state fits",
               nn::load_state_dict(target.head, nn::state_dict(nn::Linear(1, 1)), {.skip_misshapen = true}));
  expect_state(target, untouched);

  const nn::LoadReport report = nn::load_state_dict(target, state, {.strict = false, .skip_misshapen = true});
  EXPECT_EQ(report.missing, (Names{"block.dense.weight", "head.bias"}));
  EXPECT_EQ(report.unexpected, Names{"extra"});
  EXPECT_EQ(report.misshapen, (Names{"block.norm.bias", "block.norm.weight"}));
  expect_identical(target.head.weight, source.head.weight);
  expect_identical(target.head.bias, untouched.back().second);
}

TEST_F(StateDict, ChangesNothingIfALateTensorIsDamaged) {
  // The weights are too large to be held twice, so they are checked first and then read again.
  const auto make = [] { return nn::Sequential(nn::Linear(2048, 2100), nn::Linear(3, 1)); };
  nn::Sequential module = make();
  for (const auto& [name, leaf] : nn::parameters(module)) leaf.eval();
  const NamedTensors before = nn::state_dict(module);
  NamedTensors state = nn::state_dict(make());
  state.back().second = full({1}, 1234.5);
  save(path("net.npz"), state);
  std::string bytes = bytes_in(path("net.npz"));
  bytes.at(bytes.rfind(raw(1234.5F))) ^= 1;
  EXPECT_ERROR(FileError, "1.bias", nn::load_state_dict(module, load(file_of(bytes))));
  EXPECT_TRUE(all(nn::state_dict(module)[0].second == before[0].second));
  nn::load_state_dict(module, load(path("net.npz")));
  EXPECT_TRUE(all(nn::state_dict(module)[0].second == state[0].second));
}

TEST_F(StateDict, TakesAPrefixAndSuggestsOne) {
  NamedTensors state = nn::state_dict(source, "model.");
  state.emplace_back("optimizer.learning_rate", scalar(1.0));
  EXPECT_ERROR(ValueError, R"(nothing in the state fits the module, which is unchanged; try {.prefix = "model."})",
               nn::load_state_dict(target, state, {.strict = false}));
  EXPECT_ERROR(ValueError, R"(no name begins with the prefix "modle.", and the first is "model.embedding.weight")",
               nn::load_state_dict(target, state, {.prefix = "modle."}));
  nn::load_state_dict(target, state, {.prefix = "model."});
  expect_state(target, nn::state_dict(source));
}

TEST_F(StateDict, RenamesIgnoresAndTransposesByWholeWords) {
  const nn::Renaming renaming = {{"module", ""}, {"attn.c", "x"}, {"x.w", "weight"}};
  EXPECT_EQ(renaming.apply("module.module.attn.c.w"), "weight");
  EXPECT_EQ(renaming.apply("my_module.c_attn.c.module.attn.cc.module"), "my_module.c_attn.c.attn.cc");

  nn::Linear layer(2, 1);
  const NamedTensors state = {{"kernel", Tensor<2>{{1}, {2}}}, {"c_attn.bias", ones({1})}, {"attn.bias", eye(3)}};
  nn::load_state_dict(
      layer, state,
      {.ignore = {"attn.bias"}, .transposed = {"kernel"}, .rename = {{"kernel", "weight"}, {"c_attn", ""}}});
  expect_values(layer(Tensor<1>{10, 100}), {211});
  nn::Linear square(2, 2);
  EXPECT_ERROR(ValueError, R"("wieght" is to be transposed)",
               nn::load_state_dict(square, nn::state_dict(square), {.transposed = {"wieght"}}));

  const auto all_to_bias = [](const std::string& name) { return name == "kernel" ? "" : "bias"; };
  EXPECT_ERROR(ValueError, R"("c_attn.bias" and "attn.bias" of the state both stand for "bias")",
               nn::load_state_dict(layer, state, {.rename = all_to_bias}));
}

TEST_F(StateDict, TakesATiedWeightUnderEitherNameOrBothIfTheyAgree) {
  auto state = state_of(source);
  state["head.weight"] = state["embedding.weight"] + 1;
  EXPECT_ERROR(ValueError, R"("embedding.weight" and "head.weight" differ in the state, but are tied)",
               nn::load_state_dict(target, state));
  expect_state(target, untouched);
  state["head.weight"] = state["embedding.weight"];
  nn::load_state_dict(target, state);
  state.erase("embedding.weight");
  state.erase("block.norm.num_batches_tracked");
  state["head.weight"] = ones({10, 32});
  nn::load_state_dict(target, state);
  expect_all(target.embedding.weight, 1);
}

TEST_F(StateDict, ConvertsToTheModulesDtypesOrKeepsItsOwn) {
  nn::to(source, DType::bf16);
  nn::load_state_dict(target, nn::state_dict(source));
  expect_identical(target.head.weight, source.head.weight.to(DType::f32));
  nn::load_state_dict(target, nn::state_dict(source), {.keep_dtypes = true});
  expect_state(target, nn::state_dict(source));
  EXPECT_TRUE(target.is_tied() && target.head.weight.requires_grad());
}

TEST_F(StateDict, QuantizedWeightsStaySoWhicheverSideHasThem) {
  const NamedTensors exact = nn::state_dict(source);
  nn::quantize(source, Scheme::q4_0());
  save(path("net.safetensors"), nn::state_dict(source));
  nn::load_state_dict(target, load(path("net.safetensors")));
  TiedNetwork before;
  nn::quantize(before, Scheme::q4_0());
  nn::load_state_dict(before, exact);
  TiedNetwork during;
  nn::load_state_dict(during, exact, {.scheme = Scheme::q4_0()});
  for (const TiedNetwork* module : {&target, &before, &during}) {
    EXPECT_TRUE(module->is_tied());
    EXPECT_EQ(scheme_of(module->head.weight), Scheme::q4_0());
    expect_identical(dequantize(module->block.dense.weight), dequantize(source.block.dense.weight));
  }
}

TEST_F(StateDict, ALargeModelIsNeverDrawnNorHeldTwice) {
  struct Large {
    nn::Embedding embedding{1024, 1024, {.padding_index = 0}};
    Tensor<2> positions = (randn({1024, 1024}) * 0.02).require_grad();
    std::array<nn::Linear, 2> layers = {nn::Linear(1024, 1024, {.bias = false}),
                                        nn::Linear(1024, 1024, {.bias = false})};
    KILN_MODULE(embedding, positions, layers)
  };
  constexpr std::int64_t matrix_bytes = std::int64_t{2} << 20;
  NamedTensors state = nn::state_dict(Large());
  for (auto& [name, tensor] : state) tensor = ones(tensor.shape(), {.dtype = DType::bf16});
  save(path("large.safetensors"), state);

  reset_peak_memory();
  const Meter meter;
  const std::int64_t start = memory_stats(default_device()).live_bytes;
  Large module;
  nn::to(module, DType::bf16);
  nn::load_state_dict(module, load(path("large.safetensors")));
  EXPECT_LT(memory_stats(default_device()).peak_bytes - start, 4 * matrix_bytes + matrix_bytes / 8);
  EXPECT_EQ(meter.live_bytes(), 4 * matrix_bytes);
  EXPECT_LT(meter.elements(), 1024 * 16);
  EXPECT_TRUE(all(module.embedding.weight == 1));
}

}  // namespace
}  // namespace kiln::test
