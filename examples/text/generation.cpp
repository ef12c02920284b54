#include "text/generation.h"

#include <fmt/core.h>
#include <kiln/kiln.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "text/unicode.h"

using namespace kiln;

namespace text {

std::int64_t choose(const Tensor<1>& logits, const Generation& settings) {
  assert_tensor(logits).is_finite();
  if (settings.temperature == 0) return argmax(logits, 0).item<std::int64_t>();
  const auto [best, tokens] = topk(logits.to(DType::f64), std::min<std::int64_t>(settings.top_k, logits.size()));
  const Tensor<1> weights = exp((best - max(best)) / settings.temperature);
  return tokens(categorical(weights, 1, {.generator = &settings.generator}).item<std::int64_t>());
}

void Printer::print(std::int64_t token) {
  unprinted_ += print_ids_ ? fmt::format("{} ", token) : tokenizer_.decode(token);
  fmt::print("{}", take_whole_characters(unprinted_));
  std::fflush(stdout);
}

void Printer::end_line() {
  fmt::print("{}\n", valid_utf8(std::exchange(unprinted_, {})));
  std::fflush(stdout);
}

void print_perplexity(const Tokens& document, std::int64_t window, const LogitsInWindow& logits) {
  const Tensor<1, Int> tokens = to_tensor(document);
  const std::int64_t count = tokens.size() - 1;
  double loss = 0;
  for (std::int64_t done = 0; done < count;) {
    // A window goes in pieces, since each token's logits take 200 kB or more.
    const std::int64_t piece = std::min({std::int64_t{256}, count - done, window - done % window});
    const Tensor<2> scores = logits(tokens.narrow(0, done, piece), done % window);
    loss += cross_entropy(scores, tokens.narrow(0, done + 1, piece), Reduction::sum).item<double>();
    done += piece;
  }
  fmt::print("perplexity {:.4f} over {} tokens\n", std::exp(loss / static_cast<double>(count)), count);
}

}  // namespace text
