// Continues a text with GPT-2, or measures how well the model predicts one. The network is in models/gpt2.cpp.
#include "models/gpt2.h"

#include <fmt/core.h>
#include <kiln/kiln.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <optional>
#include <string>

#include "device_option.h"
#include "language_model_options.h"
#include "text/byte_pairs.h"
#include "text/generation.h"

using namespace kiln;
using models::Gpt2;

namespace {

void generate(const Gpt2& model, const text::BytePairs& tokenizer, const std::string& prompt,
              const text::Generation& settings) {
  text::Printer printer(tokenizer, settings.print_ids);
  text::Tokens tokens = tokenizer.encode(prompt);
  if (std::ssize(tokens) + settings.tokens - 1 > model.context()) {
    fmt::print(stderr, "note: the model sees {} tokens; past that, it goes on from the last {}\n", model.context(),
               model.context() / 2);
  }
  for (const std::int64_t token : tokens) printer.print(token);
  if (tokens.empty()) tokens = {tokenizer.end_of_text()};  // In training, it came before each document.

  models::Cache cache = model.new_cache(std::ssize(tokens) + settings.tokens);
  for (int step = 0; step < settings.tokens; ++step) {
    if (std::ssize(tokens) > model.context()) {
      tokens.erase(tokens.begin(), tokens.end() - (model.context() + 1) / 2);
      cache.truncate(0);
    }
    const Tensor<1, Int> unseen = to_tensor(text::Tokens(tokens.begin() + cache.length(), tokens.end()));
    tokens.push_back(text::choose(model.next_logits(unseen, cache), settings));
    if (tokens.back() == tokenizer.end_of_text()) break;
    printer.print(tokens.back());
  }
  printer.end_line();
}

void print_perplexity(const Gpt2& model, const text::BytePairs& tokenizer, const std::string& path) {
  text::Tokens document = tokenizer.encode(text::read_text(path));
  if (document.empty()) throw ValueError(fmt::format("{} holds no text", path));
  models::Cache cache = model.new_cache(std::ssize(document));
  document.insert(document.begin(), tokenizer.end_of_text());
  text::print_perplexity(document, model.context(), [&](const Tensor<1, Int>& tokens, std::int64_t position) {
    cache.truncate(position);
    return model.all_logits(tokens, cache);
  });
}

}  // namespace

int main(int argc, char** argv) try {
  std::string prompt;
  std::string document;
  std::string destination;
  std::string folder;
  models::Gpt2Options options;
  std::optional<FloatActivations> float_activations;
  text::Generation settings = {.tokens = 40};

  CLI::App app("Prints a prompt and GPT-2's continuation of it.");
  const auto* continues = app.add_option("prompt", prompt, "The text to continue, which may be empty");
  app.add_option("--model", folder, "The folder with config.json, tokenizer.json and model.safetensors")
      ->type_name("DIR");
  add_generation_options(app, settings);
  add_quantization_options(app, options.scheme, float_activations);
  const auto* saves = app.add_option("--save", destination, "Write the weights, for --weights")->type_name("FILE");
  app.add_option("--weights", options.weights, "Read these in place of model.safetensors")->type_name("FILE");
  const auto* scores = app.add_option("--perplexity", document, "Print this text's perplexity")->type_name("FILE");
  add_device_option(app);
  CLI11_PARSE(app, argc, argv);
  if (!*continues && !*saves && !*scores) throw ValueError("give a prompt, --perplexity or --save; see --help");
  if (folder.empty()) throw ValueError("give --model DIR, or run scripts/example, which downloads the model");

  const text::BytePairs tokenizer(models::Config(folder + "/tokenizer.json"));
  const Gpt2 model(folder, options);
  if (model.was_quantized_blindly()) {
    fmt::print(stderr,
               "note: these weights were quantized as they stood, which costs GPT-2 accuracy and speed. For a better "
               "file, run this example on the original with --quantize SCHEME --save FILE.\n");
  }
  if (*saves) model.save(destination);
  if (*scores) print_perplexity(model, tokenizer, document);
  if (*continues) generate(model, tokenizer, prompt, settings);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
