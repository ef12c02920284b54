#include "text/word_pieces.h"

#include <unicode/normalizer2.h>
#include <unicode/uchar.h>

#include <algorithm>
#include <string>

namespace text {
namespace {

// Each punctuation mark, ASCII symbol and Chinese character is a word of its own. The ranges are those of Hugging
// Face's tokenizers, which leaves out 256 from U+2B820 on.
const std::string lone_characters =
    R"(\p{P}\x21-\x2F\x3A-\x40\x5B-\x60\x7B-\x7E\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF})"
    R"(\x{20000}-\x{2A6DF}\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F})";

// Drops invisible characters, accents and case.
std::string normalized_for_bert(std::string_view input) {
  const icu::UnicodeString given = icu::UnicodeString::fromUTF8(input);
  icu::UnicodeString visible;
  for (std::int32_t i = 0; i < given.length(); i = given.moveIndex32(i, 1)) {
    const UChar32 c = given.char32At(i);
    const bool invisible = (U_GET_GC_MASK(c) & (U_GC_CC_MASK | U_GC_CF_MASK | U_GC_CO_MASK)) != 0 || c == 0xFFFD;
    if (!invisible || c == '\t' || c == '\n' || c == '\r') visible.append(c);
  }

  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* decomposer = icu::Normalizer2::getNFDInstance(status);
  check_icu(status);
  const icu::UnicodeString decomposed = decomposer->normalize(visible, status);
  check_icu(status);

  icu::UnicodeString plain;
  for (std::int32_t i = 0; i < decomposed.length(); i = decomposed.moveIndex32(i, 1)) {
    const UChar32 c = decomposed.char32At(i);
    if (u_charType(c) != U_NON_SPACING_MARK) plain.append(u_tolower(c));
  }
  std::string result;
  plain.toUTF8String(result);
  return result;
}

}  // namespace

WordPieces::WordPieces(const models::Config& file)
    : vocabulary_(file), words_(("[" + lone_characters + R"(]|[^\s)" + lone_characters + "]+").c_str()) {
  file.require("model/type", R"("WordPiece")");
  file.require("normalizer/type", R"("BertNormalizer")");
  file.require("normalizer/lowercase", "true");
}

// A word of over 100 characters, or with a part that no piece matches, is unknown as a whole.
void WordPieces::append_word(std::string_view word, Tokens& tokens) const {
  const std::size_t before = tokens.size();
  if (std::ranges::count_if(word, [](char byte) { return !U8_IS_TRAIL(byte); }) <= 100) {
    for (std::size_t length = word.size(); length > 0;) {
      const std::string prefix = tokens.size() == before ? "" : "##";
      if (const auto piece = vocabulary_.find(prefix + std::string(word.substr(0, length)))) {
        tokens.push_back(*piece);
        word.remove_prefix(length);
        length = word.size();
      } else {
        --length;
      }
    }
  }
  if (word.empty()) return;
  tokens.resize(before);
  tokens.push_back(vocabulary_.at("[UNK]"));
}

Tokens WordPieces::encode(std::string_view input, std::size_t limit) const {
  Tokens result = vocabulary_.encode(input, [&](std::string_view plain, Tokens& tokens) {
    const std::string normalized = normalized_for_bert(plain);
    for (const std::string_view word : words_.matches(normalized)) {
      if (tokens.size() < limit) append_word(word, tokens);
    }
  });
  result.insert(result.begin(), vocabulary_.at("[CLS]"));
  result.resize(std::min(result.size(), std::max<std::size_t>(limit, 2) - 1));
  result.push_back(vocabulary_.at("[SEP]"));
  return result;
}

}  // namespace text
