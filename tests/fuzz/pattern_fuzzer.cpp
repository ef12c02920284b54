// An input is eight bytes that choose a shape and bindings, and then a pattern, which is tried in each of its uses.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/kiln.h"
#include "require.h"
#include "tape.h"

namespace kiln::fuzz {
namespace {

using detail::ParsedPattern;
using detail::PatternWord;
using Counts = Tensor<dynamic, Int>;

constexpr std::size_t choice_bytes = 8;
constexpr std::int64_t most_pattern_elements = 1 << 14;

/// Kiln's errors are the only ones allowed.
void attempt(const auto& body) {
  try {
    body();
  } catch (const Error& error) {
    require(*error.what() != '\0', "an error has no message");
  }
}

std::int64_t total(const Counts& x) { return sum(x).item<std::int64_t>(); }

/// The sizes that were found must multiply back to the shape.
void check_solution(std::string_view text, const ShapeMatch& match, const Shape& shape) {
  const ParsedPattern parsed = detail::parse_for(detail::PatternUse::contract, text);
  Shape rebuilt;
  for (int term = 0; term < parsed.term_count; ++term) {
    if (term == parsed.input().ellipsis) {
      for (const std::int64_t size : match.ellipsis()) rebuilt.push_back(size);
      continue;
    }
    std::uint64_t product = 1;
    for (int i = parsed.terms[term].first; i < parsed.terms[term].end; ++i) {
      const PatternWord& word = parsed.words[i];
      const std::int64_t number = word.type == PatternWord::Type::any ? shape[rebuilt.rank()] : word.value;
      product *= static_cast<std::uint64_t>(word.type == PatternWord::Type::name ? match[word.text] : number);
    }
    rebuilt.push_back(static_cast<std::int64_t>(product));
  }
  require(rebuilt == shape, "a match does not describe its shape");
}

void check_contract(std::string_view text, const Shape& shape, const Bindings& bindings) {
  const ShapePattern pattern = ShapePattern::parse(text);
  require(ShapePattern::parse(to_string(pattern)) == pattern, "a pattern does not survive printing");
  const bool matches = pattern.matches(shape, bindings);
  try {
    check_solution(text, pattern.match(shape, bindings), shape);
    require(matches, "match accepts what matches refuses");
  } catch (const ContractError&) {
    require(!matches, "match refuses what matches accepts");
  }
}

void check_einsum(std::string_view text, const Counts& x) {
  const auto operands = static_cast<std::size_t>(std::ranges::count(text, ',')) + 1;
  // So that no product of all the operands is too large.
  std::int64_t bound = 1;
  for (std::size_t i = 0; i < operands && bound <= most_pattern_elements; ++i)
    bound *= std::max<std::int64_t>(x.size(), 1);
  if (bound > most_pattern_elements) return;
  const Counts exact = einsum(text, std::vector(operands, x % 2));
  const Tensor<dynamic> real = einsum(text, std::vector(operands, (x % 2).to<Float>()));
  require(exact.shape() == real.shape() && all_close(real, exact.to<Float>()), "einsum depends on the kind");
}

/// Whether the integers in a pattern are either small or too large for any memory.
bool has_bounded_result(std::string_view text) {
  const ParsedPattern parsed = detail::parse_for(detail::PatternUse::repeat, text);
  double product = 1;
  for (int i = 0; i < parsed.word_count; ++i) product *= std::max(static_cast<double>(parsed.words[i].value), 1.0);
  return product <= 64 || product > 1e17;
}

void exercise_pattern(Tape tape, std::string_view text) {
  Shape shape;
  for (int rank = tape.below(5); rank > 0; --rank) shape.push_back(tape.one_of({2, 1, 3, 4, 6, 0}));
  const Bindings bindings = {{"a", tape.integer(1, 3)}, {"b", 2}};
  const Counts x = arange(element_count(shape)).reshape(shape);

  attempt([&] { check_contract(text, shape, bindings); });
  attempt([&] {
    const Counts moved = rearrange(x, text, bindings);
    require(moved.size() == x.size() && bool(all(sort(moved.flatten()).values == x.flatten())),
            "rearrange loses elements");
  });
  if (has_bounded_result(text)) {
    attempt([&] {
      const Counts reduced = reduce(x, text, Reduction::sum, bindings);
      require(reduced.size() > most_pattern_elements || total(reduced) == total(x), "reduce changes the sum");
    });
    attempt([&] {
      const Counts repeated = repeat(x, text, bindings);
      require(repeated.size() > most_pattern_elements || total(repeated) * x.size() == total(x) * repeated.size(),
              "repeat changes the mean");
    });
  }
  attempt([&] { check_einsum(text, x); });
}

}  // namespace
}  // namespace kiln::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using kiln::fuzz::choice_bytes;
  if (size < choice_bytes) return 0;
  kiln::fuzz::exercise_pattern(kiln::fuzz::Tape({data, choice_bytes}),
                               {reinterpret_cast<const char*>(data) + choice_bytes, size - choice_bytes});
  return 0;
}
