// Turns a recording of any length into Whisper's tokens, one window after another.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "audio/spectrogram.h"
#include "audio/token_rules.h"
#include "models/whisper.h"

namespace audio {

struct TranscriptionOptions {
  /// A code such as "en". If it is empty, the language is detected in the first window that is not silent.
  std::string language = {};
  /// Gives the text in English.
  bool translate = false;
  /// Has the model divide the text into timed segments. It always does for more than one window.
  bool timestamps = false;
};

/// A stretch of speech. Its times are frames of the spectrogram, and its tokens include the timestamps.
struct Segment {
  std::int64_t start = 0;
  std::int64_t end = 0;
  text::Tokens tokens = {};
};

/// What the model made of one window.
struct Passage {
  /// The first frame of this window, and that of the next.
  std::int64_t start = 0;
  std::int64_t next = 0;
  std::string language = {};
  text::Tokens prompt = {};
  std::vector<Segment> segments = {};
  /// Whether the decoder's context filled up, and the rest of the window will not be heard again.
  bool is_cut_short = false;
};

/// Divides the tokens of the window from frame `start` to `end` into segments. If the window ends within a segment,
/// that is left out, and the next window starts where the last whole one ended.
Passage split_into_segments(const text::Tokens& tokens, std::int64_t first_timestamp, std::int64_t start,
                            std::int64_t end);

/// Decodes greedily, and hands over each passage as soon as it is done. Silent windows give none, since the model would
/// make up words for them.
void transcribe(const models::Whisper& model, const TokenRules& rules, const Spectrogram& spectrogram,
                const TranscriptionOptions& options, const std::function<void(const Passage&)>& receive);

}  // namespace audio
