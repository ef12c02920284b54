#include "models/llama.h"

#include <kiln/kiln.h>

#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core/counters.h"
#include "fine_tuning.h"
#include "models/llama_adapter.h"
#include "tests/scratch_folder.h"

namespace models {
namespace {

using namespace kiln;

// Two layers of width 64, with four heads of 32 that share two heads of keys. The weights have GGUF's names, and
// transformers' order of rows.
class TinyLlama : public ScratchFolder {
 protected:
  static constexpr Tolerance tolerance = {.absolute = 1e-4, .relative = 1e-4};

  void SetUp() override {
    ScratchFolder::SetUp();
    add("token_embd.weight", {50, 64});
    add("output_norm.weight", {64});
    for (const std::string layer : {"blk.0.", "blk.1."}) {
      add(layer + "attn_norm.weight", {64});
      add(layer + "attn_q.weight", {128, 64});
      add(layer + "attn_k.weight", {64, 64});
      add(layer + "attn_v.weight", {64, 64});
      add(layer + "attn_output.weight", {64, 128});
      add(layer + "ffn_norm.weight", {64});
      add(layer + "ffn_gate.weight", {96, 64});
      add(layer + "ffn_up.weight", {96, 64});
      add(layer + "ffn_down.weight", {64, 96});
    }
  }

  void add(const std::string& name, const Shape& shape) {
    weights[name] = randn(shape, {.generator = &generator}) * 0.15 + (name.ends_with("norm.weight") ? 1 : 0);
  }

  std::string save_folder(const std::string& settings = R"("tie_word_embeddings": true)") const {
    write("config.json", R"({"model_type": "llama", "vocab_size": 50, "hidden_size": 64, "intermediate_size": 96,
                             "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32,
                             "max_position_embeddings": 512, "rms_norm_eps": 1e-5, "rope_theta": 100, )" +
                             settings + "}");
    const std::vector<std::pair<std::string, std::string>> renamings = {{"token_embd", "model.embed_tokens"},
                                                                        {"output_norm", "model.norm"},
                                                                        {"attn_output", "self_attn.o_proj"},
                                                                        {"output", "lm_head"},
                                                                        {"blk", "model.layers"},
                                                                        {"attn_norm", "input_layernorm"},
                                                                        {"attn_q", "self_attn.q_proj"},
                                                                        {"attn_k", "self_attn.k_proj"},
                                                                        {"attn_v", "self_attn.v_proj"},
                                                                        {"ffn_norm", "post_attention_layernorm"},
                                                                        {"ffn_gate", "mlp.gate_proj"},
                                                                        {"ffn_up", "mlp.up_proj"},
                                                                        {"ffn_down", "mlp.down_proj"}};
    NamedTensors tensors(weights.begin(), weights.end());
    for (auto& [name, tensor] : tensors) {
      for (const auto& [from, to] : renamings) {
        if (const std::size_t at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
      }
    }
    save(path("model.safetensors"), tensors);
    return folder;
  }

  std::string save_gguf(Metadata metadata = {}, const std::map<std::string, Scheme>& schemes = {}) const {
    metadata.insert({{"general.architecture", "llama"},
                     {"llama.context_length", 512U},
                     {"llama.block_count", 2U},
                     {"llama.embedding_length", 64U},
                     {"llama.feed_forward_length", 96U},
                     {"llama.attention.head_count", 4U},
                     {"llama.attention.head_count_kv", 2U},
                     {"llama.attention.key_length", 32U},
                     {"llama.attention.layer_norm_rms_epsilon", 1e-5F},
                     {"llama.rope.freq_base", 100.0F}});
    NamedTensors tensors;
    for (const auto& [name, any] : weights) {
      Tensor<dynamic> x = any.as<dynamic, Float>();
      if (name.find("attn_q") != std::string::npos || name.find("attn_k") != std::string::npos) {
        x = x.reshape({x.dim(0) / 32, 2, 16, -1}).swap_dims(1, 2).reshape(x.shape());
      }
      tensors.emplace_back(name, schemes.contains(name) ? quantize(x, schemes.at(name)) : x);
    }
    save(path("model.gguf"), tensors, {.metadata = metadata});
    return path("model.gguf");
  }

