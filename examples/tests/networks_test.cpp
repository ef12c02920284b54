#include <kiln/kiln.h>

#include <map>
#include <string>
#include <vector>

#include "core/counters.h"
#include "models/gpt2.h"
#include "models/minilm.h"
#include "models/resnet.h"
#include "tests/scratch_folder.h"

namespace models {
namespace {

using namespace kiln;

constexpr Tolerance rounding = {.absolute = 1e-4, .relative = 1e-4};

// A model of a few random weights.
class TinyModel : public ScratchFolder {
 protected:
  void add(const std::string& name, const Shape& shape, std::int64_t bias = 0) {
    weights[name + ".weight"] = randn(shape, {.generator = &generator}) * 0.2 + (shape.size() == 1 ? 1 : 0);
    if (bias > 0) weights[name + ".bias"] = randn({bias}, {.generator = &generator}) * 0.2;
  }
  template <int Rank>
  Tensor<Rank> weight(const std::string& name) const {
    return weights.at(name).as<Rank, Float>();
  }
  void save_weights() const { save(path("model.safetensors"), weights); }

  Generator generator = Generator(1);
  std::map<std::string, AnyTensor> weights;
};

class TinyGpt2 : public TinyModel {
 protected:
  void SetUp() override {
    TinyModel::SetUp();
    write("config.json", R"({"n_embd": 32, "n_head": 2, "n_layer": 2, "n_positions": 512, "vocab_size": 50,
                             "layer_norm_epsilon": 1e-5})");
    add("wte", {50, 32});
    add("wpe", {512, 32});
    add("ln_f", {32}, 32);
    for (const std::string layer : {"h.0.", "h.1."}) {
      add(layer + "ln_1", {32}, 32);
      add(layer + "ln_2", {32}, 32);
      add(layer + "attn.c_attn", {32, 96}, 96);
      add(layer + "attn.c_proj", {32, 32}, 32);
      add(layer + "mlp.c_fc", {32, 128}, 128);
      add(layer + "mlp.c_proj", {128, 32}, 32);
    }
    save_weights();
  }

  Tensor<2> logits_of(const Gpt2& model) const {
    Cache cache = model.new_cache(tokens.size());
    return model.all_logits(tokens, cache);
  }

