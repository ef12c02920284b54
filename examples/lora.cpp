// Fine-tunes a Llama on a text file with LoRA, and saves an adapter that PEFT and the example llama load. The loop is
// in fine_tuning.cpp.
#include <fmt/core.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>

#include "device_option.h"
#include "fine_tuning.h"
#include "models/llama_adapter.h"
#include "text/tokenizer_config.h"
#include "text/training_text.h"

using namespace kiln;

namespace {

constexpr std::int64_t most_steps_by_default = 300;

struct Settings {
  std::string text;
  std::string model;
  std::string output = "adapter";
  bool overwrite = false;
  std::string earlier_adapter;
  std::string quantize = "q8_0";
  nn::LoraOptions lora = {.targets = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}};
  std::int64_t length = 128;
  std::optional<std::int64_t> epochs;
  std::optional<std::int64_t> steps;
  FineTuning training;
};

volatile std::sig_atomic_t stop_signal = 0;

// One that is ignored, as under nohup, stays so.
void catch_stop_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    if (std::signal(signal, [](int got) { stop_signal = got; }) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// Tokenizing all of a very large file could take longer than training on the part that the steps reach.
Tensor<2, Int> read_windows(const Settings& settings, std::int64_t context) {
  const std::string content = text::read_training_text(settings.text);
  const text::TokenizerConfig config = text::read_tokenizer(settings.model);
  const std::int64_t length = std::min(settings.length, context);
  constexpr std::int64_t ample_bytes_per_token = 16;
  const std::int64_t wanted =
      settings.steps.value_or(most_steps_by_default) * settings.training.batch * length * ample_bytes_per_token;
  const std::int64_t bytes = settings.epochs ? std::ssize(content) : std::max<std::int64_t>(wanted, 4 << 20);
  if (bytes < std::ssize(content)) {
    fmt::print(stderr, "note: the steps cannot reach all of {}, so they take passages from throughout it\n",
               settings.text);
  }
  text::Tokens document;
  for (const std::string_view passage : text::excerpts(content, bytes)) {
    const text::Tokens tokens = config.tokenizer.encode_text(passage);
    document.insert(document.end(), config.start.begin(), config.start.end());
    document.insert(document.end(), tokens.begin(), tokens.end());
  }
  // A passage does not end where a text would, so it must not teach the model to stop there.
  if (config.eos && bytes >= std::ssize(content)) document.push_back(*config.eos);
  if (document.size() < 1000) {
    fmt::print(stderr, "note: {} has only {} tokens, which the model may learn by heart\n", settings.text,
               document.size());
  }
  return text::windows(document, length);
}

// Prints the steps on one line of a terminal, and else each on its own.
class Progress {
 public:
  explicit Progress(std::int64_t steps) : steps_(steps) {}

  void print(std::int64_t step, double loss) {
    // The mean is over all steps at first, and then mostly over the last twenty.
    mean_ += (loss - mean_) / static_cast<double>(std::min<std::int64_t>(step, 20));
    const auto left =
        static_cast<std::int64_t>((now() - start_) / static_cast<double>(step) * static_cast<double>(steps_ - step));
    const bool stays = isatty(STDOUT_FILENO) == 0 || step == 1 || step * 10 / steps_ != (step - 1) * 10 / steps_;
    fmt::print("step {:>{}}/{}  loss {:9.6f}  recent mean {:6.3f}  {}:{:02}:{:02} left {}", step,
               std::to_string(steps_).size(), steps_, loss, mean_, left / 3600, left / 60 % 60, left % 60,
               stays || stop_signal != 0 ? '\n' : '\r');
    std::fflush(stdout);
  }

 private:
  std::int64_t steps_;
  double start_ = now();
  double mean_ = 0;
};

void check_output(const Settings& settings) {
  std::error_code ignored;
  if (settings.overwrite || std::filesystem::equivalent(settings.output, settings.earlier_adapter, ignored)) return;
  const auto holds = [&](const char* name) { return std::filesystem::exists(settings.output + name, ignored); };
  if (!holds("/adapter_model.safetensors") && !holds("/adapter_config.json")) return;
  throw FileError(
      fmt::format("{} holds an adapter already: give --output another folder, or --overwrite, or go on "
                  "from it with --adapter",
                  settings.output));
}

int run(Settings settings) {
  check_output(settings);
  const models::LlamaCheckpoint checkpoint = models::open_llama(settings.model);
  const Tensor<2, Int> windows = read_windows(settings, checkpoint.sizes.context);
  FineTuning& training = settings.training;
  const std::int64_t epoch = (windows.dim(0) + training.batch - 1) / training.batch;
  training.steps = settings.steps.value_or(
      settings.epochs ? *settings.epochs * epoch : std::clamp<std::int64_t>(3 * epoch, 10, most_steps_by_default));

  const bool quantizes = settings.quantize != "none";
  models::Llama model(checkpoint, {.scheme = quantizes ? std::optional(Scheme::parse(settings.quantize)) : std::nullopt,
                                   .join = false});
  if (settings.earlier_adapter.empty()) {
    models::add_adapter(model, settings.lora);
  } else {
    settings.lora = models::load_adapter(model, settings.earlier_adapter).lora;
  }
  const models::AdapterConfig config = {settings.lora, std::filesystem::absolute(settings.model)};
  catch_stop_signals();
  // An output that cannot be written is found now, and not after the work.
  models::prepare_folder(settings.output);
  if (training.steps == 0) models::save_adapter(model, config, settings.output);

  fmt::print("{} sequences of {} tokens, in batches of {}: {} steps are {:.2f} epochs\n", windows.dim(0),
             windows.dim(1) - 1, training.batch, training.steps,
             static_cast<double>(training.steps) / static_cast<double>(epoch));
  std::fflush(stdout);
  Progress progress(training.steps);
  double saved_at = now();
  fine_tune(model, windows, training, [&](std::int64_t step, double loss) {
    if (step == training.steps || stop_signal != 0 || now() > saved_at + 60) {
      models::save_adapter(model, config, settings.output);
      saved_at = now();
      if (stop_signal != 0) training.steps = step;
    }
    progress.print(step, loss);
    return step < training.steps;
  });
  fmt::print(
      "The adapter is saved in {0}. Try it with:\n  scripts/example llama --adapter '{0}'{1} --complete 'TEXT'\n",
      settings.output, quantizes ? " --quantize " + settings.quantize : "");
  return stop_signal == 0 ? 0 : 128 + stop_signal;
}

void add_options(CLI::App& app, Settings& settings) {
  const CLI::Range count(1, 1 << 16);
  app.option_defaults()->always_capture_default();
  app.add_option("text", settings.text, "The text to train on; - is the standard input")->type_name("FILE")->required();
  app.add_option("--model", settings.model, "A folder as transformers saves it, or a GGUF file")->type_name("PATH");
  app.add_option("--output", settings.output, "Where to save the adapter")->type_name("FOLDER");
  app.add_flag("--overwrite", settings.overwrite, "Replace an adapter that is there");
  auto* earlier = app.add_option("--adapter", settings.earlier_adapter, "Go on from this adapter")->type_name("FOLDER");
  app.add_option("--quantize", settings.quantize, "The frozen weights' scheme, such as q4_0, or none")
      ->type_name("SCHEME");
  app.add_option("--rank", settings.lora.rank, "The adapters' rank")->check(CLI::Range(1, 1024))->excludes(earlier);
  app.add_option("--alpha", settings.lora.alpha, "Their scale times their rank; twice the rank by default")
      ->default_str("")
      ->excludes(earlier);
  app.add_option("--dropout", settings.lora.dropout, "That of their inputs")->excludes(earlier);
  app.add_option("--targets", settings.lora.targets, "The layers to adapt, with commas between")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->excludes(earlier);
  auto* epochs =
      app.add_option("--epochs", settings.epochs, "Passes over the text; by default 3, within 10 to 300 steps")
          ->check(count);
  app.add_option("--steps", settings.steps, "The number of steps instead")
      ->check(CLI::Range(0, 1 << 24))
      ->excludes(epochs);
  app.add_option("--batch", settings.training.batch, "Sequences in a step")->check(count);
  app.add_option("--length", settings.length, "Tokens in a sequence")->check(count);
  app.add_option("--learning-rate", settings.training.learning_rate, "The peak of a cosine schedule")
      ->check(CLI::Range(1e-9, 1.0));
  app.add_flag_callback(
      "--in-order", [&settings] { settings.training.shuffle = false; }, "Do not shuffle the sequences");
  app.add_option_function<std::uint64_t>("--seed", kiln::seed, "That of the first values and the order; 0 by default");
  add_device_option(app);
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  CLI::App app("Fine-tunes a quantized Llama on a text with LoRA. Ctrl-C stops early, and saves the adapter.");
  add_options(app, settings);
  CLI11_PARSE(app, argc, argv);
  if (settings.model.empty() && app.count("--adapter") > 0)
    settings.model = models::base_model_of(settings.earlier_adapter);
  if (settings.model.empty()) throw ValueError("give --model PATH, or run scripts/example, which downloads the model");
  if (app.count("--alpha") == 0) settings.lora.alpha = 2 * static_cast<double>(settings.lora.rank);
  return run(settings);
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
