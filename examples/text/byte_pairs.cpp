#include "text/byte_pairs.h"

#include <fmt/core.h>
#include <kiln/error.h>

#include <queue>

namespace text {

BytePairs::BytePairs(const models::Config& file)
    : vocabulary_(file), words_(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)") {
  file.require("model/type", R"("BPE")");
  file.require("pre_tokenizer/type", R"("ByteLevel")");
  file.require("pre_tokenizer/add_prefix_space", "false");

  // The file spells a byte as its Latin-1 character if that is visible. The others take the characters from 256 on.
  std::map<char16_t, char> byte_of_letter;
  char16_t spare = 256;
  for (char16_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
    const char16_t letter = visible ? byte : spare++;
    std::string spelling;
    token_of_byte_[byte] = vocabulary_.at(icu::UnicodeString(letter).toUTF8String(spelling));
    byte_of_letter[letter] = static_cast<char>(byte);
  }

  bytes_of_token_.resize(vocabulary_.ids().size());
  for (const auto& [spelling, id] : vocabulary_.ids()) {
    if (id < 0 || id >= std::ssize(bytes_of_token_)) {
      throw kiln::FileError(fmt::format("{}: the id {} of \"{}\" is out of range", file.path(), id, spelling));
    }
    const icu::UnicodeString letters = icu::UnicodeString::fromUTF8(spelling);
    std::string& bytes = bytes_of_token_[id];
    for (int i = 0; i < letters.length(); ++i) {
      if (!byte_of_letter.contains(letters[i])) {  // An added token, which is spelled as it is.
        bytes = spelling;
        break;
      }
      bytes += byte_of_letter[letters[i]];
    }
  }

  for (const auto& [left, right] : file.pairs("model/merges")) {
    merges_.emplace(std::pair(vocabulary_.at(left), vocabulary_.at(right)),
                    Merge{.rank = merges_.size(), .result = vocabulary_.at(left + right)});
  }
}

// Merges the two neighbours of the lowest rank, leftmost first, until none can merge. The queue keeps a word of any
// length from taking quadratic time.
void BytePairs::append_word(std::string_view word, Tokens& tokens) const {
  constexpr std::int64_t none = -1;
  struct Piece {
    std::int64_t token;
    std::size_t previous;
    std::size_t next;
  };
  std::vector<Piece> pieces(word.size() + 2, {none, 0, 0});  // with an empty one at each end
  for (std::size_t i = 1; i <= word.size(); ++i) {
    pieces[i] = {token_of_byte_[static_cast<unsigned char>(word[i - 1])], i - 1, i + 1};
  }

  const auto merge_at = [&](std::size_t i) { return merges_.find({pieces[i].token, pieces[pieces[i].next].token}); };
  using Candidate = std::pair<std::size_t, std::size_t>;  // rank, piece
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](std::size_t i) {
    if (const auto merge = merge_at(i); merge != merges_.end()) candidates.emplace(merge->second.rank, i);
  };
  for (std::size_t i = 1; i < word.size(); ++i) consider(i);
  while (!candidates.empty()) {
    const auto [rank, i] = candidates.top();
    candidates.pop();
    const auto merge = merge_at(i);
    if (merge == merges_.end() || merge->second.rank != rank) continue;  // One of the two has merged since.
    Piece& absorbed = pieces[pieces[i].next];
    absorbed.token = none;
    pieces[i].token = merge->second.result;
    pieces[i].next = absorbed.next;
    pieces[absorbed.next].previous = i;
    consider(pieces[i].previous);
    consider(i);
  }
  for (const Piece& piece : pieces) {
    if (piece.token != none) tokens.push_back(piece.token);
  }
}

Tokens BytePairs::encode(std::string_view input) const {
  return vocabulary_.encode(input, [&](std::string_view plain, Tokens& tokens) {
    for (const std::string_view word : words_.matches(plain)) append_word(word, tokens);
  });
}

std::string BytePairs::decode(std::int64_t token) const {
  return token >= 0 && token < std::ssize(bytes_of_token_) ? bytes_of_token_[token] : "";
}

}  // namespace text
