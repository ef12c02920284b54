#include <string>
#include <vector>

#include "tests/scratch_folder.h"
#include "text/byte_pairs.h"
#include "text/word_pieces.h"

namespace text {
namespace {

using namespace std::string_literals;
using Spellings = std::vector<std::string>;

class Tokenizers : public ScratchFolder {
 protected:
  // A tokenizer.json with these tokens, numbered in order.
  models::Config file_of(const Spellings& tokens, const std::string& special, const std::string& merges = "") const {
    std::string entries;
    for (std::size_t id = 0; id < tokens.size(); ++id) {
      entries.append(id == 0 ? "\"" : ", \"").append(tokens[id]).append("\": ").append(std::to_string(id));
    }
    return models::Config(write("tokenizer.json", R"({"added_tokens": [{"content": ")" + special +
                                                      R"("}], "model": {"vocab": {)" + entries + R"(}, "merges": [)" +
                                                      merges + "]}}"));
  }

  BytePairs byte_pairs(
      const std::string& merges = R"("b c", "a b", "a a", "Ġ a", "aa aa", "' s", "Ġ Ġ", "a 1")") const {
    Spellings tokens = {"bc", "ab", "aa", "Ġa", "aaaa", "'s", "ĠĠ", "a1"};
    const char* digits = "0123456789abcdef";
    for (int letter = '!'; letter < 256 + 68; ++letter) {
      tokens.push_back({'\\', 'u', '0', digits[letter >> 8], digits[(letter >> 4) & 15], digits[letter & 15]});
    }
    return BytePairs(file_of(tokens, "<|endoftext|>", merges));
  }

  static Spellings cut(const BytePairs& tokenizer, const std::string& input) {
    Spellings pieces;
    for (const std::int64_t token : tokenizer.encode(input)) pieces.push_back(tokenizer.decode(token));
    return pieces;
  }
};

TEST_F(Tokenizers, BytePairsMergeByRankWithinWords) {
  const BytePairs tokenizer = byte_pairs();
  EXPECT_EQ(cut(tokenizer, ""), Spellings());
  EXPECT_EQ(cut(tokenizer, "abc ab"), (Spellings{"a", "bc", " ", "ab"}));
  EXPECT_EQ(cut(tokenizer, "aaaaaaa"), (Spellings{"aaaa", "aa", "a"}));
  EXPECT_EQ(cut(tokenizer, "a1's''s"), (Spellings{"a", "1", "'s", "'", "'", "s"}));
  EXPECT_EQ(cut(tokenizer, "a   a  "), (Spellings{"a", "  ", " a", "  "}));
  EXPECT_EQ(cut(tokenizer, "é"), (Spellings{"\xC3", "\xA9"}));
  EXPECT_EQ(cut(tokenizer, "a<|endoftext|><|"), (Spellings{"a", "<|endoftext|>", "<", "|"}));
  EXPECT_EQ(tokenizer.encode("<|endoftext|>"), Tokens{tokenizer.end_of_text()});
  EXPECT_EQ(tokenizer.encode(std::string(40'000, 'a')).size(), 10'000);
  EXPECT_EQ(cut(byte_pairs(R"(["a", "b"], ["b", "c"])"), "abc"), (Spellings{"ab", "c"}));
}

TEST_F(Tokenizers, BytePairsKeepAnyBytes) {
  std::string bytes = "\xE4\xB8 \xF0\x9F\x98";
  for (int byte = 0; byte < 256; ++byte) bytes += static_cast<char>(byte);
  std::string joined;
  for (const std::string& piece : cut(byte_pairs(), bytes)) joined += piece;
  EXPECT_EQ(joined, bytes);
}

TEST_F(Tokenizers, ADamagedVocabularyIsRefused) {
  EXPECT_THAT([&] { byte_pairs(R"("x y")"); }, fails_with("lacks the token \"xy\""));
  EXPECT_THAT([&] { return BytePairs(models::Config(write("empty.json", "{}"))); }, fails_with("model/vocab"));
}

TEST_F(Tokenizers, WordPiecesNormalizeAndCut) {
  const Spellings tokens = {"[UNK]", "[CLS]", "[SEP]", "cafe", "caf", "##s", "a", "##a", "$", "¿", "中", "σ", "##σ"};
  const WordPieces tokenizer(file_of(tokens, "[SEP]"));
  const auto pieces = [&](const std::string& input, std::size_t limit = 200) {
    std::string joined;
    for (const std::int64_t token : tokenizer.encode(input, limit)) joined += tokens.at(token) + " ";
    return joined;
  };
  EXPECT_EQ(pieces(" \t"), "[CLS] [SEP] ");
  EXPECT_EQ(pieces("CAFÉS\u00A0cafe\u0301\nΣΣ"), "[CLS] cafe ##s cafe σ ##σ [SEP] ");
  EXPECT_EQ(pieces("¿a$a中a文"), "[CLS] ¿ a $ a 中 a [UNK] [SEP] ");
  EXPECT_EQ(pieces("c\0a\u200Bf\xFF\x0Bs"s), "[CLS] caf ##s [SEP] ");
  EXPECT_EQ(pieces("a cafex a"), "[CLS] a [UNK] a [SEP] ");
  EXPECT_EQ(pieces("a[SEP]a[sep]"), "[CLS] a [SEP] a [UNK] [UNK] [UNK] [SEP] ");
  EXPECT_EQ(pieces(std::string(101, 'a')), "[CLS] [UNK] [SEP] ");
  EXPECT_EQ(pieces(std::string(100, 'a'), 4), "[CLS] a ##a [SEP] ");
}

using TextFiles = ScratchFolder;

TEST_F(TextFiles, AreReadHoweverTheyWereSaved) {
  for (const std::string& bytes : {"é\n\nb"s, "\xEF\xBB\xBFé\r\n\r\nb"s, "é\r\rb"s, "\xFF\xFE\xE9\0\r\0\n\0\n\0b\0"s,
                                   "\xFE\xFF\0\xE9\0\n\0\n\0b"s}) {
    EXPECT_EQ(read_text(write("text", bytes)), "é\n\nb");
  }
  for (const std::string bytes : {"", "caf\xE9", "+/v8 is no mark"}) EXPECT_EQ(read_text(write("text", bytes)), bytes);
  EXPECT_THAT([&] { read_text(folder); }, fails_with("Is a directory"));
}

TEST(Unicode, CharactersAreTakenWhole) {
  std::string bytes = "a\xF0\x9F";
  EXPECT_EQ(take_whole_characters(bytes), "a");
  EXPECT_EQ(take_whole_characters(bytes += "\x98"), "");
  EXPECT_EQ(take_whole_characters(bytes += "\x80\xFF\xE4"), "😀\uFFFD");
  EXPECT_EQ(valid_utf8(bytes), "\uFFFD");
}

}  // namespace
}  // namespace text
