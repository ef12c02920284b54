// The tokenizer of uncased BERT: words without case or accents, each cut into the longest pieces that it knows.
#pragma once

#include <cstddef>
#include <string_view>

#include "text/unicode.h"
#include "text/vocabulary.h"

namespace text {

class WordPieces {
 public:
  /// From a tokenizer.json.
  explicit WordPieces(const models::Config& file);

  /// Between [CLS] and [SEP], and cut short so that there are at most `limit` tokens with those two. Bytes that are not
  /// UTF-8 are left out.
  Tokens encode(std::string_view input, std::size_t limit) const;

 private:
  void append_word(std::string_view word, Tokens& tokens) const;

  Vocabulary vocabulary_;
  Pattern words_;
};

}  // namespace text
