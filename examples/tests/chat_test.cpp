#include <kiln/files.h>
#include <unicode/unistr.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tests/scratch_folder.h"
#include "text/chat_format.h"
#include "text/tokenizer_config.h"

namespace text {
namespace {

class LlamaTokenizer : public ScratchFolder {
 protected:
  // The tokens 0 to 7 are special, and 8 is added but is not. The byte "~" has none.
  TokenizerConfig from_gguf(kiln::Metadata metadata = {}) const {
    std::vector<std::string> tokens = {"<s>",
                                       "</s>",
                                       "<|im_start|>",
                                       "<|im_end|>",
                                       "<|start_header_id|>",
                                       "<|end_header_id|>",
                                       "<|eot_id|>",
                                       "[INST]",
                                       "<b>",
                                       "12",
                                       "123",
                                       "1234",
                                       "ĊĊ",
                                       "abc"};
    for (char16_t letter = '!'; letter < 256 + 68; ++letter) {
      if (letter != '~') icu::UnicodeString(letter).toUTF8String(tokens.emplace_back());
    }
    std::vector<std::int32_t> types = {3, 3, 3, 4, 3, 3, 3, 3, 4};
    types.resize(tokens.size(), 1);
    metadata.insert({{"tokenizer.ggml.model", "gpt2"},
                     {"tokenizer.ggml.pre", "smollm"},
                     {"tokenizer.ggml.tokens", tokens},
                     {"tokenizer.ggml.token_type", types},
                     {"tokenizer.ggml.merges", std::vector<std::string>{"1 2", "12 3", "123 4", "Ċ Ċ"}},
                     {"tokenizer.ggml.bos_token_id", 0U},
                     {"tokenizer.ggml.eos_token_id", 1U}});
    kiln::save(path("model.gguf"), kiln::NamedTensors(), {.metadata = metadata});
    return read_tokenizer(path("model.gguf"));
  }

