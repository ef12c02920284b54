// What is done with a language model's logits: choosing and printing the next token, and scoring a text.
#pragma once

#include <kiln/generator.h>
#include <kiln/tensor.h>

#include <cstdint>
#include <functional>
#include <string>

#include "text/byte_pairs.h"

namespace text {

struct Generation {
  int tokens = 0;
  double temperature = 0;
  int top_k = 40;
  bool print_ids = false;
  mutable kiln::Generator generator{0};
};

/// The likeliest token, or with a temperature, a sample from the `top_k` likeliest.
std::int64_t choose(const kiln::Tensor<1>& logits, const Generation& settings);

/// Writes tokens to the standard output as they come. A character's bytes may lie in several tokens, and it is written
/// only when it is whole.
class Printer {
 public:
  Printer(const BytePairs& tokenizer, bool print_ids) : tokenizer_(tokenizer), print_ids_(print_ids) {}

  void print(std::int64_t token);
  void end_line();

 private:
  const BytePairs& tokenizer_;
  bool print_ids_;
  std::string unprinted_;
};

/// The logits after each of `tokens`, which follow the first `position` tokens of the window.
using LogitsInWindow = std::function<kiln::Tensor<2>(const kiln::Tensor<1, kiln::Int>& tokens, std::int64_t position)>;

/// Scores each token but the first once, in windows that do not overlap.
void print_perplexity(const Tokens& document, std::int64_t window, const LogitsInWindow& logits);

}  // namespace text
