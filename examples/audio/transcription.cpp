#include "audio/transcription.h"

#include <algorithm>

using namespace kiln;
using models::Whisper;

namespace audio {
namespace {

// The tokens after the prompt, until the text ends or the context is full. The state may hold the prompt's start.
text::Tokens decode_greedily(const Whisper& model, const TokenRules& rules, Whisper::State& state,
                             const text::Tokens& prompt, bool timestamps) {
  text::Tokens chosen;
  text::Tokens unseen(prompt.begin() + state.text.length(), prompt.end());
  while (std::ssize(prompt) + std::ssize(chosen) < model.context()) {
    const std::int64_t token = rules.choose(model.decode(to_tensor(unseen), state).slice(-1), chosen, timestamps);
    if (token == rules.end()) break;
    chosen.push_back(token);
    unseen = {token};
  }
  return chosen;
}

}  // namespace

Passage split_into_segments(const text::Tokens& tokens, std::int64_t first_timestamp, std::int64_t start,
                            std::int64_t end) {
  const auto is_timestamp = [&](std::int64_t token) { return token >= first_timestamp; };
  const auto frame_of = [&](std::int64_t token, std::int64_t otherwise) {
    return is_timestamp(token) ? start + (token - first_timestamp) * Whisper::frames_per_position : otherwise;
  };
  Passage passage = {.start = start, .next = end};
  // Two timestamps in a row end one segment and start another.
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (i == 0 || (is_timestamp(tokens[i - 1]) && is_timestamp(tokens[i])))
      passage.segments.push_back({.start = frame_of(tokens[i], start)});
    Segment& segment = passage.segments.back();
    segment.end = segment.tokens.empty() ? end : frame_of(tokens[i], end);
    segment.tokens.push_back(tokens[i]);
  }
  if (passage.segments.size() < 2) return passage;

  const text::Tokens& last = passage.segments.back().tokens;
  const bool is_whole = last.size() > 1 && is_timestamp(last.back());
  Segment& before = passage.segments.end()[-2];
  const std::int64_t next = frame_of(before.tokens.back(), end);
  if (!is_whole && next > start) {
    before.tokens.push_back(last.front());
    passage.next = next;
    passage.segments.pop_back();
  }
  return passage;
}

void transcribe(const Whisper& model, const TokenRules& rules, const Spectrogram& spectrogram,
                const TranscriptionOptions& options, const std::function<void(const Passage&)>& receive) {
  const bool timestamps = options.timestamps || spectrogram.length() > model.frames();
  std::string language = options.language.empty() && !rules.is_multilingual() ? "en" : options.language;
  text::Tokens prompt = language.empty() ? text::Tokens() : rules.prompt(language, options.translate, timestamps);

  for (std::int64_t start = 0; start < spectrogram.length();) {
    const std::int64_t end = std::min(start + model.frames(), spectrogram.length());
    if (spectrogram.is_silent(start)) {
      start = end;
      continue;
    }
    Whisper::State state = model.encode(spectrogram.window(start));
    if (prompt.empty()) {
      language = rules.likeliest_language(model.decode({rules.start()}, state).squeeze(0));
      prompt = rules.prompt(language, options.translate, timestamps);
    }
    const text::Tokens tokens = decode_greedily(model, rules, state, prompt, timestamps);

    Passage passage = split_into_segments(tokens, rules.first_timestamp(), start, end);
    passage.language = language;
    passage.prompt = prompt;
    passage.is_cut_short = std::ssize(prompt) + std::ssize(tokens) >= model.context() && passage.next == end;
    receive(passage);
    start = passage.next;
  }
}

}  // namespace audio
