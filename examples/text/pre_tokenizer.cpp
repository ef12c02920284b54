#include "text/pre_tokenizer.h"

#include <fmt/core.h>
#include <kiln/error.h>

#include <algorithm>
#include <string>
#include <utility>

namespace text {
namespace {

constexpr const char* gpt2_words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

struct NamedSteps {
  std::vector<std::string> names;
  std::vector<std::string> patterns;
  bool keeps_whole_words = false;
};

// The values of tokenizer.ggml.pre, with the patterns of the tokenizers that they stand for.
std::vector<NamedSteps> named_steps() {
  const std::string contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string spaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
  const auto llama3_words = [&](const char* number) {
    return fmt::format(R"({}|{}\p{{L}}+|{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{})", contraction, lead, number, spaces);
  };
  // These end a word where a capital follows a small letter.
  const auto cased_words = [&](const std::string& suffix, const char* number) {
    return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{5})", lead,
                       R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])", suffix, number, spaces);
  };
  const std::string chinese_and_korean = R"([\u0800-\u9fa5\uac00-\ud7ff]+)";
  const std::string deepseek_letter =
      R"([[\p{LC}&&\p{Age=14.0}]--[\u0560-\u0588\u10c7-\u10ff\u1c80-\u1c88\u2d00-\u2d2d\ua790-\uab68)"
      R"(\x{10570}-\x{105bc}\x{16e40}-\x{1df1e}]])";
  const std::string bloom_words = R"( ?[^(\s|.,!?…。，、।۔،)]+)";
  return {
      {{"gpt-2", "phi-2", "mpt", "olmo", "trillion", "granite-docling", "a.x-4.0", "mellum"}, {gpt2_words}},
      {{"smollm", "starcoder", "refact", "command-r", "exaone", "minerva-7b"}, {R"(\p{N})", gpt2_words}},
      {{"llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0"}, {llama3_words(R"(\p{N}{1,3})")}, true},
      {{"dbrx", "smaug-bpe"}, {llama3_words(R"(\p{N}{1,3})")}},
      {{"qwen2", "deepseek-r1-qwen", "stablelm2", "megrez", "kormo"}, {llama3_words(R"(\p{N})")}},
      {{"tekken", "pixtral"}, {cased_words("", R"(\p{N})")}, true},
      {{"gpt-4o", "llama4", "kanana2"}, {cased_words(contraction + "?", R"(\p{N}{1,3})")}},
      {{"minicpm5"}, {R"(\p{N}{1,3})", llama3_words(R"(\p{N}+)")}, true},
      {{"seed-coder"}, {fmt::format(R"({}|{}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+|{})", contraction, lead, spaces)}},
      {{"deepseek-coder"}, {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", chinese_and_korean, R"(\p{N})"}},
      {{"deepseek-llm"},
       {R"([\r\n])", R"(\s?)" + deepseek_letter + "+", R"(\s?[!-/\:-~！-／：-～‘-‟\u3000-。]+)", R"(\s+$)",
        chinese_and_korean, R"(\p{N}+)"}},
      {{"poro-chat", "bloom", "gpt3-finnish"}, {bloom_words}},
      {{"viking"}, {bloom_words, R"(\p{N})"}},
      {{"falcon"}, {R"([\p{P}\$+<=>\^~|`]+)", gpt2_words, "[0-9]{3}"}},
      {{"default"}, {R"([\p{P}\$+<=>\^~|]+)", gpt2_words, R"(\p{N}+)", "[0-9]{3}"}},
  };
}

}  // namespace

PreTokenizer::PreTokenizer(const models::Config& file) {
  if (file.contains("tokenizer.ggml.model")) {
    read_gguf(file);
  } else {
    read_json(file);
  }
}

void PreTokenizer::read_json(const models::Config& file) {
  file.require("normalizer", R"({"normalizers":[],"type":"Sequence"})");
  keeps_whole_words_ = file.flag("model/ignore_merges", false);
  std::vector<std::string> keys;
  while (file.contains(fmt::format("pre_tokenizer/pretokenizers/{}", keys.size()))) {
    keys.push_back(fmt::format("pre_tokenizer/pretokenizers/{}/", keys.size()));
  }
  if (keys.empty()) keys = {"pre_tokenizer/"};

  const std::string last = keys.back();
  keys.pop_back();
  for (const std::string& key : keys) {
    if (file.text(key + "type") == "Digits") {
      steps_.emplace_back(file.flag(key + "individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)");
    } else {
      file.require(key + "type", R"("Split")");
      // Where the matches cover the text, keeping only them is the same as cutting at them.
      file.require(key + "behavior", file.flag(key + "invert", false) ? R"("Removed")" : R"("Isolated")");
      steps_.emplace_back(file.text(key + "pattern/Regex").c_str());
    }
  }
  file.require(last + "type", R"("ByteLevel")");
  file.require(last + "add_prefix_space", "false");
  if (file.flag(last + "use_regex", true)) steps_.emplace_back(gpt2_words);
}

void PreTokenizer::read_gguf(const models::Config& file) {
  std::string name = file.text("tokenizer.ggml.pre", "");
  if (name.empty()) {  // Files from before May 2024 name none, and the first ones of Llama 3 are among them.
    name = std::ranges::count(file.texts("tokenizer.ggml.tokens"), "<|begin_of_text|>") > 0 ? "llama-bpe" : "default";
  }
  for (const NamedSteps& known : named_steps()) {
    if (std::ranges::count(known.names, name) == 0) continue;
    for (const std::string& pattern : known.patterns) steps_.emplace_back(pattern.c_str());
    keeps_whole_words_ = known.keeps_whole_words;
    return;
  }
  throw kiln::FileError(fmt::format("{} has the pre-tokenizer \"{}\", which this example lacks", file.path(), name));
}

std::vector<std::string_view> PreTokenizer::words(std::string_view input) const {
  std::vector<std::string_view> parts = {input};
  for (const Pattern& step : steps_) {
    for (const std::string_view part : std::exchange(parts, {})) {
      const std::vector<std::string_view> smaller = step.split(part);
      parts.insert(parts.end(), smaller.begin(), smaller.end());
    }
  }
  return parts;
}

}  // namespace text
