// The tokenizer of GPT-2, Llama 3 and many others: byte-pair encoding of each word's bytes.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "text/pre_tokenizer.h"
#include "text/vocabulary.h"

namespace text {

/// The bytes of a token in a byte-level vocabulary, which may be part of a character. A token that it lacks has none.
/// Decoding needs no merges, so a program that only decodes need not spend the time to make a `BytePairs`.
std::string bytes_of(const Vocabulary& vocabulary, std::int64_t token);

class BytePairs {
 public:
  /// From a tokenizer.json, or from a GGUF file's metadata.
  explicit BytePairs(const models::Config& file);

  /// Any bytes can be encoded, UTF-8 or not. Those that the vocabulary has no token for are left out. Where `input`
  /// spells a special token, it gives that token.
  Tokens encode(std::string_view input) const;
  /// As `encode`, but the spelling of a special token is text like any other.
  Tokens encode_text(std::string_view input) const;
  std::string decode(std::int64_t token) const { return bytes_of(vocabulary_, token); }

  const Vocabulary& vocabulary() const { return vocabulary_; }
  std::int64_t end_of_text() const { return vocabulary_.at("<|endoftext|>"); }

 private:
  struct Merge {
    std::uint32_t rank;
    std::uint32_t result;
  };

  std::optional<std::int64_t> token_of(std::string_view bytes) const;
  void append_words(std::string_view input, Tokens& tokens) const;
  void append_word(std::string_view word, Tokens& tokens) const;

  Vocabulary vocabulary_;
  PreTokenizer pre_tokenizer_;
  std::array<std::int64_t, 256> token_of_byte_ = {};
  /// A key has the two tokens in its halves.
  std::unordered_map<std::uint64_t, Merge> merges_;
};

}  // namespace text
