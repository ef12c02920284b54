// An input is a program of public operations. It runs twice, deferred and one step at a time, and the two runs must
// agree in every bit and every error. In the second, most steps are also compared with their reference
// implementations.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/context.h"
#include "operations/calls.h"
#include "require.h"

namespace kiln::fuzz {
namespace {

constexpr int most_steps = 24;
constexpr std::size_t most_tensors_kept = 6;
constexpr std::int64_t most_kept_elements = 20'000;

// NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread runs yet
const bool lists_steps = std::getenv("KILN_FUZZ_LIST") != nullptr;

std::string type_of(const AnyTensor& x) { return to_string(x.dtype()) + to_string(x.shape()); }

/// A tensor, or the message of an error.
struct Outcome {
  AnyTensor tensor = {};
  std::string text = {};
  /// The tensor is left out, and the program ends, lest a few slow inputs take all the time.
  bool is_large = false;
};

Outcome attempt(const Call& call, Arguments& arguments) {
  try {
    const AnyTensor x = call.run(arguments);
    if (x.size() > most_kept_elements) return {.text = type_of(x), .is_large = true};
    return {x, type_of(x)};
  } catch (const Error& error) {
    return {.text = error.what()};
  }
}

/// The elements, or both parts of each.
std::vector<double> numbers_of(const AnyTensor& x) {
  if (x.kind() != Complex) return x.to_vector<double>();
  std::vector<double> parts;
  for (const auto& z : x.to_vector<std::complex<double>>()) parts.insert(parts.end(), {z.real(), z.imag()});
  return parts;
}

double largest_magnitude(const AnyTensor& x) {
  double largest = 0;
  for (const double value : numbers_of(x)) largest = std::max(largest, std::isnan(value) ? INFINITY : std::abs(value));
  return largest;
}

bool is_narrow(const AnyTensor& x) { return x.dtype() == DType::f16 || x.dtype() == DType::bf16; }

/// Only a gross difference counts, and only for moderate arguments: the tests of each operation bound its rounding.
void check_reference(const Outcome& outcome, const Outcome& reference, const std::vector<AnyTensor>& arguments) {
  if (lists_steps && outcome.text != reference.text)
    fmt::print(stderr, "  but the reference gives {}\n", reference.text);
  require(outcome.text == reference.text, "the reference gives another type or error");
  if (!outcome.tensor.has_value()) return;
  double scale = 1;
  for (const AnyTensor& x : arguments) scale = std::max(scale, largest_magnitude(x));
  if (scale > 100 || largest_magnitude(reference.tensor) > 1e4) return;
  const double share = is_narrow(reference.tensor) || std::ranges::any_of(arguments, is_narrow) ? 0.05 : 1e-3;
  const double tolerance = reference.tensor.kind() >= Float ? share * (scale + largest_magnitude(reference.tensor)) : 0;
  const auto is_near = [&](double a, double b) { return std::abs(a - b) <= tolerance; };
  require(std::ranges::equal(numbers_of(outcome.tensor), numbers_of(reference.tensor), is_near),
          "the reference gives other values");
}

/// All that a run has shown.
struct Transcript {
  void read(const AnyTensor& x) {
    for (const double value : numbers_of(x)) {
      values.push_back(std::isnan(value) ? -1 : std::bit_cast<std::int64_t>(value));
    }
  }

  std::vector<std::string> texts;
  std::vector<std::int64_t> values;
};

Transcript run_program(Tape tape, bool step_by_step) {
  // The reference implementations never round activations.
  const FloatActivations float_activations;
  Transcript transcript;
  Variables variables;
  for (int step = 0; step < most_steps && !tape.rest().empty(); ++step) {
    const Call& call = calls()[static_cast<std::size_t>(tape.below(static_cast<int>(calls().size())))];
    if (lists_steps) fmt::print(stderr, "{}\n", call.text);
    Variables copy = step_by_step ? variables : Variables();
    Arguments arguments(tape, variables, false);
    const Outcome outcome = attempt(call, arguments);
    if (lists_steps) {
      for (const AnyTensor& x : arguments.used())
        fmt::print(stderr, "  from {} {}\n", type_of(x), to_string(x.strides()));
      fmt::print(stderr, "  gives {}\n", outcome.text);
    }
    transcript.texts.push_back(outcome.text);
    if (outcome.is_large) break;
    if (step_by_step && call.oracle == Oracle::reference) {
      const detail::ReferenceOnly reference_only;
      Arguments plain(tape, copy, true);
      check_reference(outcome, attempt(call, plain), arguments.used());
    }
    tape = Tape(arguments.rest());
    if (!outcome.tensor.has_value()) continue;
    variables.tensors.push_back(step_by_step ? outcome.tensor.eval() : outcome.tensor);
    if (variables.tensors.size() > most_tensors_kept) {
      if (tape.flag()) transcript.read(variables.tensors.front());
      variables.tensors.erase(variables.tensors.begin());
    }
  }
  // The last first, so that it has the most to fuse.
  for (; !variables.tensors.empty(); variables.tensors.pop_back()) transcript.read(variables.tensors.back());
  return transcript;
}

}  // namespace
}  // namespace kiln::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace kiln::fuzz;
  const std::int64_t live_bytes = kiln::memory_stats().live_bytes;
  const Transcript eager = run_program(Tape({data, size}), true);
  const Transcript deferred = run_program(Tape({data, size}), false);
  require(deferred.texts == eager.texts, "deferring changes a type or an error");
  require(deferred.values == eager.values, "deferring changes a value");
  require(kiln::memory_stats().live_bytes == live_bytes, "a tensor has leaked");
  return 0;
}
