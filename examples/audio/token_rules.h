// Whisper's special tokens, and the rules for which token may come next. Both are from generation_config.json.
#pragma once

#include <kiln/tensor.h>

#include <cstdint>
#include <map>
#include <string>

#include "models/config.h"
#include "text/vocabulary.h"

namespace audio {

class TokenRules {
 public:
  TokenRules(const models::Config& generation, std::int64_t vocabulary);

  std::int64_t start() const { return start_; }
  /// The tokens of text come before this one, and the special ones after it.
  std::int64_t end() const { return end_; }
  /// The timestamps are the last tokens. This one is the start of the window, and each next one is 20 ms later.
  std::int64_t first_timestamp() const { return no_timestamps_ + 1; }

  /// False for a model that knows only English, and whose prompts name neither a language nor a task.
  bool is_multilingual() const { return !languages_.empty(); }
  /// The code of the likeliest language, such as "en", from a multilingual model's logits after `start()`.
  std::string likeliest_language(const kiln::Tensor<1>& logits) const;
  /// What the decoder sees first. Throws `kiln::ValueError` for a language that the model does not know.
  text::Tokens prompt(const std::string& language, bool translate, bool timestamps) const;

  /// The likeliest token that may follow `chosen`, which are those after the prompt.
  std::int64_t choose(const kiln::Tensor<1>& logits, const text::Tokens& chosen, bool timestamps) const;

 private:
  std::int64_t choose_with_timestamps(const kiln::Tensor<1>& scores, const text::Tokens& chosen) const;

  std::int64_t start_, end_, no_timestamps_;
  std::int64_t transcribe_ = 0, translate_ = 0;
  /// How many of the timestamps may start a window's text.
  std::int64_t initial_timestamps_;
  std::map<std::string, std::int64_t> languages_;
  /// These are added to the logits: -infinity for a token that is ruled out, and else 0.
  kiln::Tensor<1> suppressed_, suppressed_at_first_;
};

}  // namespace audio
