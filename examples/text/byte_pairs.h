// GPT-2's tokenizer: byte-pair encoding of each word's bytes.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "text/unicode.h"
#include "text/vocabulary.h"

namespace text {

class BytePairs {
 public:
  /// From a tokenizer.json.
  explicit BytePairs(const models::Config& file);

  /// Any bytes can be encoded, UTF-8 or not.
  Tokens encode(std::string_view input) const;
  /// A token's bytes, which may be part of a character. A token that the vocabulary lacks has none.
  std::string decode(std::int64_t token) const;

  std::int64_t end_of_text() const { return vocabulary_.at("<|endoftext|>"); }

 private:
  struct Merge {
    std::size_t rank;
    std::int64_t result;
  };

  void append_word(std::string_view word, Tokens& tokens) const;

  Vocabulary vocabulary_;
  Pattern words_;
  std::array<std::int64_t, 256> token_of_byte_ = {};
  std::vector<std::string> bytes_of_token_;
  std::map<std::pair<std::int64_t, std::int64_t>, Merge> merges_;
};

}  // namespace text