  Tensor<2> by_definition(const Frequencies& frequencies = rope_frequencies(32, 100), double magnitude = 1) const {
    const auto weight = [&](const std::string& name) { return weights.at(name + ".weight").as<dynamic, Float>(); };
    const auto norm = [&](const Tensor<2>& x, const std::string& name) -> Tensor<2> {
      return x / sqrt(mean(x * x, 1, keepdim) + 1e-5) * weight(name).as<1>();
    };
    const auto dense = [&](const Tensor<2>& x, const std::string& name) -> Tensor<2> {
      const Tensor<2> y = matmul(x, weight(name).as<2>().transpose());
      return weights.contains(name + ".bias") ? y + weights.at(name + ".bias").as<1, Float>() : y;
    };
    const Tensor<2> angles = arange(7.0).unsqueeze(1) * to_tensor(frequencies).to(DType::f32);
    const auto turn = [&](const Tensor<2>& x) -> Tensor<2> {
      const std::vector<Tensor<2>> halves = split(x * magnitude, 16, 1);
      return cat({halves[0] * cos(angles) - halves[1] * sin(angles), halves[1] * cos(angles) + halves[0] * sin(angles)},
                 1);
    };
    Tensor<2> x = take(weight("token_embd").as<2>(), 0, tokens);
    for (const std::string layer : {"blk.0.", "blk.1."}) {
      const auto part = [&](const char* name, int head) {
        return dense(norm(x, layer + "attn_norm"), layer + name).narrow(1, 32 * head, 32);
      };
      const auto head = [&](int i) {
        const Tensor<2> scores = matmul(turn(part("attn_q", i)), turn(part("attn_k", i / 2)).transpose());
        return matmul(softmax(scores / std::sqrt(32) + triu(full({7, 7}, -1e9), 1), 1), part("attn_v", i / 2));
      };
      x = x + dense(cat({head(0), head(1), head(2), head(3)}, 1), layer + "attn_output");
      const Tensor<2> normed = norm(x, layer + "ffn_norm");
      x = x + dense(silu(dense(normed, layer + "ffn_gate")) * dense(normed, layer + "ffn_up"), layer + "ffn_down");
    }
    return dense(norm(x, "output_norm"), weights.contains("output.weight") ? "output" : "token_embd");
  }

  Tensor<2> logits_of(const std::string& checkpoint, const LlamaOptions& options = {}) const {
    const Llama model(checkpoint, options);
    Cache cache = model.new_cache();
    return model.all_logits(tokens, cache);
  }

  // The root mean square of the error, over that of the expected values.
  static double relative_error(const Tensor<2>& x, const Tensor<2>& expected) {
    return std::sqrt(sum(square(x - expected)).item<double>() / sum(square(expected)).item<double>());
  }

