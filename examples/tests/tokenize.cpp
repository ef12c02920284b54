// For scripts/check-models. Usage: tokenize TOKENIZER_JSON [LIMIT] <TEXTS
//
// Prints the tokens of each string of a JSON list: GPT-2's, or with a limit, BERT's.
#include <iostream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>

#include "text/byte_pairs.h"
#include "text/word_pieces.h"

int main(int argc, char** argv) try {
  if (argc != 2 && argc != 3) throw std::invalid_argument("usage: tokenize TOKENIZER_JSON [LIMIT] <TEXTS");
  const models::Config file(argv[1]);
  nlohmann::json texts = nlohmann::json::parse(std::cin);
  if (argc == 3) {
    const text::WordPieces tokenizer(file);
    for (nlohmann::json& entry : texts) entry = tokenizer.encode(entry.get<std::string>(), std::stoul(argv[2]));
  } else {
    const text::BytePairs tokenizer(file);
    for (nlohmann::json& entry : texts) entry = tokenizer.encode(entry.get<std::string>());
  }
  std::cout << texts << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
