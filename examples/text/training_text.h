// Turns a user's text file into the sequences that a language model is trained on.
#pragma once

#include <kiln/tensor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace text {

/// As `read_text`, but throws `kiln::FileError` for a file that is blank, or that is not text in a known encoding.
std::string read_training_text(const std::string& path);

/// All of `text` if it has at most `bytes`. Otherwise passages of about that many in all, evenly spread over it.
std::vector<std::string_view> excerpts(std::string_view text, std::int64_t bytes);

/// [count, length + 1]. Each window begins with the last token of the one before it, and the last reaches back as far
/// as it must to be whole. A document that is too short for that is one window. Throws `kiln::ValueError` if it has
/// fewer than two tokens.
kiln::Tensor<2, kiln::Int> windows(const Tokens& document, std::int64_t length);

}  // namespace text
