#include "models/whisper.h"

#include <kiln/kiln.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "audio/transcription.h"
#include "tests/scratch_folder.h"

namespace audio {
namespace {

using namespace kiln;
using models::Whisper;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;
using text::Tokens;

// Of 40 tokens, 0 to 19 are text, and 27 to 39 are timestamps. A window has 24 frames.
class TinyWhisper : public ScratchFolder {
 protected:
  void SetUp() override {
    ScratchFolder::SetUp();
    write("config.json", R"({"d_model": 16, "num_mel_bins": 8, "vocab_size": 40, "max_source_positions": 12,
        "max_target_positions": 10, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 24,
        "decoder_layers": 2, "decoder_attention_heads": 2, "decoder_ffn_dim": 20})");
    add("encoder.conv1", {16, 8, 3});
    add("encoder.conv2", {16, 16, 3});
    add("encoder.embed_positions", {12, 16}, false);
    add("encoder.layer_norm", {16});
    add("decoder.embed_tokens", {40, 16}, false);
    add("decoder.embed_positions", {10, 16}, false);
    add("decoder.layer_norm", {16});
    add_layer("encoder.layers.0.", {"self_attn"}, 24);
    for (const char* layer : {"decoder.layers.0.", "decoder.layers.1."})
      add_layer(layer, {"self_attn", "encoder_attn"}, 20);
    save(path("model.safetensors"), weights);
  }

  void add(const std::string& name, const Shape& shape, bool has_bias = true) {
    weights["model." + name + ".weight"] = randn(shape, {.generator = &generator}) * 0.2 + (shape.size() == 1 ? 1 : 0);
    if (has_bias) weights["model." + name + ".bias"] = randn({shape[0]}, {.generator = &generator}) * 0.2;
  }

  void add_layer(const std::string& layer, const std::vector<std::string>& attentions, std::int64_t mlp_width) {
    for (const std::string& attention : attentions) {
      const std::string name = layer + attention;
      add(name + "_layer_norm", {16});
      for (const char* part : {".q_proj", ".v_proj", ".out_proj"}) add(name + part, {16, 16});
      add(name + ".k_proj", {16, 16}, false);
    }
    add(layer + "final_layer_norm", {16});
    add(layer + "fc1", {mlp_width, 16});
    add(layer + "fc2", {16, mlp_width});
  }

  template <int Rank>
  Tensor<Rank> weight(const std::string& name) const {
    return weights.at("model." + name).as<Rank, Float>().to(DType::f32);
  }

  // The logits after each of `tokens`, by the paper's formulas.
  Tensor<2> defined_logits() const {
    const auto norm = [&](const Tensor<2>& x, const std::string& name) {
      return layer_norm(x, weight<1>(name + "layer_norm.weight"), weight<1>(name + "layer_norm.bias"));
    };
    const auto dense = [&](const Tensor<2>& x, const std::string& name) {
      return linear(x, weight<2>(name + ".weight")) + weight<1>(name + ".bias");
    };
    const auto attend = [&](const Tensor<2>& x, const Tensor<2>& source, const std::string& name, double future) {
      const auto queries = split(dense(x, name + ".q_proj"), 8, 1);
      const auto keys = split(linear(source, weight<2>(name + ".k_proj.weight")), 8, 1);
      const auto values = split(dense(source, name + ".v_proj"), 8, 1);
      const auto head = [&](int i) {
        const Tensor<2> scores = linear(queries[i], keys[i]) / std::sqrt(8.0);
        return matmul(softmax(scores + triu(full_like(scores, future), 1), 1), values[i]);
      };
      return dense(cat({head(0), head(1)}, 1), name + ".out_proj");
    };
    const auto run_layer = [&](Tensor<2> x, const std::string& name, const Tensor<2>& heard) {
      const Tensor<2> own = norm(x, name + "self_attn_");
      x = x + attend(own, own, name + "self_attn", heard.has_value() ? -1e9 : 0);
      if (heard.has_value()) x = x + attend(norm(x, name + "encoder_attn_"), heard, name + "encoder_attn", 0);
      return x + dense(gelu(dense(norm(x, name + "final_"), name + "fc1")), name + "fc2");
    };
    const auto convolve = [&](const Tensor<2>& x, const std::string& name, int stride) {
      return gelu(conv1d(x, weight<3>(name + ".weight"), weight<1>(name + ".bias"), {.stride = stride, .padding = 1}));
    };

    Tensor<2> heard = convolve(convolve(input, "encoder.conv1", 1), "encoder.conv2", 2).transpose();
    heard = norm(run_layer(heard + weight<2>("encoder.embed_positions.weight"), "encoder.layers.0.", {}), "encoder.");
    const Tensor<2> table = weight<2>("decoder.embed_tokens.weight");
    Tensor<2> x = take(table, 0, tokens) + weight<2>("decoder.embed_positions.weight").narrow(0, 0, tokens.size());
    for (const char* layer : {"decoder.layers.0.", "decoder.layers.1."}) x = run_layer(x, layer, heard);
    return linear(norm(x, "decoder."), table);
  }

