// Chats with a Llama, continues a text with it, or measures how well it predicts one. The network is in
// models/llama.cpp.
#include "models/llama.h"

#include <fmt/core.h>
#include <kiln/kiln.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <optional>
#include <string>
#include <utility>

#include "device_option.h"
#include "language_model_options.h"
#include "models/llama_adapter.h"
#include "text/chat_format.h"
#include "text/generation.h"
#include "text/tokenizer_config.h"
#include "text/unicode.h"

using namespace kiln;
using models::Cache;
using models::Llama;
using text::Tokens;

namespace {

// Continues one prompt after another. Whatever start a prompt shares with the text before it is not computed again.
class Writer {
 public:
  Writer(const Llama& model, Cache cache, const text::BytePairs& tokenizer, const text::Generation& settings)
      : model_(model), cache_(std::move(cache)), tokenizer_(tokenizer), settings_(settings) {}

  // The longest prompt that leaves room for a reply.
  std::int64_t longest_prompt() const {
    return model_.context() - std::min<std::int64_t>(settings_.tokens, model_.context() / 2);
  }

  // Prints the continuation as it comes, and returns it.
  std::string write(Tokens tokens, const Tokens& stops) {
    if (std::ssize(tokens) > model_.context()) {
      throw ValueError(
          fmt::format("the prompt has {} tokens, but the model sees at most {}", tokens.size(), model_.context()));
    }
    const std::int64_t shared = std::ranges::mismatch(tokens, cached_).in1 - tokens.begin();
    cache_.truncate(std::min({shared, cache_.length(), std::ssize(tokens) - 1}));

    text::Printer printer(tokenizer_, settings_.print_ids);
    std::string written;
    bool stopped = false;
    for (int step = 0; step < settings_.tokens && !stopped && std::ssize(tokens) <= model_.context(); ++step) {
      const Tensor<1, Int> unseen = to_tensor(Tokens(tokens.begin() + cache_.length(), tokens.end()));
      const std::int64_t token = text::choose(model_.next_logits(unseen, cache_), settings_);
      tokens.push_back(token);
      stopped = std::ranges::count(stops, token) > 0;
      const bool is_text = !stopped && !tokenizer_.vocabulary().is_special(token);
      if (is_text) written += tokenizer_.decode(token);
      if (is_text || settings_.print_ids) printer.print(token);
    }
    printer.end_line();
    if (!stopped) {
      fmt::print(stderr, "note: {}\n",
                 std::ssize(tokens) > model_.context() ? "the model's context is full" : "--tokens cut this short");
    }
    cached_ = std::move(tokens);
    return written;
  }

 private:
  const Llama& model_;
  Cache cache_;
  Tokens cached_;  // The cache holds a start of these.
  const text::BytePairs& tokenizer_;
  text::Generation settings_;
};

// Calls `answer` with the prompt, or if there is none, with each line of the standard input that is not blank.
template <class Answer>
void for_each_prompt(const std::optional<std::string>& prompt, const Answer& answer) {
  if (prompt) return answer(*prompt);
  const bool interactive = isatty(STDIN_FILENO) != 0;
  for (std::string line;;) {
    if (interactive) fmt::print(stderr, "> ");
    if (!std::getline(std::cin, line)) break;
    if (line.ends_with('\r')) line.pop_back();
    if (!text::trimmed(line).empty()) answer(line);
  }
  if (interactive) fmt::print(stderr, "\n");
}

void reply(Writer& writer, const text::ChatFormat& format, text::Chat& chat, const std::string& message) {
  chat.messages.push_back(message);
  Tokens tokens = format.encode(chat);
  while (std::ssize(tokens) > writer.longest_prompt() && chat.messages.size() > 1) {
    fmt::print(stderr, "note: the oldest exchange is forgotten, to fit the model's context\n");
    chat.messages.erase(chat.messages.begin(), chat.messages.begin() + 2);
    tokens = format.encode(chat);
  }
  chat.messages.push_back(writer.write(std::move(tokens), format.stops()));
}

Tokens encode_document(const text::TokenizerConfig& config, const std::string& document) {
  Tokens tokens = config.tokenizer.encode_text(document);
  tokens.insert(tokens.begin(), config.start.begin(), config.start.end());
  if (tokens.empty() && config.bos) tokens = {*config.bos};
  if (tokens.empty()) throw ValueError("this model has no token to start an empty text with");
  return tokens;
}

void print_perplexity(const Llama& model, Cache cache, const text::TokenizerConfig& config, const std::string& path) {
  const Tokens document = encode_document(config, text::read_text(path));
  if (document.size() < 2) throw ValueError(fmt::format("{} holds too little text", path));
  const std::int64_t window = std::min<std::int64_t>(model.context(), 1024);
  text::print_perplexity(document, window, [&](const Tensor<1, Int>& tokens, std::int64_t position) {
    cache.truncate(position);
    return model.all_logits(tokens, cache);
  });
}

}  // namespace