  Generator generator = Generator(1);
  std::map<std::string, AnyTensor> weights;
  Tensor<1, Int> tokens = {3, 49, 0, 7, 7, 21, 8};
};

TEST_F(TinyLlama, FollowsTheDefinition) {
  assert_tensor(logits_of(save_folder())).is_close(by_definition(), tolerance);
  assert_tensor(logits_of(save_gguf())).is_close(by_definition(), tolerance);
}

TEST_F(TinyLlama, MayHaveBiasesAndAnOutputLayerOfItsOwn) {
  add("output.weight", {50, 64});
  add("blk.0.attn_q.bias", {128});
  add("blk.0.attn_k.bias", {64});
  add("blk.1.ffn_down.bias", {64});
  assert_tensor(logits_of(save_folder(R"("rope_scaling": null)"))).is_close(by_definition(), tolerance);
  assert_tensor(logits_of(save_gguf())).is_close(by_definition(), tolerance);
}

TEST_F(TinyLlama, AGgufFileMayHaveJoinedTheInputsOfAttention) {
  const TensorFile file = load(save_gguf());
  std::map<std::string, AnyTensor> tensors = file.tensors();
  const auto take_out = [&](const std::string& part) {
    return tensors.extract("blk.1.attn_" + part + ".weight").mapped().as<2, Float>();
  };
  tensors["blk.1.attn_qkv.weight"] = cat({take_out("q"), take_out("k"), take_out("v")}, 0);
  save(path("joined.gguf"), tensors, {.metadata = file.metadata()});
  assert_tensor(logits_of(path("joined.gguf"))).is_close(by_definition(), tolerance);
  Llama model(path("joined.gguf"), {.join = false});
  EXPECT_THAT([&] { add_adapter(model, {}); }, fails_with("an adapter needs them apart"));
}

TEST_F(TinyLlama, ComputesInF32WithNarrowWeights) {
  for (auto& [name, x] : weights) x = x.to(DType::bf16);
  const Tensor<2> logits = logits_of(save_folder());
  for (auto& [name, x] : weights) x = x.to(DType::f32);
  assert_tensor(logits).is_close(by_definition(), tolerance);
}

TEST_F(TinyLlama, EachMatrixMayHaveAnotherType) {
  const std::map<std::string, Scheme> schemes = {
      {"token_embd.weight", Scheme::q8_0()},     {"blk.0.attn_q.weight", Scheme::q4_0()},
      {"blk.0.attn_k.weight", Scheme::q4_0()},   {"blk.0.attn_v.weight", Scheme::q8_0()},
      {"blk.0.ffn_gate.weight", Scheme::q5_0()}, {"blk.0.ffn_up.weight", Scheme::q5_0()},
      {"blk.1.attn_k.weight", Scheme::q4_1()},   {"blk.1.ffn_up.weight", Scheme::q8_0()}};
  const FloatActivations exact;
  const Tensor<2> logits = logits_of(save_gguf({}, schemes));
  for (const auto& [name, scheme] : schemes) weights[name] = dequantize(quantize(weights[name], scheme));
  assert_tensor(logits).is_close(by_definition(), tolerance);
}

TEST_F(TinyLlama, QuantizesToQ8WhereTheBlocksDoNotFit) {
  const Tensor<2> logits = logits_of(save_folder(), {.scheme = Scheme::q8_0()});
  EXPECT_THAT(relative_error(logits, by_definition()), testing::AllOf(testing::Gt(1e-3), testing::Lt(0.05)));
  assert_tensor(logits_of(folder, {.scheme = Scheme::q4_k()})).equals(logits);
}

TEST_F(TinyLlama, ReadsEachKindOfRopeScaling) {
  const auto check = [&](const std::string& settings, const Metadata& metadata, const Tensor<2>& expected) {
    assert_tensor(logits_of(save_folder(R"("tie_word_embeddings": true, )" + settings))).is_close(expected, tolerance);
    assert_tensor(logits_of(save_gguf(metadata))).is_close(expected, tolerance);
  };
  check(R"("rope_parameters": {"rope_type": "default", "rope_theta": 7})", {{"llama.rope.freq_base", 7.0F}},
        by_definition(rope_frequencies(32, 7)));

  const Frequencies plain = rope_frequencies(32, 100);
  Frequencies scaled = plain;
  scale_linearly(scaled, 4);
  check(R"("rope_scaling": {"type": "linear", "factor": 4})", {{"llama.rope.scaling.factor", 4.0F}},
        by_definition(scaled));

  scale_as_yarn(scaled = plain, {4, 64, 1, 32}, 100, true);
  check(R"("rope_scaling": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 64})",
        {{"llama.rope.scaling.type", "yarn"},
         {"llama.rope.scaling.factor", 4.0F},
         {"llama.rope.scaling.original_context_length", 64U}},
        by_definition(scaled, 1 + 0.1 * std::log(4)));

  scale_as_llama3(scaled = plain, {8, 64, 1, 4});
  const Tensor<2> expected = by_definition(scaled);
  weights["rope_freqs.weight"] = (to_tensor(plain) / to_tensor(scaled)).to(DType::f32);
  check(R"("rope_scaling": {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 64,
                            "low_freq_factor": 1, "high_freq_factor": 4})",
        {}, expected);
}

