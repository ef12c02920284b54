// How a conversation is laid out as tokens.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer_config.h"

namespace text {

struct Chat {
  /// Without it, the model gets the one that its template spells out, if any.
  std::optional<std::string> system = {};
  /// The user's and the model's in turn, from the user's first to the user's last.
  std::vector<std::string> messages = {};
};

/// A model describes its format by a program in Jinja. This class does not run that, but knows the common formats by
/// the markers in it.
class ChatFormat {
 public:
  /// `config` must outlive this. Throws `kiln::FileError` if its template is of no known format.
  explicit ChatFormat(const TokenizerConfig& config);

  /// The conversation, up to where the model's reply starts. No message gives a special token, whatever it spells.
  Tokens encode(const Chat& chat) const;

  /// The tokens that end a reply.
  Tokens stops() const;

  /// What comes before and after a message.
  struct Markers {
    std::string before;
    std::string after;
  };

  struct Layout {
    std::string name;
    /// What a template of this format holds, and those of the formats after it do not.
    std::string sign;
    /// Absent if the system message goes before the text of the user's last one.
    std::optional<Markers> system;
    Markers user;
    Markers assistant;
  };

 private:
  const TokenizerConfig& config_;
  Layout layout_;
  std::string first_;
  std::optional<std::string> default_system_;
  std::string reply_start_;
  bool trims_ = false;
};

}  // namespace text