  Tensor<1, Int> tokens = {3, 49, 0, 7, 7, 21, 8};
};

TEST_F(TinyGpt2, FollowsTheDefinition) {
  const auto norm = [&](const Tensor<2>& x, const std::string& name) {
    return layer_norm(x, weight<1>(name + ".weight"), weight<1>(name + ".bias"));
  };
  const auto dense = [&](const Tensor<2>& x, const std::string& name) {
    return matmul(x, weight<2>(name + ".weight")) + weight<1>(name + ".bias");
  };
  Tensor<2> x = take(weight<2>("wte.weight"), 0, tokens) + weight<2>("wpe.weight").narrow(0, 0, 7);
  for (const std::string layer : {"h.0.", "h.1."}) {
    const std::vector<Tensor<2>> parts = split(dense(norm(x, layer + "ln_1"), layer + "attn.c_attn"), 16, 1);
    const auto head = [&](int i) {
      const Tensor<2> scores = matmul(parts[i], parts[2 + i].transpose()) / 4 + triu(full({7, 7}, -1e9), 1);
      return matmul(softmax(scores, 1), parts[4 + i]);
    };
    x = x + dense(cat({head(0), head(1)}, 1), layer + "attn.c_proj");
    const Tensor<2> wide = dense(norm(x, layer + "ln_2"), layer + "mlp.c_fc");
    x = x + dense(gelu(wide, {.approximate = GeluApproximation::tanh}), layer + "mlp.c_proj");
  }
  assert_tensor(logits_of(Gpt2(folder))).is_close(linear(norm(x, "ln_f"), weight<2>("wte.weight")), rounding);
}

TEST_F(TinyGpt2, DecodingFromTheCacheEqualsOnePass) {
  const Gpt2 model(folder);
  tokens = randint(0, 50, {400}, {.generator = &generator});
  const Tensor<2> expected = logits_of(model);
  Cache cache = model.new_cache(400);
  for (const int count : {3, 1, 1, 390, 1}) {
    const Tensor<1> logits = model.next_logits(tokens.narrow(0, cache.length(), count), cache);
    assert_tensor(logits).is_close(expected.slice(cache.length() - 1), rounding);
  }
  cache.truncate(2);
  assert_tensor(model.all_logits(tokens.narrow(0, 2, 5), cache)).is_close(expected.narrow(0, 2, 5), rounding);
}

TEST_F(TinyGpt2, AStepNeitherCopiesNorTraversesTheCache) {
  const Gpt2 model(folder);
  Cache cache = model.new_cache(512);
  model.next_logits(zeros<Int>({500}), cache).eval();
  const detail::Counters before = detail::counters();
  model.next_logits(tokens.narrow(0, 0, 1), cache).eval();
  const std::int64_t keys_of_one_head = 500 * 16;
  EXPECT_LT(detail::counters().bytes_copied - before.bytes_copied, keys_of_one_head);
  EXPECT_LT(detail::counters().elements - before.elements, keys_of_one_head);
}

TEST_F(TinyGpt2, RefusesWhatDoesNotFitTheContext) {
  const Gpt2 model(folder);
  Cache cache = model.new_cache(6);
  EXPECT_THAT([&] { model.next_logits(zeros<Int>({513}), cache); }, fails_with<ValueError>("at most 512"));
  EXPECT_THAT([&] { model.next_logits(tokens.narrow(0, 0, 0), cache); }, fails_with<ValueError>("0 tokens"));
  EXPECT_EQ(cache.length(), 0);
}

TEST_F(TinyGpt2, QuantizingSparesAFlatColumnThatMeetsLargeActivations) {
  weight<2>("wte.weight").narrow(1, 5, 1).assign(randn({50, 1}, {.generator = &generator}) * 1e-3 - 0.3);
  weight<1>("ln_f.bias")(5) = 200;
  save_weights();
  const Tensor<2> exact = logits_of(Gpt2(folder));
  assert_tensor(logits_of(Gpt2(folder, {.scheme = Scheme::q8_0()}))).is_close(exact, {.absolute = 0.15});
}

TEST_F(TinyGpt2, ReadsWhatItSaved) {
  const Tensor<2> exact = logits_of(Gpt2(folder));
  for (const std::optional<Scheme>& scheme : {std::optional<Scheme>(), std::optional(Scheme::q8_0())}) {
    const Gpt2 model(folder, {.scheme = scheme});
    assert_tensor(logits_of(model)).is_close(exact, {.absolute = 0.1});
    for (const std::string name : {"saved.safetensors", "saved.gguf"}) {
      model.save(path(name));
      EXPECT_EQ(load(path(name)).info("h.1.mlp.c_fc.weight").dtype, scheme ? DType::qfloat : DType::f32);
      const Gpt2 loaded(folder, {.weights = path(name)});
      EXPECT_FALSE(loaded.was_quantized_blindly());
      assert_tensor(logits_of(loaded)).equals(logits_of(model));
    }
  }
}

TEST_F(TinyGpt2, ReadsConvertedFilesAndPrefixedNames) {
  const Tensor<2> exact = logits_of(Gpt2(folder));
  for (const bool quantized : {false, true}) {
    NamedTensors converted = {{"score.weight", ones({2, 32})}, {"transformer.h.0.attn.bias", ones({1, 1, 4, 4})}};
    for (const auto& [name, any] : weights) {
      const Tensor<dynamic> x = any.as<dynamic, Float>();
      converted.emplace_back("transformer." + name,
                             quantized && x.rank() == 2 ? quantize(x, Scheme::q8_0()) : x.to(DType::f16));
    }
    save(path("model.safetensors"), converted);
    const Gpt2 model(folder);
    EXPECT_EQ(model.was_quantized_blindly(), quantized);
    assert_tensor(logits_of(model)).has_dtype(DType::f32).is_close(exact, {.absolute = quantized ? 0.1 : 0.01});
  }
}

TEST_F(TinyGpt2, ReadsMatricesInEitherLayoutAndNeedsAllOfASavedEmbedding) {
  const Gpt2 model(folder);
  for (auto& [name, x] : weights) {
    if (name.starts_with("h.") && x.rank() == 2) x = x.transpose();
  }
  save_weights();
  assert_tensor(logits_of(Gpt2(folder))).equals(logits_of(model));
  weights["wte.table"] = weights.extract("wte.weight").mapped();
  save_weights();
  EXPECT_THAT([&] { return Gpt2(folder); }, fails_with<ValueError>("wte.deviation"));
}

TEST_F(TinyGpt2, NamesWhatIsWrongWithAFolder) {
  const auto open = [&] { return Gpt2(folder); };
  write("config.json", R"({"n_embd": 32, "n_head": 2, "n_layer": 1000000000, "n_positions": 512, "vocab_size": 50,
                           "layer_norm_epsilon": 1e-5})");
  EXPECT_THAT(open, fails_with<ValueError>("h.2.ln_1.weight"));
  add("h.1.ln_2", {31}, 32);
  save_weights();
  EXPECT_THAT(open, fails_with<ValueError>("h.1.ln_2.weight is [31] in the state, and [32] in the module"));
  weights.erase("wpe.weight");
  save_weights();
  EXPECT_THAT(open, fails_with<ValueError>("missing:\n    wpe.weight"));
  std::filesystem::resize_file(path("model.safetensors"), 5000);
  EXPECT_THAT(open, fails_with("model.safetensors"));

