// Continues a text with GPT-2, or measures how well the model predicts one. The network is in models/gpt2.cpp.
#include "models/gpt2.h"

#include <fmt/core.h>
#include <kiln/kiln.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <optional>
#include <string>

#include "device_option.h"
#include "text/byte_pairs.h"

using namespace kiln;
using models::Gpt2;

namespace {

struct Generation {
  int tokens = 40;
  double temperature = 0;
  int top_k = 40;
  bool print_ids = false;
};

std::int64_t choose(const Tensor<1>& logits, const Generation& settings) {
  assert_tensor(logits).is_finite();
  if (settings.temperature == 0) return argmax(logits, 0).item<std::int64_t>();
  const auto [best, tokens] = topk(logits.to(DType::f64), std::min<std::int64_t>(settings.top_k, logits.size()));
  return tokens(categorical(exp((best - max(best)) / settings.temperature), 1).item<std::int64_t>());
}

void generate(const Gpt2& model, const text::BytePairs& tokenizer, const std::string& prompt,
              const Generation& settings) {
  std::string unprinted;  // A character's bytes may lie in several tokens.
  const auto print = [&](std::int64_t token) {
    unprinted += settings.print_ids ? fmt::format("{} ", token) : tokenizer.decode(token);
    fmt::print("{}", text::take_whole_characters(unprinted));
    std::fflush(stdout);
  };
  text::Tokens tokens = tokenizer.encode(prompt);
  if (std::ssize(tokens) + settings.tokens - 1 > model.context()) {
    fmt::print(stderr, "note: the model sees {} tokens; past that, it goes on from the last {}\n", model.context(),
               model.context() / 2);
  }
  std::ranges::for_each(tokens, print);
  if (tokens.empty()) tokens = {tokenizer.end_of_text()};  // In training, it came before each document.

  Gpt2::Cache cache = model.new_cache(std::min(std::ssize(tokens) + settings.tokens, model.context()));
  for (int step = 0; step < settings.tokens; ++step) {
    if (std::ssize(tokens) > model.context()) {
      tokens.erase(tokens.begin(), tokens.end() - (model.context() + 1) / 2);
      cache.length = 0;
    }
    const Tensor<1, Int> unseen = to_tensor(text::Tokens(tokens.begin() + cache.length, tokens.end()));
    tokens.push_back(choose(model.next_logits(unseen, cache), settings));
    if (tokens.back() == tokenizer.end_of_text()) break;
    print(tokens.back());
  }
  fmt::print("{}\n", text::valid_utf8(unprinted));
}

// Every token is scored once, in windows of the model's context that do not overlap.
void print_perplexity(const Gpt2& model, const text::BytePairs& tokenizer, const std::string& path) {
  text::Tokens document = tokenizer.encode(text::read_text(path));
  const std::int64_t count = std::ssize(document);
  if (count == 0) throw ValueError(fmt::format("{} holds no text", path));
  document.insert(document.begin(), tokenizer.end_of_text());
  const Tensor<1, Int> tokens = to_tensor(document);

  Gpt2::Cache cache = model.new_cache(std::min(count, model.context()));
  double loss = 0;
  for (std::int64_t done = 0; done < count;) {
    cache.length %= model.context();
    // A window goes in pieces, since each token's logits take 200 kB.
    const std::int64_t piece = std::min({std::int64_t{256}, count - done, model.context() - cache.length});
    const Tensor<2> logits = model.all_logits(tokens.narrow(0, done, piece), cache);
    loss += cross_entropy(logits, tokens.narrow(0, done + 1, piece), Reduction::sum).item<double>();
    done += piece;
  }
  fmt::print("perplexity {:.4f} over {} tokens\n", std::exp(loss / static_cast<double>(count)), count);
}

}  // namespace

int main(int argc, char** argv) try {
  std::string prompt;
  std::string document;
  std::string destination;
  std::string folder;
  models::Gpt2Options options;
  std::optional<FloatActivations> float_activations;
  Generation settings;
  constexpr int most = 1 << 30;

  CLI::App app("Prints a prompt and GPT-2's continuation of it.");
  const auto* continues = app.add_option("prompt", prompt, "The text to continue, which may be empty");
  app.add_option("--model", folder, "The folder with config.json, tokenizer.json and model.safetensors")
      ->type_name("DIR");
  app.add_option("--tokens", settings.tokens, "The most tokens to add")->check(CLI::Range(0, most))->default_val(40);
  app.add_option("--temperature", settings.temperature, "Above 0, sample rather than take the likeliest token")
      ->check(CLI::Range(0.0, 100.0));
  app.add_option("--top-k", settings.top_k, "Sample among this many")->check(CLI::Range(1, most))->default_val(40);
  app.add_option_function<std::uint64_t>("--seed", seed, "The seed of the samples; 0 by default");
  app.add_flag("--ids", settings.print_ids, "Print the numbers of the tokens rather than their text");
  app.add_option_function<std::string>(
         "--quantize", [&](const std::string& name) { options.scheme = Scheme::parse(name); },
         "Quantize the weights, such as to q8_0 or q4_0")
      ->type_name("SCHEME");
  app.add_flag_callback(
      "--float-activations", [&] { float_activations.emplace(); },
      "Multiply quantized weights by f32 activations rather than by int8 ones");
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
