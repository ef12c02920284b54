// A language model's tokenizer, with what its files say about how a text starts and ends.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "text/byte_pairs.h"

namespace text {

struct TokenizerConfig {
  BytePairs tokenizer;
  /// The tokens that chat templates call `bos_token` and `eos_token`.
  std::optional<std::int64_t> bos = {};
  std::optional<std::int64_t> eos = {};
  /// What comes before a text that is not a chat.
  Tokens start = {};
  /// The tokens with which the model ends a text or its turn.
  Tokens stops = {};
  /// In Jinja. A base model has none.
  std::string chat_template = {};
};

/// From a folder as transformers saves it, or from a GGUF file. Throws `kiln::FileError`.
TokenizerConfig read_tokenizer(const std::string& path);

}  // namespace text
