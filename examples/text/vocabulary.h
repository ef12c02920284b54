// The tokens of a tokenizer.json, the file of Hugging Face's tokenizers library.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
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
  const std::unordered_map<std::string, std::int64_t>& ids() const { return ids_; }

  /// Gives each special token that `input` spells out, such as "[SEP]", its id. `append` encodes the text between.
  Tokens encode(std::string_view input, const std::function<void(std::string_view, Tokens&)>& append) const;

 private:
  std::string path_;
  std::unordered_map<std::string, std::int64_t> ids_;
  std::vector<std::string> special_;  // longest first
};

}  // namespace text