int main(int argc, char** argv) try {
  std::optional<std::string> prompt;
  std::string path;
  std::string adapter;
  std::string document;
  std::string logits;
  std::string cache_type = "f32";
  bool complete = false;
  text::Chat chat;
  models::LlamaOptions options;
  std::optional<FloatActivations> float_activations;
  text::Generation settings = {.tokens = 512};

  CLI::App app("Prints a Llama's reply to a prompt, or without one, to each line of the standard input.");
  auto* said = app.add_option_function<std::string>(
      "prompt", [&](const std::string& given) { prompt = given; }, "What to say to the model");
  app.add_option("--model", path, "A folder as transformers saves it, or a GGUF file")->type_name("PATH");
  app.add_option("--adapter", adapter, "A LoRA adapter, as the example lora or PEFT saves it")->type_name("FOLDER");
  auto* system = app.add_option_function<std::string>(
      "--system", [&](const std::string& given) { chat.system = given; }, "The system message");
  app.add_flag("--complete", complete, "Continue the prompt as a plain text, without the chat format")
      ->excludes(system);
  add_generation_options(app, settings);
  add_quantization_options(app, options.scheme, float_activations);
  app.add_option("--cache", cache_type, "The type of the cached keys and values")
      ->check(CLI::IsMember({"f32", "f16", "q8_0"}))
      ->capture_default_str();
  const auto* scores = app.add_option("--perplexity", document, "Print this text's perplexity")->type_name("FILE");
  app.add_option("--logits", logits, "Only write the logits after each token of the plain prompt, as .npy")
      ->type_name("FILE")
      ->needs(said);
  add_device_option(app);
  CLI11_PARSE(app, argc, argv);
  if (path.empty() && !adapter.empty()) path = models::base_model_of(adapter);
  if (path.empty()) throw ValueError("give --model PATH, or run scripts/example, which downloads the model");

  // All that can be refused is checked before the weights are read.
  const models::LlamaCheckpoint checkpoint = models::open_llama(path);
  const text::TokenizerConfig config = text::read_tokenizer(path);
  const bool writes = logits.empty() && (prompt || !*scores);
  std::optional<text::ChatFormat> format;
  if (writes && !complete && !config.chat_template.empty()) format.emplace(config);
  if (writes && !complete && !format) {
    if (chat.system) throw ValueError(fmt::format("{} has no chat template, and so takes no --system", path));
    fmt::print(stderr, "note: {} has no chat template, so it continues the prompt as a plain text\n", path);
  }

  options.join = adapter.empty();
  Llama model(checkpoint, options);
  if (!adapter.empty()) models::load_adapter(model, adapter);
  nn::set_training(model, false);
  const auto new_cache = [&] {
    if (cache_type == "q8_0") return model.new_cache(Scheme::q8_0());
    return model.new_cache(cache_type == "f16" ? DType::f16 : DType::f32);
  };
  if (*scores) print_perplexity(model, new_cache(), config, document);
  if (prompt && !logits.empty()) {
    Cache cache = new_cache();
    save_npy(logits, model.all_logits(to_tensor(encode_document(config, *prompt)), cache));
  }
  if (!writes) return 0;

  Writer writer(model, new_cache(), config.tokenizer, settings);
  for_each_prompt(prompt, [&](const std::string& given) {
    if (format) {
      reply(writer, *format, chat, given);
    } else {
      writer.write(encode_document(config, given), config.stops);
    }
  });
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
