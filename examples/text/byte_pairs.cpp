#include "text/byte_pairs.h"

#include <fmt/core.h>
#include <kiln/error.h>

#include <functional>
#include <queue>

namespace text {
namespace {

constexpr std::int64_t no_token = -1;

std::uint64_t key_of(std::int64_t left, std::int64_t right) {
  return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
}

Vocabulary vocabulary_of_byte_pairs(const models::Config& file) {
  const bool is_gguf = file.contains("tokenizer.ggml.model");
  if (file.text("tokenizer.ggml.model", "") == "llama" || file.flag("model/byte_fallback", false)) {
    throw kiln::FileError(
        fmt::format("{} has a SentencePiece tokenizer, but this example needs byte-level BPE", file.path()));
  }
  file.require(is_gguf ? "tokenizer.ggml.model" : "model/type", is_gguf ? R"("gpt2")" : R"("BPE")");
  return Vocabulary(file);
}

// The character by which the vocabulary spells each byte. That is its Latin-1 character if it is visible. The others
// take the characters from 256 on.
const std::u16string& byte_letters() {
  static const std::u16string letters = [] {
    std::u16string all;
    char16_t spare = 256;
    for (char16_t byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
      all += visible ? byte : spare++;
    }
    return all;
  }();
  return letters;
}

}  // namespace

std::string bytes_of(const Vocabulary& vocabulary, std::int64_t token) {
  if (token < 0 || token >= std::ssize(vocabulary.spellings())) return "";
  const std::string& spelling = vocabulary.spellings()[token];
  const icu::UnicodeString letters = icu::UnicodeString::fromUTF8(spelling);
  std::string bytes;
  for (int i = 0; i < letters.length(); ++i) {
    const std::size_t byte = byte_letters().find(letters[i]);
    if (byte == std::u16string::npos) return spelling;  // An added token, which is spelled as it is.
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

BytePairs::BytePairs(const models::Config& file) : vocabulary_(vocabulary_of_byte_pairs(file)), pre_tokenizer_(file) {
  for (int byte = 0; byte < 256; ++byte)
    token_of_byte_[byte] = token_of(std::string(1, static_cast<char>(byte))).value_or(no_token);

  for (const auto& [left, right] :
       file.pairs(file.contains("tokenizer.ggml.model") ? "tokenizer.ggml.merges" : "model/merges")) {
    const Merge merge = {.rank = static_cast<std::uint32_t>(merges_.size()),
                         .result = static_cast<std::uint32_t>(vocabulary_.at(left + right))};
    merges_.emplace(key_of(vocabulary_.at(left), vocabulary_.at(right)), merge);
  }
}

std::optional<std::int64_t> BytePairs::token_of(std::string_view bytes) const {
  icu::UnicodeString letters;
  for (const char byte : bytes) letters += byte_letters()[static_cast<unsigned char>(byte)];
  std::string spelling;
  return vocabulary_.find(letters.toUTF8String(spelling));
}

// Merges the two neighbours of the lowest rank, leftmost first, until none can merge. The queue keeps a word of any
// length from taking quadratic time.
void BytePairs::append_word(std::string_view word, Tokens& tokens) const {
  struct Piece {
    std::int64_t token;
    std::size_t previous;
    std::size_t next;
  };
  std::vector<Piece> pieces = {{no_token, 0, 0}};  // with an empty one at each end
  for (const char byte : word) {
    const std::int64_t token = token_of_byte_[static_cast<unsigned char>(byte)];
    if (token != no_token) pieces.push_back({token, pieces.size() - 1, pieces.size() + 1});
  }
  pieces.push_back({no_token, 0, 0});

  const auto merge_at = [&](std::size_t i) {
    return merges_.find(key_of(pieces[i].token, pieces[pieces[i].next].token));
  };
  using Candidate = std::pair<std::size_t, std::size_t>;  // rank, piece
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](std::size_t i) {
    if (const auto merge = merge_at(i); merge != merges_.end()) candidates.emplace(merge->second.rank, i);
  };
  for (std::size_t i = 1; i + 2 < pieces.size(); ++i) consider(i);
  while (!candidates.empty()) {
    const auto [rank, i] = candidates.top();
    candidates.pop();
    const auto merge = merge_at(i);
    if (merge == merges_.end() || merge->second.rank != rank) continue;  // One of the two has merged since.
    Piece& absorbed = pieces[pieces[i].next];
    absorbed.token = no_token;
    pieces[i].token = merge->second.result;
    pieces[i].next = absorbed.next;
    pieces[absorbed.next].previous = i;
    consider(pieces[i].previous);
    consider(i);
  }
  for (const Piece& piece : pieces) {
    if (piece.token != no_token) tokens.push_back(piece.token);
  }
}

void BytePairs::append_words(std::string_view input, Tokens& tokens) const {
  for (const std::string_view word : pre_tokenizer_.words(input)) {
    const std::optional<std::int64_t> whole = pre_tokenizer_.keeps_whole_words() ? token_of(word) : std::nullopt;
    if (whole && !vocabulary_.is_special(*whole)) {
      tokens.push_back(*whole);
    } else {
      append_word(word, tokens);
    }
  }
}

Tokens BytePairs::encode(std::string_view input) const {
  return vocabulary_.encode(input, std::bind_front(&BytePairs::append_words, this));
}

Tokens BytePairs::encode_text(std::string_view input) const {
  return vocabulary_.encode(input, std::bind_front(&BytePairs::append_words, this), /*find_special=*/false);
}

}  // namespace text
