// The first step of byte-pair encoding: cutting a text into words, which no token spans.
#pragma once

#include <string_view>
#include <vector>

#include "models/config.h"
#include "text/unicode.h"

namespace text {

class PreTokenizer {
 public:
  /// A tokenizer.json lists the steps, and a GGUF file only names them. Throws `kiln::FileError` for unknown ones.
  explicit PreTokenizer(const models::Config& file);

  /// Each step cuts the parts that the one before it left.
  std::vector<std::string_view> words(std::string_view input) const;

  /// Whether a word that is in the vocabulary is one token, whatever the merges would make of it.
  bool keeps_whole_words() const { return keeps_whole_words_; }

 private:
  void read_json(const models::Config& file);
  void read_gguf(const models::Config& file);

  std::vector<Pattern> steps_;
  bool keeps_whole_words_ = false;
};

}  // namespace text