TEST(RopeScaling, KeepsFastPairsAndSlowsSlowOnes) {
  using testing::DoubleNear, testing::Pointwise;
  const Frequencies plain = rope_frequencies(8, 10000);
  EXPECT_THAT(plain, Pointwise(DoubleNear(1e-15), {1.0, 0.1, 0.01, 0.001}));

  // In this context the pairs turn 200, 20, 2 and 0.2 times.
  const double context = 400 * std::acos(-1);
  Frequencies scaled = plain;
  scale_as_llama3(scaled, {4, context, 1, 4});
  EXPECT_THAT(scaled, Pointwise(DoubleNear(1e-15), {1.0, 0.1, 0.005, 0.00025}));
  scale_as_yarn(scaled = plain, {4, context, 1, 32}, 10000, true);
  EXPECT_THAT(scaled, Pointwise(DoubleNear(1e-15), {1.0, 0.075, 0.005, 0.00025}));
  scale_as_yarn(scaled = plain, {4, context, 2, 200}, 10000, false);
  EXPECT_THAT(scaled, Pointwise(DoubleNear(1e-15), {1.0, 0.0625, 0.0025, 0.00025}));
}

TEST_F(TinyLlama, DecodingFromTheCacheEqualsOnePass) {
  const Llama model(save_gguf());
  tokens = randint(0, 50, {280}, {.generator = &generator});
  const Tensor<2> expected = logits_of(path("model.gguf"));
  Cache cache = model.new_cache();
  for (const int count : {3, 1, 1, 270, 1}) {
    const Tensor<1> logits = model.next_logits(tokens.narrow(0, cache.length(), count), cache);
    assert_tensor(logits).is_close(expected.slice(cache.length() - 1), tolerance);
  }

  const detail::Counters before = detail::counters();
  model.next_logits(tokens.narrow(0, 0, 1), cache).eval();
  const std::int64_t keys_of_one_head = 276 * 32;
  EXPECT_LT(detail::counters().bytes_copied - before.bytes_copied, keys_of_one_head);
  EXPECT_LT(detail::counters().elements - before.elements, keys_of_one_head);

  cache.truncate(2);
  assert_tensor(model.all_logits(tokens.narrow(0, 2, 5), cache)).is_close(expected.narrow(0, 2, 5), tolerance);
}

TEST_F(TinyLlama, ASmallerCacheRoundsALittle) {
  const Llama model(save_gguf());
  for (auto [cache, bound] : {std::pair(model.new_cache(DType::f16), 2e-3), {model.new_cache(Scheme::q8_0()), 3e-2}}) {
    EXPECT_THAT(relative_error(model.all_logits(tokens, cache), by_definition()),
                testing::AllOf(testing::Gt(bound / 100), testing::Lt(bound)));
  }
}

TEST_F(TinyLlama, IsAModuleThatScoresBatches) {
  const Llama model(save_folder(), {.join = false});
  const NamedTensors state = nn::state_dict(model);
  EXPECT_EQ(state.size(), weights.size());
  for (const auto& [name, x] : state) assert_tensor(x).equals(load(folder).at(name));

  const Tensor<3> logits = model(stack({49 - tokens, tokens}, 0));
  assert_tensor(logits.slice(1)).is_close(by_definition(), tolerance);
}

TEST_F(TinyLlama, FineTuningLearnsATextThatTheSavedAdapterKnows) {
  Llama model(save_folder(), {.scheme = Scheme::q8_0(), .join = false});
  seed(3);
  const AdapterConfig config = {.lora = {.alpha = 16, .targets = {"q_proj", "down_proj"}}};
  nn::add_lora(model, config.lora);
  std::vector<double> losses;
  const auto note = [&](std::int64_t steps, double loss) {
    losses.push_back(loss);
    return steps < 16;
  };
  fine_tune(model, tokens.unsqueeze(0), {.steps = 40, .learning_rate = 0.01}, note);
  ASSERT_EQ(losses.size(), 16U);
  EXPECT_LT(losses.back(), losses.front() / 10);

  save_adapter(model, config, path("new/adapter"));
  prepare_folder(path("new/adapter"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(path("new/adapter")), {}), 2);
  Llama loaded(folder, {.scheme = Scheme::q8_0(), .join = false});
  load_adapter(loaded, path("new/adapter"));
  assert_tensor(loaded(tokens.unsqueeze(0))).equals(model(tokens.unsqueeze(0)));
  EXPECT_THAT([&] { save_adapter(model, config, path("config.json/adapter")); }, fails_with("cannot make the folder"));
}

