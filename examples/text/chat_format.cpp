#include "text/chat_format.h"

#include <fmt/core.h>
#include <kiln/error.h>

#include <ctime>
#include <string_view>
#include <utility>

#include "text/unicode.h"

namespace text {
namespace {

ChatFormat::Layout layout_of(const std::string& source, const std::string& eos) {
  // In most formats the roles differ only by their names.
  const auto by_role = [](const char* name, const char* sign, const std::string& before_role, const char* after_role,
                          const char* end) -> ChatFormat::Layout {
    const auto markers = [&](const char* role) { return ChatFormat::Markers{before_role + role + after_role, end}; };
    return {name, sign, markers("system"), markers("user"), markers("assistant")};
  };
  const std::vector<ChatFormat::Layout> layouts = {
      by_role("Phi-4", "<|im_sep|>", "<|im_start|>", "<|im_sep|>", "<|im_end|>"),
      by_role("ChatML", "<|im_start|>", "<|im_start|>", "\n", "<|im_end|>\n"),
      by_role("Llama 3", "<|start_header_id|>", "<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>"),
      {"Mistral Small", "[SYSTEM_PROMPT]", {{"[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"}}, {"[INST]", "[/INST]"}, {"", eos}},
      {"Mistral NeMo", "[INST]", std::nullopt, {"[INST]", "[/INST]"}, {"", eos}},
      {"DeepSeek", "<｜Assistant｜>", {{"", ""}}, {"<｜User｜>", ""}, {"<｜Assistant｜>", eos}},
      {"Tülu",
       "'<|user|>\n' + message['content'] + '\n'",
       {{"<|system|>\n", "\n"}},
       {"<|user|>\n", "\n"},
       {"<|assistant|>\n", eos + "\n"}},
  };
  std::string names;
  for (const ChatFormat::Layout& layout : layouts) {
    if (source.find(layout.sign) != std::string::npos) return layout;
    names += (names.empty() ? "" : ", ") + layout.name;
  }
  throw kiln::FileError(fmt::format(
      "the model's chat template is of none of the formats that this example knows ({}); --complete runs it without. "
      "The template starts: {}",
      names, valid_utf8(source.substr(0, 200))));
}

// A template's strings may have their line ends escaped or not.
std::string with_plain_line_ends(std::string source) {
  for (std::size_t at = 0; (at = source.find("\\n", at)) != std::string::npos;) source.replace(at, 2, 1, '\n');
  return source;
}

// The system message that the template spells out between its markers, with no code in it.
std::optional<std::string> system_message_in(const std::string& source, const ChatFormat::Markers& markers) {
  if (markers.before.empty()) return std::nullopt;
  const std::string literal = fmt::format(R"((?<=\Q{}\E)[^'"{{}}\s](?:(?!['"]\s*[+~])[^{{}}])*?(?=\Q{}\E))",
                                          markers.before, markers.after.substr(0, markers.after.find('\n', 1)));
  for (const std::string_view message : Pattern(literal.c_str()).matches(source)) {
    // One that depends on anything but the lack of another, such as on tools, is not the default.
    const std::size_t tag = source.rfind("{%", message.data() - source.data());
    const std::string condition = tag == std::string::npos ? "else" : source.substr(tag, source.find("%}", tag) - tag);
    if (!Pattern("system|else|endif").matches(condition).empty()) return std::string(message);
  }
  return std::nullopt;
}

// Gathers the text between special tokens, since a word may lie partly in a marker and partly in a message.
class TokenWriter {
 public:
  explicit TokenWriter(const BytePairs& tokenizer) : tokenizer_(tokenizer) {}

  void add_text(const std::string& more) { text_ += more; }

  void add_marker(const std::string& marker) {
    for (const std::int64_t token : tokenizer_.encode(marker)) {
      if (tokenizer_.vocabulary().is_special(token)) {
        flush();
        tokens_.push_back(token);
      } else {
        add_text(tokenizer_.decode(token));
      }
    }
  }

  Tokens finish() {
    flush();
    return std::move(tokens_);
  }

 private:
  void flush() {
    const Tokens more = tokenizer_.encode_text(std::exchange(text_, {}));
    tokens_.insert(tokens_.end(), more.begin(), more.end());
  }

  const BytePairs& tokenizer_;
  Tokens tokens_;
  std::string text_;
};

}  // namespace

ChatFormat::ChatFormat(const TokenizerConfig& config) : config_(config) {
  const std::string source = with_plain_line_ends(config.chat_template);
  const auto mentions = [&](const std::string& part) { return source.find(part) != std::string::npos; };
  const auto& spellings = config.tokenizer.vocabulary().spellings();
  layout_ = layout_of(source, config.eos ? spellings[*config.eos] : "");

  if (config.bos) {
    const std::string& bos = spellings[*config.bos];
    const bool is_marker = layout_.user.before.starts_with(bos) || config.bos == config.eos;
    if (mentions("bos_token") || (mentions(bos) && !is_marker)) first_ = bos;
  }
  trims_ = !Pattern(R"(content['"\]\s]*\|\s*trim)").matches(source).empty();
  reply_start_ = layout_.assistant.before;
  // Some templates open the reasoning for the model.
  if (mentions(reply_start_ + "<think>\n'")) reply_start_ += "<think>\n";
  if (layout_.system) default_system_ = system_message_in(source, *layout_.system);

  // From Llama 3.1 on there is always a system message, which starts with two dates.
  if (const std::string cutoff = "Cutting Knowledge Date: December 2023\n"; layout_.system && mentions(cutoff)) {
    char today[32] = "26 Jul 2024";
    const std::time_t now = std::time(nullptr);
    if (mentions("strftime_now")) std::strftime(today, sizeof today, "%d %b %Y", std::localtime(&now));
    layout_.system->before += fmt::format("{}Today Date: {}\n\n", cutoff, today);
    default_system_ = "";
  }
}

Tokens ChatFormat::encode(const Chat& chat) const {
  TokenWriter writer(config_.tokenizer);
  const auto add = [&](const Markers& markers, const std::string& message) {
    writer.add_marker(markers.before);
    writer.add_text(trims_ ? trimmed(message) : message);
    writer.add_marker(markers.after);
  };
  writer.add_marker(first_);
  const std::optional<std::string>& system = chat.system ? chat.system : default_system_;
  if (system && layout_.system) add(*layout_.system, *system);
  for (std::size_t i = 0; i < chat.messages.size(); ++i) {
    const bool takes_system = system && !layout_.system && i + 1 == chat.messages.size();
    add(i % 2 == 0 ? layout_.user : layout_.assistant, (takes_system ? *system + "\n\n" : "") + chat.messages[i]);
  }
  writer.add_marker(reply_start_);
  return writer.finish();
}

Tokens ChatFormat::stops() const {
  Tokens result = config_.stops;
  const Tokens end = config_.tokenizer.encode(layout_.assistant.after);
  if (!end.empty() && config_.tokenizer.vocabulary().is_special(end.front())) result.push_back(end.front());
  return result;
}

}  // namespace text
