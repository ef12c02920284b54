// Transcribes speech with Whisper. The network is in models/whisper.cpp, and its input and decoding are in audio/.
#include "models/whisper.h"

#include <fmt/core.h>
#include <kiln/kiln.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <future>
#include <string>
#include <vector>

#include "audio/sound_file.h"
#include "audio/transcription.h"
#include "device_option.h"
#include "text/byte_pairs.h"
#include "text/unicode.h"

using namespace kiln;
using models::Config;

namespace {

std::string clock_time(std::int64_t frame) {
  const std::int64_t ms = frame * audio::hop_length * 1000 / audio::sample_rate;
  return fmt::format("{:02}:{:02}:{:02}.{:03}", ms / 3'600'000, ms / 60'000 % 60, ms / 1000 % 60, ms % 1000);
}

void save_window(const std::string& path, const models::Whisper& model, const Tensor<2>& spectrogram,
                 const audio::Passage& passage) {
  text::Tokens tokens = passage.prompt;
  for (const audio::Segment& segment : passage.segments)
    tokens.insert(tokens.end(), segment.tokens.begin(), segment.tokens.end());
  models::Whisper::State state = model.encode(spectrogram);
  const Tensor<1, Int> ids = to_tensor(tokens);
  save(path, {{"spectrogram", spectrogram}, {"tokens", ids}, {"logits", model.decode(ids, state)}});
}

}  // namespace

int main(int argc, char** argv) try {
  std::string path;
  std::string folder;
  std::string destination;
  audio::TranscriptionOptions options;
  bool print_ids = false;

  CLI::App app("Prints what is said in a recording of any length.");
  app.add_option("recording", path, "A WAV, FLAC, Ogg or MP3 file, or - for the standard input")->required();
  app.add_option("--model", folder,
                 "The folder with config.json, generation_config.json, model.safetensors and tokenizer.json")
      ->type_name("DIR")
      ->required();
  app.add_option("--language", options.language, "The language spoken: en, de, ja, ... By default it is detected")
      ->type_name("CODE");
  app.add_flag("--translate", options.translate, "Print the text in English");
  app.add_flag("--timestamps", options.timestamps, "Print when each line starts and ends");
  app.add_flag("--ids", print_ids, "Print the numbers of the tokens");
  app.add_option("--save", destination,
                 "Write the first window's \"spectrogram\", \"tokens\" and \"logits\" to a .safetensors or .npz")
      ->type_name("FILE");
  add_device_option(app);
  CLI11_PARSE(app, argc, argv);

  const std::vector<float> samples = audio::read_mono(path, audio::sample_rate);
  // Parsing the vocabulary takes as long as reading the weights, so it goes on meanwhile.
  const std::shared_future<text::Vocabulary> vocabulary =
      std::async(std::launch::async, [&] { return text::Vocabulary(Config(folder + "/tokenizer.json")); });
  const models::Whisper model(folder);
  const audio::TokenRules rules(Config(folder + "/generation_config.json"), model.vocabulary());
  const audio::Spectrogram spectrogram(samples, model.bands(), model.frames());
  const std::int64_t duration = std::ssize(samples) / audio::hop_length;

  bool is_first = true;
  audio::transcribe(model, rules, spectrogram, options, [&](const audio::Passage& passage) {
    if (is_first && options.language.empty()) fmt::print(stderr, "language: {}\n", passage.language);
    if (is_first && !destination.empty()) save_window(destination, model, spectrogram.window(passage.start), passage);
    is_first = false;
    for (const audio::Segment& segment : passage.segments) {
      std::string line;
      for (const std::int64_t token : segment.tokens) {
        if (print_ids) {
          line += fmt::format("{} ", token);
        } else if (token < rules.end()) {
          line += text::bytes_of(vocabulary.get(), token);
        }
      }
      if (options.timestamps) {
        fmt::print("{}\t{}\t", clock_time(std::min(segment.start, duration)),
                   clock_time(std::min(segment.end, duration)));
      }
      fmt::print("{}\n", text::trimmed(text::valid_utf8(line)));
    }
    std::fflush(stdout);
    if (passage.is_cut_short) {
      fmt::print(stderr, "note: the model ran out of room for tokens, so words before {} may be missing\n",
                 clock_time(std::min(passage.next, duration)));
    }
  });
  if (is_first) fmt::print(stderr, "note: {} is silent{}\n", path, destination.empty() ? "" : ", so nothing is saved");
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