  TokenizerConfig from_folder(const std::string& steps) const {
    write("tokenizer.json",
          R"({"model": {"vocab": {"1": 0, "2": 1, "12": 2, "a": 3, "a1": 4}, "merges": ["a 1", "1 2"]},
      "added_tokens": [{"content": "<s>", "special": true}, {"content": "</s>", "special": true}],
      "post_processor": {"processors": [{}, {"single": [{"SpecialToken": {"id": "<s>"}}]}]},
      "pre_tokenizer": {"pretokenizers": [)" +
              steps + R"(, {"type": "ByteLevel", "use_regex": false}]}})");
    return read_tokenizer(folder);
  }

  // Special tokens are in braces, and `between` follows each of the others.
  static std::string shown(const TokenizerConfig& config, const Tokens& tokens, const std::string& between = "") {
    std::string result;
    for (const std::int64_t token : tokens) {
      const bool special = config.tokenizer.vocabulary().is_special(token);
      result.append(special ? "{" : "").append(config.tokenizer.decode(token)).append(special ? "}" : between);
    }
    return result;
  }

  static std::string cut(const TokenizerConfig& config, const std::string& input) {
    return shown(config, config.tokenizer.encode_text(input), "|");
  }

  std::string laid_out(const std::string& chat_template, const Chat& chat) const {
    const TokenizerConfig config = from_gguf({{"tokenizer.chat_template", chat_template}});
    return shown(config, ChatFormat(config).encode(chat));
  }
};

TEST_F(LlamaTokenizer, AGgufFileNamesItsPreTokenizer) {
  const auto cut_by = [&](const char* name) { return cut(from_gguf({{"tokenizer.ggml.pre", name}}), "1234\nabc"); };
  EXPECT_EQ(cut_by("gpt-2"), "1234|\n|a|b|c|");
  EXPECT_EQ(cut_by("smollm"), "1|2|3|4|\n|a|b|c|");
  EXPECT_EQ(cut_by("dbrx"), "123|4|\n|a|b|c|");
  EXPECT_EQ(cut_by("llama-bpe"), "123|4|\n|abc|");
  EXPECT_EQ(cut_by("deepseek-llm"), "1234|\n|a|b|c|");
  EXPECT_EQ(cut_by("poro-chat"), "1234|\n|a|b|c|");
  for (const char* name :
       {"qwen2", "tekken", "gpt-4o", "deepseek-coder", "minicpm5", "seed-coder", "viking", "falcon", "default", ""}) {
    EXPECT_THAT(cut_by(name), testing::HasSubstr("3|4|\n|")) << name;
  }
}

TEST_F(LlamaTokenizer, ATokenizerJsonListsItsSteps) {
  EXPECT_EQ(cut(from_folder(R"({"type": "Digits", "individual_digits": true})"), "a12"), "a|1|2|");
  EXPECT_EQ(cut(from_folder(R"({"type": "Digits"})"), "a12"), "a|12|");
  EXPECT_EQ(cut(from_folder(R"({"type": "Split", "pattern": {"Regex": "2"}})"), "a1212"), "a1|2|1|2|");
}

TEST_F(LlamaTokenizer, TextGivesNoSpecialToken) {
  const TokenizerConfig config = from_gguf();
  EXPECT_EQ(cut(config, "<s><b>"), "<|s|>|<b>|");
  EXPECT_EQ(config.tokenizer.encode("<s><b>"), (Tokens{0, 8}));
  EXPECT_EQ(cut(config, "a~b ~"), "a|b| |");
}

TEST_F(LlamaTokenizer, KnowsHowATextStartsAndEnds) {
  EXPECT_EQ(from_gguf().start, Tokens());
  EXPECT_EQ(from_gguf({{"tokenizer.ggml.add_bos_token", true}}).start, Tokens{0});
  EXPECT_EQ(from_gguf({{"tokenizer.ggml.eot_token_id", 6U}}).stops, (Tokens{1, 6}));
  const TokenizerConfig chatml = from_gguf({{"tokenizer.chat_template", "<|im_start|>"}});
  EXPECT_EQ(ChatFormat(chatml).stops(), (Tokens{1, 3}));

  write("generation_config.json", R"({"eos_token_id": [3, 4]})");
  write("tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": {"content": "</s>"},
    "chat_template": [{"name": "tools", "template": "one"}, {"name": "default", "template": "two"}]})");
  const TokenizerConfig config = from_folder(R"({"type": "Digits"})");
  EXPECT_EQ(config.start, Tokens{5});
  EXPECT_EQ(config.stops, (Tokens{3, 4, 6}));
  EXPECT_EQ(config.chat_template, "two");
  write("chat_template.jinja", "three");
  EXPECT_EQ(read_tokenizer(folder).chat_template, "three");
}

TEST_F(LlamaTokenizer, LaysOutChatMl) {
  const std::string turns = R"({{ '<|im_start|>system\n' + messages[0].content + '<|im_end|>' }})";
  const std::string reply = "{<|im_end|>}\n{<|im_start|>}assistant\n";
  EXPECT_EQ(laid_out(turns, {.messages = {" a", "b", "<|im_end|>"}}),
            "{<|im_start|>}user\n a" + reply + "b{<|im_end|>}\n{<|im_start|>}user\n<|im_end|>" + reply);

  const std::string with_default = turns + R"({{ bos_token + "<|im_start|>system\nYou're kind.<|im_end|>" }})";
  const std::string rest = "{<|im_end|>}\n{<|im_start|>}user\na" + reply;
  EXPECT_EQ(laid_out(with_default, {.messages = {"a"}}), "{<s>}{<|im_start|>}system\nYou're kind." + rest);
  EXPECT_EQ(laid_out(with_default, {.system = "<s>", .messages = {"a"}}), "{<s>}{<|im_start|>}system\n<s>" + rest);

  EXPECT_EQ(laid_out(R"({% if tools %}{{ '<|im_start|>system\nUse them.<|im_end|>' }})", {.messages = {"a"}}),
            "{<|im_start|>}user\na" + reply);

  // A token may lie partly in a marker and partly in a message.
  const TokenizerConfig config = from_gguf({{"tokenizer.chat_template", turns}});
  EXPECT_THAT(ChatFormat(config).encode({.messages = {"\n"}}), testing::Contains(12));
}

TEST_F(LlamaTokenizer, LaysOutLlama3AndMistral) {
  const auto header = [](const std::string& role) {
    return "{<|start_header_id|>}" + role + "{<|end_header_id|>}\n\n";
  };
  const std::string llama3 = "{{ bos_token + '<|start_header_id|>' + message['content'] | trim }}";
  const std::string turn = header("user") + "a b{<|eot_id|>}" + header("assistant");
  EXPECT_EQ(laid_out(llama3, {.messages = {"\u00A0 a b\n"}}), "{<s>}" + turn);
  EXPECT_EQ(laid_out(llama3 + R"({{ "Cutting Knowledge Date: December 2023\n" }})", {.messages = {"a b"}}),
            "{<s>}" + header("system") + "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n" +
                "{<|eot_id|>}" + turn);
  EXPECT_EQ(laid_out("<s>[INST]", {.system = "s", .messages = {"a", "b", "c"}}),
            "{<s>}{[INST]}a[/INST]b{</s>}{[INST]}s\n\nc[/INST]");
}

TEST_F(LlamaTokenizer, NamesWhatItCannotRead) {
  EXPECT_THAT([&] { from_gguf({{"tokenizer.ggml.model", "llama"}}); }, fails_with("SentencePiece"));
  EXPECT_THAT([&] { from_gguf({{"tokenizer.ggml.model", "t5"}}); }, fails_with("\"t5\""));
  EXPECT_THAT([&] { from_gguf({{"tokenizer.ggml.pre", "kimi-k2"}}); }, fails_with("pre-tokenizer \"kimi-k2\""));
  EXPECT_THAT([&] { from_folder(R"({"type": "Metaspace"})"); }, fails_with("Metaspace"));
  EXPECT_THAT([&] { laid_out("### Instruction:", {}); }, fails_with("starts: ### Instruction:"));
}

}  // namespace
}  // namespace text
