// For scripts/check-models. Usage: tokenize TOKENIZER_JSON [LIMIT] <TEXTS, or tokenize MODEL <TEXTS
//
// Prints the tokens of each string of a JSON list: GPT-2's, or with a limit, BERT's. For a Llama's folder or GGUF file,
// the strings are plain text, and the list may also hold chats, as {"system": "...", "messages": ["...", ...]}.
#include <iostream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "text/byte_pairs.h"
#include "text/chat_format.h"
#include "text/tokenizer_config.h"
#include "text/word_pieces.h"

namespace {

text::Tokens encode(const text::TokenizerConfig& config, const nlohmann::json& entry) {
  if (entry.is_string()) return config.tokenizer.encode_text(entry.get<std::string>());
  text::Chat chat = {.messages = entry.at("messages").get<std::vector<std::string>>()};
  if (entry.contains("system")) chat.system = entry["system"].get<std::string>();
  return text::ChatFormat(config).encode(chat);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 && argc != 3) throw std::invalid_argument("usage: tokenize (TOKENIZER_JSON [LIMIT] | MODEL) <TEXTS");
  nlohmann::json texts = nlohmann::json::parse(std::cin);
  if (argc == 3) {
    const text::WordPieces tokenizer((models::Config(argv[1])));
    for (nlohmann::json& entry : texts) entry = tokenizer.encode(entry.get<std::string>(), std::stoul(argv[2]));
  } else if (std::string_view(argv[1]).ends_with(".json")) {
    const text::BytePairs tokenizer((models::Config(argv[1])));
    for (nlohmann::json& entry : texts) entry = tokenizer.encode(entry.get<std::string>());
  } else {
    const text::TokenizerConfig config = text::read_tokenizer(argv[1]);
    for (nlohmann::json& entry : texts) entry = encode(config, entry);
  }
  std::cout << texts << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
