#include "text/vocabulary.h"

#include <fmt/core.h>
#include <kiln/error.h>

#include <algorithm>
#include <utility>

namespace text {

Vocabulary::Vocabulary(const models::Config& file) : path_(file.path()) {
  if (file.contains("tokenizer.ggml.model")) {
    read_gguf(file);
  } else {
    read_json(file);
  }
  std::ranges::sort(added_, std::greater(), [&](std::int64_t token) { return spellings_[token].size(); });
}

void Vocabulary::read_json(const models::Config& file) {
  ids_ = file.ids("model/vocab");
  std::vector<std::pair<std::int64_t, bool>> added;
  for (int i = 0; file.contains(fmt::format("added_tokens/{}", i)); ++i) {
    const auto entry = ids_.try_emplace(file.text(fmt::format("added_tokens/{}/content", i)), std::ssize(ids_)).first;
    added.emplace_back(entry->second, file.flag(fmt::format("added_tokens/{}/special", i), true));
  }
  spellings_.resize(ids_.size());
  for (const auto& [spelling, id] : ids_) {
    if (id < 0 || id >= std::ssize(spellings_)) {
      throw kiln::FileError(fmt::format("{}: the id {} of \"{}\" is out of range", path_, id, spelling));
    }
    spellings_[id] = spelling;
  }
  for (const auto& [token, special] : added) mark_added(token, special);
}

void Vocabulary::read_gguf(const models::Config& file) {
  enum : std::int64_t { normal = 1, unknown, control, user_defined };
  spellings_ = file.texts("tokenizer.ggml.tokens");
  const std::string types_key = "tokenizer.ggml.token_type";
  std::vector<std::int64_t> types = file.contains(types_key) ? file.integers(types_key) : Tokens();
  types.resize(spellings_.size(), normal);
  for (std::int64_t token = 0; token < std::ssize(spellings_); ++token) {
    ids_.emplace(spellings_[token], token);
    if (types[token] >= unknown && types[token] <= user_defined) mark_added(token, types[token] != user_defined);
  }
}

void Vocabulary::mark_added(std::int64_t token, bool special) {
  const std::string& spelling = spellings_[token];
  if (spelling.empty()) return;
  added_.push_back(token);
  // Some files do not mark the tokens of their chat format as special.
  if (special || spelling.starts_with("<|") || spelling.starts_with("<｜")) special_.insert(token);
}

std::optional<std::int64_t> Vocabulary::find(const std::string& spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

std::int64_t Vocabulary::at(const std::string& spelling) const {
  if (const auto id = find(spelling)) return *id;
  throw kiln::FileError(fmt::format("{} lacks the token \"{}\"", path_, spelling));
}

Tokens Vocabulary::encode(std::string_view input, const std::function<void(std::string_view, Tokens&)>& append,
                          bool find_special) const {
  Tokens tokens;
  for (std::size_t plain = 0; plain < input.size();) {
    const auto starts_here = [&](std::int64_t token) {
      return input.substr(plain).starts_with(spellings_[token]) && (find_special || !is_special(token));
    };
    if (const auto added = std::ranges::find_if(added_, starts_here); added == added_.end()) {
      ++plain;
    } else {
      append(input.substr(0, plain), tokens);
      tokens.push_back(*added);
      input.remove_prefix(plain + spellings_[*added].size());
      plain = 0;
    }
  }
  append(input, tokens);
  return tokens;
}

}  // namespace text