  TokenRules rules(const std::string& more = R"("lang_to_id": {"<|en|>": 22, "<|de|>": 23},
                                                "task_to_id": {"translate": 24, "transcribe": 25},
                                                "suppress_tokens": [1, 21, 22, 23, 24, 25])") const {
    const std::string common = R"({"eos_token_id": 20, "decoder_start_token_id": 21, "no_timestamps_token_id": 26,
                                   "max_initial_timestamp_index": 2, "begin_suppress_tokens": [2, 20], )";
    return {models::Config(write("generation_config.json", common + more + "}")), 40};
  }

  std::vector<Passage> passages_of(const std::vector<float>& samples, const TranscriptionOptions& options = {}) const {
    std::vector<Passage> passages;
    transcribe(Whisper(folder), rules(), Spectrogram(samples, 8, 24), options,
               [&](const Passage& passage) { passages.push_back(passage); });
    return passages;
  }

  std::vector<float> noise(std::int64_t frames) {
    return randn({frames * hop_length}, {.generator = &generator}).to_vector<float>();
  }

  // Logits that are far lower for all other tokens.
  static Tensor<1> favouring(const std::map<int, float>& scores) {
    std::vector<float> logits(40, -50);
    for (const auto& [token, score] : scores) logits[token] = score;
    return to_tensor(logits);
  }

  static constexpr Tolerance rounding = {.absolute = 1e-5, .relative = 1e-4};
  Generator generator = Generator(1);
  std::map<std::string, AnyTensor> weights;
  Tensor<2> input = randn({8, 24}, {.generator = &generator});
  Tensor<1, Int> tokens = {21, 22, 25, 0, 39, 7, 7};
};

TEST_F(TinyWhisper, FollowsTheDefinitionInEveryStoredType) {
  // As drawn; as f32 that f16 holds exactly, like the published models; and as f16.
  for (const auto& [rounded, stored] :
       {std::pair(DType::f32, DType::f32), {DType::f16, DType::f32}, {DType::f16, DType::f16}}) {
    for (auto& [name, tensor] : weights) tensor = tensor.to(rounded).to(stored);
    save(path("model.safetensors"), weights);
    const Whisper model(folder);
    Whisper::State state = model.encode(input);
    assert_tensor(model.decode(tokens, state)).is_close(defined_logits(), rounding);
  }
}

TEST_F(TinyWhisper, DecodingFromTheCacheEqualsOnePass) {
  const Whisper model(folder);
  Whisper::State state = model.encode(input);
  Whisper::State copy = state;
  const Tensor<2> expected = model.decode(tokens, copy);
  for (const int count : {1, 3, 1, 2}) {
    const std::int64_t done = state.text.length();
    assert_tensor(model.decode(tokens.narrow(0, done, count), state))
        .is_close(expected.narrow(0, done, count), rounding);
  }
  EXPECT_THAT([&] { model.decode(tokens, state); }, fails_with<ValueError>("at most 10"));
}

TEST_F(TinyWhisper, ThePromptNamesTheLanguageAndTheTask) {
  EXPECT_EQ(rules().likeliest_language(favouring({{5, 9}, {22, 1}, {23, 2}})), "de");
  EXPECT_THAT(rules().prompt("de", false, false), ElementsAre(21, 23, 25, 26));
  EXPECT_THAT(rules().prompt("en", true, true), ElementsAre(21, 22, 24));
  EXPECT_THAT([&] { rules().prompt("German", false, false); }, fails_with<ValueError>("its codes are de en"));

  const TokenRules english = rules(R"("is_multilingual": false, "suppress_tokens": [])");
  EXPECT_THAT(english.prompt("en", false, false), ElementsAre(21, 26));
  EXPECT_THAT([&] { english.prompt("de", false, false); }, fails_with<ValueError>("only English"));
  EXPECT_THAT([&] { rules(R"("suppress_tokens": [40])"); }, fails_with("the token 40 in \"suppress_tokens\""));
}