  const std::map<std::string, std::string> problems = {{R"({"model_type": "bert"})", R"(needs "gpt2")"},
                                                       {R"({"n_head": 0})", "not a size"},
                                                       {R"({"n_head": "2"})", R"("n_head" as a number)"},
                                                       {"<html>", "config.json is not valid JSON"}};
  for (const auto& [config, problem] : problems) {
    write("config.json", config);
    EXPECT_THAT(open, fails_with(problem));
  }
  EXPECT_THAT([&] { return Gpt2(path("absent")); }, fails_with("absent/config.json: No such file"));
}

TEST_F(TinyModel, MiniLmGivesATextOneVectorInAnyBatch) {
  write("config.json", R"({"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 9,
    "intermediate_size": 12, "max_position_embeddings": 600, "type_vocab_size": 2, "layer_norm_eps": 1e-12})");
  add("embeddings.word_embeddings", {9, 8});
  add("embeddings.position_embeddings", {600, 8});
  add("embeddings.token_type_embeddings", {2, 8});
  add("embeddings.LayerNorm", {8}, 8);
  const std::string layer = "encoder.layer.0.";
  for (const char* part : {"self.query", "self.key", "self.value", "output.dense"}) {
    add(layer + "attention." + part, {8, 8}, 8);
  }
  add(layer + "attention.output.LayerNorm", {8}, 8);
  add(layer + "intermediate.dense", {12, 8}, 12);
  add(layer + "output.dense", {8, 12}, 8);
  add(layer + "output.LayerNorm", {8}, 8);
  save_weights();
  const MiniLm model(folder);

  std::vector<std::vector<std::int64_t>> texts;
  for (const int length : {3, 600, 1, 300, 17, 3, 290, 40}) {
    texts.push_back(randint(0, 9, {length}, {.generator = &generator}).to_vector<std::int64_t>());
  }
  const Tensor<2> vectors = model.embed(texts);
  for (std::size_t i = 0; i < texts.size(); ++i) {
    const Tensor<1> alone = mean(model.hidden_states(to_tensor(texts[i]).unsqueeze(0)), {0, 1});
    assert_tensor(vectors.slice(i)).is_close(alone / norm(alone), rounding);
  }
  assert_tensor(model.embed({})).has_dims({0, 8});
  EXPECT_THAT([&] { model.hidden_states(zeros<Int>({1, 601})); }, fails_with<ValueError>("at most 600"));
}

TEST_F(TinyModel, ResNetFollowsTheDefinition) {
  const Tensor<4> images = randn({2, 3, 37, 50}, {.generator = &generator});
  const auto normalized = [&](const Tensor<4>& x, const std::string& name, const std::string& norm, int size,
                              int step) {
    add(name, {4, x.dim(1), size, size});
    add(norm, {4}, 4);
    const Tensor<1> centre = randn({4}, {.generator = &generator}) * 0.1;
    const Tensor<1> spread = rand({4}, {.generator = &generator}) + 0.5;
    weights.insert({{norm + ".running_mean", centre}, {norm + ".running_var", spread}});
    const Tensor<4> y = conv2d(x, weight<4>(name + ".weight"), {.stride = step, .padding = size / 2});
    return batch_norm(y, centre, spread, weight<1>(norm + ".weight"), weight<1>(norm + ".bias")).output;
  };
  Tensor<4> x = max_pool2d(relu(normalized(images, "conv1", "bn1", 7, 2)), 3, {.stride = 2, .padding = 1});
  for (const std::string block : {"layer1.0.", "layer2.0.", "layer2.1.", "layer3.0.", "layer4.0."}) {
    const int step = block == "layer1.0." || block == "layer2.1." ? 1 : 2;
    const Tensor<4> inner = relu(normalized(x, block + "conv1", block + "bn1", 3, step));
    if (step == 2) x = normalized(x, block + "downsample.0", block + "downsample.1", 1, 2);
    x = relu(normalized(inner, block + "conv2", block + "bn2", 3, 1) + x);
  }
  add("fc", {5, 4}, 5);
  save_weights();

  const ResNet model(folder);
  assert_tensor(model(images))
      .is_close(linear(mean(x, {2, 3}), weight<2>("fc.weight"), weight<1>("fc.bias")), rounding);
  EXPECT_THROW(model(images.narrow(1, 0, 1)), ContractError);
}

}  // namespace
}  // namespace models
