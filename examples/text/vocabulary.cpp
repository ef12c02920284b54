#include "text/vocabulary.h"

#include <fmt/core.h>
#include <kiln/error.h>

#include <algorithm>

namespace text {

Vocabulary::Vocabulary(const models::Config& file) : path_(file.path()), ids_(file.ids("model/vocab")) {
  for (int i = 0; file.contains(fmt::format("added_tokens/{}", i)); ++i) {
    const std::string spelling = file.text(fmt::format("added_tokens/{}/content", i));
    ids_.try_emplace(spelling, std::ssize(ids_));
    if (!spelling.empty()) special_.push_back(spelling);
  }
  std::ranges::sort(special_, std::greater(), [](const std::string& spelling) { return spelling.size(); });
}

std::optional<std::int64_t> Vocabulary::find(const std::string& spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

std::int64_t Vocabulary::at(const std::string& spelling) const {
  if (const auto id = find(spelling)) return *id;
  throw kiln::FileError(fmt::format("{} lacks the token \"{}\"", path_, spelling));
}

Tokens Vocabulary::encode(std::string_view input, const std::function<void(std::string_view, Tokens&)>& append) const {
  Tokens tokens;
  for (std::size_t plain = 0; plain < input.size();) {
    const auto starts_here = [&](const std::string& spelling) { return input.substr(plain).starts_with(spelling); };
    if (const auto special = std::ranges::find_if(special_, starts_here); special == special_.end()) {
      ++plain;
    } else {
      append(input.substr(0, plain), tokens);
      tokens.push_back(at(*special));
      input.remove_prefix(plain + special->size());
      plain = 0;
    }
  }
  append(input, tokens);
  return tokens;
}

}  // namespace text
