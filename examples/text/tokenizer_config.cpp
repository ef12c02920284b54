#include "text/tokenizer_config.h"

#include <fmt/core.h>
#include <kiln/error.h>
#include <kiln/files.h>

#include <filesystem>

#include "models/config.h"
#include "text/unicode.h"

namespace text {
namespace {

using models::Config;

Config optional_config(const std::string& path) {
  return std::filesystem::exists(path) ? Config(path) : Config(path, {});
}

std::string chat_template_in(const std::string& folder, const Config& settings) {
  if (const std::string path = folder + "/chat_template.jinja"; std::filesystem::exists(path)) return read_text(path);
  for (int i = 0; settings.contains(fmt::format("chat_template/{}", i)); ++i) {
    const std::string key = fmt::format("chat_template/{}/", i);
    if (settings.text(key + "name") == "default") return settings.text(key + "template");
  }
  return settings.text("chat_template", "");
}

TokenizerConfig tokenizer_in_folder(const std::string& folder) {
  const Config file(folder + "/tokenizer.json");
  const Config settings = optional_config(folder + "/tokenizer_config.json");
  TokenizerConfig result = {.tokenizer = BytePairs(file), .chat_template = chat_template_in(folder, settings)};
  const Vocabulary& vocabulary = result.tokenizer.vocabulary();

  const auto named = [&](const std::string& key) {
    return vocabulary.find(settings.contains(key + "/content") ? settings.text(key + "/content")
                                                               : settings.text(key, ""));
  };
  result.bos = named("bos_token");
  result.eos = named("eos_token");

  for (const std::string step : {"", "processors/0/", "processors/1/"}) {
    const std::string key = "post_processor/" + step + "single/0/SpecialToken/id";
    if (file.contains(key)) result.start = {vocabulary.at(file.text(key))};
  }
  if (result.bos && settings.flag("add_bos_token", false)) result.start = {*result.bos};

  for (const char* name : {"/config.json", "/generation_config.json"}) {
    const Config config = optional_config(folder + name);
    if (config.contains("eos_token_id")) result.stops = config.integers("eos_token_id");
  }
  if (result.eos) result.stops.push_back(*result.eos);
  return result;
}

TokenizerConfig tokenizer_in_gguf(const std::string& path) {
  const Config file(path, kiln::load(path).metadata());
  if (!file.contains("tokenizer.ggml.model")) throw kiln::FileError(fmt::format("{} holds no tokenizer", path));
  TokenizerConfig result = {.tokenizer = BytePairs(file), .chat_template = file.text("tokenizer.chat_template", "")};

  const auto named = [&](const char* name) -> std::optional<std::int64_t> {
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", name);
    if (!file.contains(key)) return std::nullopt;
    const std::int64_t token = file.integers(key).front();
    if (token < 0 || token >= std::ssize(result.tokenizer.vocabulary().spellings())) return std::nullopt;
    return token;
  };
  result.bos = named("bos");
  result.eos = named("eos");

  // Early files of Llama 3 do not say that it needs its first token.
  const bool is_llama3 = result.tokenizer.vocabulary().find("<|begin_of_text|>").has_value();
  if (result.bos && file.flag("tokenizer.ggml.add_bos_token", is_llama3)) result.start = {*result.bos};

  // A file names only one token that ends a text, so the usual others count too.
  const Vocabulary& vocabulary = result.tokenizer.vocabulary();
  for (const auto token : {result.eos, named("eot"), named("eom"), vocabulary.find("<|end_of_text|>"),
                           vocabulary.find("<|eom_id|>"), vocabulary.find("<|endoftext|>")}) {
    if (token) result.stops.push_back(*token);
  }
  return result;
}

}  // namespace

TokenizerConfig read_tokenizer(const std::string& path) {
  return std::filesystem::is_directory(path) ? tokenizer_in_folder(path) : tokenizer_in_gguf(path);
}

}  // namespace text
