// The tokens of a tokenizer.json, the file of Hugging Face's tokenizers library, or of a GGUF file.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "models/config.h"

namespace text {

using Tokens = std::vector<std::int64_t>;

class Vocabulary {
 public:
  explicit Vocabulary(const models::Config& file);

  std::optional<std::int64_t> find(const std::string& spelling) const;
  /// Throws `kiln::FileError` if there is no such token.
  std::int64_t at(const std::string& spelling) const;
  /// In the order of the ids.
  const std::vector<std::string>& spellings() const { return spellings_; }
  /// Whether a token marks the structure of a text, as "[SEP]" does, rather than being part of it.
  bool is_special(std::int64_t token) const { return special_.contains(token); }

  /// Some tokens, among them the special ones, were added to the vocabulary after training. This gives each that
  /// `input` spells out its id, and `append` encodes the text before, between and after them.
  Tokens encode(std::string_view input, const std::function<void(std::string_view, Tokens&)>& append,
                bool find_special = true) const;

 private:
  void read_json(const models::Config& file);
  void read_gguf(const models::Config& file);
  void mark_added(std::int64_t token, bool special);

  std::string path_;
  std::unordered_map<std::string, std::int64_t> ids_;
  std::vector<std::string> spellings_;
  Tokens added_;  // longest first
  std::unordered_set<std::int64_t> special_;
};

}  // namespace text
