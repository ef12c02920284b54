#include "audio/token_rules.h"

#include <fmt/core.h>
#include <kiln/kiln.h>

#include <algorithm>
#include <limits>
#include <vector>

using namespace kiln;

namespace audio {
namespace {

constexpr float ruled_out = -std::numeric_limits<float>::infinity();

std::int64_t checked_token(const models::Config& file, const std::string& key, std::int64_t token, std::int64_t limit) {
  if (token >= 0 && token < limit) return token;
  throw FileError(fmt::format("{} has the token {} in \"{}\", which is not below {}", file.path(), token, key, limit));
}

Tensor<1> suppression(const models::Config& file, const std::string& key, std::int64_t vocabulary) {
  std::vector<float> penalties(vocabulary);
  if (file.contains(key + "/0")) {
    for (const std::int64_t token : file.integers(key))
      penalties[checked_token(file, key, token, vocabulary)] = ruled_out;
  }
  return to_tensor(penalties);
}

}  // namespace

TokenRules::TokenRules(const models::Config& generation, std::int64_t vocabulary)
    : suppressed_(suppression(generation, "suppress_tokens", vocabulary)),
      suppressed_at_first_(suppressed_ + suppression(generation, "begin_suppress_tokens", vocabulary)) {
  const auto token = [&](const std::string& key, std::int64_t limit) {
    return checked_token(generation, key, generation.integers(key).front(), limit);
  };
  no_timestamps_ = token("no_timestamps_token_id", vocabulary - 1);
  start_ = token("decoder_start_token_id", no_timestamps_);
  end_ = token("eos_token_id", no_timestamps_);
  initial_timestamps_ = vocabulary - first_timestamp();
  if (const std::string key = "max_initial_timestamp_index"; generation.contains(key))
    initial_timestamps_ = token(key, initial_timestamps_) + 1;

  if (!generation.flag("is_multilingual", generation.contains("lang_to_id"))) return;
  transcribe_ = token("task_to_id/transcribe", no_timestamps_);
  translate_ = token("task_to_id/translate", no_timestamps_);
  for (const auto& [spelling, id] : generation.ids("lang_to_id")) {
    std::string code = spelling;  // such as "<|en|>"
    std::erase_if(code, [](char letter) { return letter == '<' || letter == '|' || letter == '>'; });
    languages_[code] = checked_token(generation, "lang_to_id", id, no_timestamps_);
  }
}

std::string TokenRules::likeliest_language(const Tensor<1>& logits) const {
  const std::vector<float> scores = logits.to_vector<float>();
  return std::ranges::max_element(languages_, {}, [&](const auto& entry) { return scores.at(entry.second); })->first;
}

text::Tokens TokenRules::prompt(const std::string& language, bool translate, bool timestamps) const {
  text::Tokens tokens = {start_};
  if (languages_.contains(language)) {
    tokens.push_back(languages_.at(language));
    tokens.push_back(translate ? translate_ : transcribe_);
  } else if (is_multilingual()) {
    std::string codes;
    for (const auto& [code, token] : languages_) codes += " " + code;
    throw ValueError(fmt::format("the model has no language \"{}\"; its codes are{}", language, codes));
  } else if (language != "en" || translate) {
    throw ValueError("the model knows only English, so it can neither translate nor transcribe another language");
  }
  if (!timestamps) tokens.push_back(no_timestamps_);
  return tokens;
}

std::int64_t TokenRules::choose(const Tensor<1>& logits, const text::Tokens& chosen, bool timestamps) const {
  assert_tensor(logits).is_finite();
  const Tensor<1> scores = logits + (chosen.empty() ? suppressed_at_first_ : suppressed_);
  return timestamps ? choose_with_timestamps(scores, chosen) : argmax(scores, 0).item<std::int64_t>();
}

// A segment is a timestamp, some text and a later timestamp. The next segment starts no earlier than that.
std::int64_t TokenRules::choose_with_timestamps(const Tensor<1>& scores, const text::Tokens& chosen) const {
  const auto range = [&](std::int64_t from, std::int64_t to) { return scores.narrow(0, from, to - from); };
  const auto best = [&](std::int64_t from, std::int64_t to) {
    return from + argmax(range(from, to), 0).item<std::int64_t>();
  };
  if (chosen.empty()) return best(first_timestamp(), first_timestamp() + initial_timestamps_);

  const auto is_timestamp = [&](std::int64_t token) { return token >= first_timestamp(); };
  const bool after_timestamp = is_timestamp(chosen.back());
  if (after_timestamp && (chosen.size() == 1 || is_timestamp(chosen.end()[-2]))) return best(0, no_timestamps_);

  const std::int64_t word = best(after_timestamp ? end_ : 0, no_timestamps_);
  const std::int64_t latest = *std::find_if(chosen.rbegin(), chosen.rend(), is_timestamp);
  const std::int64_t earliest = after_timestamp ? latest : latest + 1;
  if (earliest == scores.size()) return word;
  // Neighbouring times share their probability, so it is their sum that competes with the likeliest other token.
  const bool is_time = (logsumexp(range(earliest, scores.size()), 0) > scores.slice(word)).item<bool>();
  return is_time ? best(earliest, scores.size()) : word;
}

}  // namespace audio