TEST_F(TinyLlama, AnAdapterMeansTheSameOnAGgufFile) {
  Llama source(save_gguf(), {.join = false});
  const AdapterConfig config = {.lora = {.rank = 2, .targets = {"q_proj", "k_proj", "v_proj"}}};
  nn::add_lora(source, config.lora);
  for (const auto& [name, leaf] : nn::parameters(source)) nn::init::normal(leaf, 0, 0.1);
  save_adapter(source, config, path("adapter"));
  for (const std::string& checkpoint : {save_folder(), path("model.gguf")}) {
    Llama model(checkpoint, {.join = false});
    load_adapter(model, path("adapter"));
    Cache cache = model.new_cache();
    assert_tensor(model.all_logits(tokens, cache)).is_close(source(tokens.unsqueeze(0)).slice(0), tolerance);
  }

  Llama model(folder, {.join = false});
  const auto refuses = [&](const std::string& settings, const std::string& cause) {
    write("adapter/adapter_config.json", R"({"r": 2, "lora_alpha": 8, )" + settings + "}");
    EXPECT_THAT([&] { load_adapter(model, path("adapter")); }, fails_with(cause));
  };
  refuses(R"("use_dora": true)", "use_dora");
  refuses(R"("alpha_pattern": {"q_proj": 1})", "alpha_pattern");
  refuses(R"("init_lora_weights": "pissa")", "pissa");
  refuses(R"("r": 3)", "does not fit this model");
}

TEST_F(TinyLlama, RefusesWhatDoesNotFitTheContext) {
  const Llama model(save_gguf());
  Cache cache = model.new_cache();
  EXPECT_THAT([&] { model.next_logits(zeros<Int>({513}), cache); }, fails_with<ValueError>("at most 512"));
  EXPECT_THAT([&] { model.next_logits(tokens.narrow(0, 0, 0), cache); }, fails_with<ValueError>("0 tokens"));
  EXPECT_EQ(cache.length(), 0);
}

TEST_F(TinyLlama, NamesWhatItCannotRun) {
  const auto refuses = [&](const std::string& checkpoint, const std::string& cause) {
    EXPECT_THAT([&] { return Llama(checkpoint); }, fails_with(cause));
  };
  refuses(save_folder(R"("model_type": "qwen2")"), "architecture \"qwen2\"");
  refuses(save_folder(R"("rope_scaling": {"rope_type": "longrope"})"), "longrope");
  refuses(save_folder(R"("rope_scaling": {"rope_type": "linear", "factor": 0})"), "rope");
  refuses(save_folder(R"("quantization_config": {"quant_method": "gptq"})"), "gptq");
  refuses(save_folder(R"("hidden_act": "gelu")"), "gelu");
  refuses(save_folder(R"("tie_word_embeddings": false)"), "lm_head.weight");
  refuses(path("model.safetensors"), "give the folder");
  refuses(save_gguf({{"general.architecture", "gemma3"}}), "architecture \"gemma3\"");
  refuses(save_gguf({{"llama.expert_count", 8U}}), "mixture of experts");
  refuses(save_gguf({{"llama.rope.dimension_count", 16U}}), "dimension_count");
  refuses(save_gguf({{"llama.feed_forward_length", 128U}}), "ffn_gate");
  for (const std::string name : {"blk.0.ffn_up.scale", "blk.1.post_ffw_norm.weight", "blk.0.attn_norm.bias",
                                 "blk.2.attn_norm.weight", "position_embd.weight"}) {
    add(name, {64});
    refuses(save_gguf(), name);
    weights.erase(name);
  }
}

}  // namespace
}  // namespace models
