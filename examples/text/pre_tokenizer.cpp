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
  return {
      {{"gpt-2", "phi-2", "mpt", "olmo"}, {gpt2_words}},
      {{"smollm", "starcoder", "refact", "command-r", "exaone", "minerva-7b"}, {R"(\p{N})", gpt2_words}},
      {{"llama-bpe", "llama3", "llama-v3", "falcon3"}, {llama3_words(R"(\p{N}{1,3})")}, true},
      {{"dbrx", "smaug-bpe"}, {llama3_words(R"(\p{N}{1,3})")}},
      {{"qwen2", "deepseek-r1-qwen", "stablelm2"}, {llama3_words(R"(\p{N})")}},
      {{"tekken", "pixtral"}, {cased_words("", R"(\p{N})")}, true},
      {{"gpt-4o"}, {cased_words(contraction + "?", R"(\p{N}{1,3})")}},
      {{"deepseek-coder"},
       {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", R"([\u0800-\u9fa5\uac00-\ud7ff]+)", R"(\p{N})"}},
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
  const std::string name = file.text("tokenizer.ggml.pre");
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