TEST_F(TinyWhisper, SuppressedTokensAreNotChosen) {
  const Tensor<1> logits = favouring({{1, 4}, {20, 3}, {2, 2}, {3, 1}});
  EXPECT_EQ(rules().choose(logits, {}, false), 3);
  EXPECT_EQ(rules().choose(logits, {3}, false), 20);
}

TEST_F(TinyWhisper, TimestampsComeInPairsAndInOrder) {
  const TokenRules known = rules();
  const auto after = [&](const Tokens& chosen, const std::map<int, float>& scores) {
    return known.choose(favouring(scores), chosen, true);
  };
  EXPECT_EQ(after({}, {{5, 9}, {30, 8}, {29, 1}}), 29);
  EXPECT_EQ(after({29}, {{30, 9}, {26, 8}, {5, 1}}), 5);
  EXPECT_EQ(after({29, 5}, {{29, 9}, {30, 2}, {6, 1}}), 30);
  EXPECT_EQ(after({29, 5}, {{6, 2}, {30, 1.5}}), 6);
  EXPECT_EQ(after({29, 5}, {{6, 2}, {30, 1.5}, {31, 1.6}}), 31);
  EXPECT_EQ(after({29, 5, 31}, {{6, 9}, {30, 8}, {31, 2}, {20, 1}}), 31);
  EXPECT_EQ(after({29, 5, 31}, {{6, 9}, {20, 2}, {31, 1}}), 20);
  EXPECT_EQ(after({29, 5, 39, 39}, {{39, 9}, {6, 1}}), 6);
  EXPECT_EQ(after({29, 5, 39, 39, 6}, {{39, 9}, {7, 1}}), 7);
}

TEST(Segments, AnUnfinishedOneIsLeftToTheNextWindow) {
  for (const Tokens& tokens : {Tokens{28, 5, 30, 31, 6, 7}, Tokens{28, 5, 30, 31}}) {
    const Passage passage = split_into_segments(tokens, 27, 100, 124);
    EXPECT_THAT(passage.segments, ElementsAre(FieldsAre(102, 106, Tokens{28, 5, 30, 31})));
    EXPECT_EQ(passage.next, 106);
  }
}

TEST(Segments, OtherwiseTheWholeWindowIsDone) {
  const auto segments = [](const Tokens& tokens) {
    const Passage passage = split_into_segments(tokens, 27, 100, 124);
    EXPECT_EQ(passage.next, 124);
    return passage.segments;
  };
  EXPECT_THAT(segments({27, 5, 30, 31, 6, 33}),
              ElementsAre(FieldsAre(100, 106, Tokens{27, 5, 30}), FieldsAre(108, 112, Tokens{31, 6, 33})));
  EXPECT_THAT(segments({5, 6}), ElementsAre(FieldsAre(100, 124, Tokens{5, 6})));
  EXPECT_THAT(segments({}), IsEmpty());
  EXPECT_EQ(segments({27, 27, 5}).size(), 2);  // Going back to the last whole segment would never end.
}

TEST_F(TinyWhisper, WindowsCoverALongRecordingAndSkipItsSilence) {
  std::vector<float> samples = noise(80);
  std::fill_n(samples.begin(), 24 * hop_length, 5e-5F);
  std::int64_t reached = 24;
  for (const Passage& passage : passages_of(samples)) {
    EXPECT_EQ(passage.start, reached);
    EXPECT_GT(passage.next, reached);
    EXPECT_EQ(passage.prompt, rules().prompt(passage.language, false, true));
    reached = passage.next;
  }
  EXPECT_GE(reached, 80);
  EXPECT_THAT(passages_of(std::vector<float>(100)), IsEmpty());
  EXPECT_EQ(passages_of({9e-5F}).size(), 1);
}

TEST_F(TinyWhisper, DetectingTheLanguageEqualsBeingToldIt) {
  const std::vector<float> samples = noise(3);
  const Passage detected = passages_of(samples).at(0);
  const Passage told = passages_of(samples, {.language = detected.language}).at(0);
  EXPECT_THAT(detected.prompt, ElementsAre(21, testing::_, 25, 26));
  EXPECT_EQ(detected.segments.at(0).tokens, told.segments.at(0).tokens);
}

TEST_F(TinyWhisper, SaysWhenTheContextIsFull) {
  // Token 7 always has the largest logit.
  weights["model.decoder.layer_norm.bias"] = weight<2>("decoder.embed_tokens.weight").slice(7) * 100;
  save(path("model.safetensors"), weights);
  const Passage passage = passages_of({0.5}).at(0);
  EXPECT_EQ(passage.segments.at(0).tokens, Tokens(6, 7));
  EXPECT_TRUE(passage.is_cut_short);
}

}  // namespace
}  // namespace audio
