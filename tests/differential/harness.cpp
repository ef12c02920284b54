// From a line to its trials, and from a table to tests.
#include "differential/harness.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>

#include "backend/cpu/simd/targets.h"
#include "core/context.h"
#include "differential/verdict.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::differential {
namespace {

/// Twice what a reduction needs to be shared among threads.
constexpr std::int64_t threaded_elements = 66'000;

/// FNV-1a of the name, so that a line's inputs depend on no other line. KILN_TEST_SEED gives other inputs.
std::uint64_t seed_of(const Line& line) {
  const char* chosen = std::getenv("KILN_TEST_SEED");  // NOLINT(concurrency-mt-unsafe)
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : line.name + (chosen != nullptr ? chosen : "")) {
    hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  }
  return hash >> 32;
}

/// One list for each kind that the line takes.
std::vector<std::vector<DType>> dtypes_of(const Line& line) {
  std::vector<std::vector<DType>> kinds;
  if (line.kiln.on_float != nullptr) kinds.emplace_back(test::float_dtypes.begin(), test::float_dtypes.end());
  if (line.kiln.on_int != nullptr) kinds.emplace_back(test::int_dtypes.begin(), test::int_dtypes.end());
  if (line.kiln.on_bool != nullptr) kinds.push_back({DType::boolean});
  const std::vector<DType>& only = line.options.dtypes;
  for (std::vector<DType>& dtypes : kinds) {
    std::erase_if(dtypes, [&](DType dtype) { return !only.empty() && std::ranges::count(only, dtype) == 0; });
  }
  std::erase(kinds, std::vector<DType>());
  return kinds;
}

std::optional<Problem> problem_for(const Line& line, const Trial& trial, std::int64_t size, at::Generator& generator) {
  Problem problem = {.line = &line, .trial = trial};
  for (const Input& input : line.inputs) {
    std::optional<Sample> sample = draw(input, trial, size, generator);
    if (!sample) return std::nullopt;
    problem.samples.push_back(std::move(*sample));
  }
  return problem;
}

/// Finds the n at which the largest input or result has some number of elements.
class Growth {
 public:
  Growth(const Line& line, DType dtype, at::Generator& generator) : line_(line) {
    const auto result_count = [&](std::int64_t size) {
      std::int64_t count = 1;
      try {
        const Problem problem = problem_for(line, {.dtype = dtype}, size, generator).value();
        const Answers<at::Tensor> answers = ask_aten(problem, 0, reference_dtype(dtype));
        for (const at::Tensor& result : answers[0]) count = std::max(count, result.numel());
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the trials report it
      }
      return static_cast<double>(count);
    };
    probed_count_ = result_count(probe_);
    degree_ = std::max(0.0, std::round(std::log2(probed_count_ / result_count(probe_ / 2))));
  }

  /// It is odd, so that vector loops have a tail.
  std::int64_t size_for(std::int64_t elements) const {
    std::int64_t low = std::max<std::int64_t>(line_.options.min_n, 3);
    std::int64_t high = elements;
    while (low < high) {
      const std::int64_t middle = (low + high) / 2;
      if (count_at(middle) >= static_cast<double>(elements)) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return std::min(low | 1, line_.options.max_n);
  }

 private:
  double count_at(std::int64_t size) const {
    double largest = probed_count_ * std::pow(static_cast<double>(size) / static_cast<double>(probe_), degree_);
    for (const Input& input : line_.inputs) {
      double count = 1;
      for (const Extent extent : input.shape) count *= static_cast<double>(extent.at(size));
      largest = std::max(largest, count);
    }
    return largest;
  }

  const Line& line_;
  std::int64_t probe_ = 2 * std::max<std::int64_t>(line_.options.min_n, 6);
  double probed_count_ = 1;
  double degree_ = 0;
};

/// The n of a trial, or nothing if the line has no such trial.
std::optional<std::int64_t> size_of(const Line& line, const Trial& trial, const Growth& growth, std::uint64_t seed) {
  const Options& options = line.options;
  if (trial.specials != Specials::none && options.no_specials != nullptr) return std::nullopt;
  const bool scales = std::ranges::any_of(line.inputs, [](const Input& input) {
    return std::ranges::any_of(input.shape, [](Extent extent) { return extent.times != 0; });
  });
  const std::int64_t few =
      std::min(std::max<std::int64_t>(options.min_n, 3) + static_cast<std::int64_t>(seed % 5), options.max_n);
  if (trial.scale == Scale::small) return few;
  if (trial.scale == Scale::deferred) return scales ? growth.size_for(test::deferred_length) : few;
  if (!scales) return std::nullopt;
  if (trial.scale == Scale::threaded) return growth.size_for(threaded_elements);
  const std::int64_t size = trial.scale == Scale::empty ? 0 : 1;
  return size >= options.min_n ? std::optional(size) : std::nullopt;
}

std::string description_of(const Problem& problem, std::int64_t size) {
  constexpr std::array specials = {"", ", a few infinities", ", a few NaN", ", many specials"};
  const Trial& trial = problem.trial;
  std::string text =
      fmt::format("{} in {}, n = {}{}{}", problem.line->name, to_string(trial.dtype), size,
                  specials[static_cast<std::size_t>(trial.specials)], trial.reference_only ? ", reference only" : "");
  for (const Sample& sample : problem.samples) {
    text += fmt::format(", {} {}", name_of(sample.arrangement), to_string(sample.shape));
  }
  return text + ", on " + detail::cpu::current_target();
}

class LineTest : public testing::Test {
 public:
  explicit LineTest(Line line) : line_(std::move(line)) {}

  void TestBody() override {
    for (const std::string& failure : failures_of(line_)) {
      ADD_FAILURE_AT(line_.where.file_name(), static_cast<int>(line_.where.line())) << failure;
    }
  }

 private:
  Line line_;
};

}  // namespace

Line::Line(std::string its_name, std::vector<Input> its_inputs, KilnExpressions ours, AtenExpression theirs,
           Options its_options, std::source_location location)
    : name(std::move(its_name)),
      inputs(std::move(its_inputs)),
      kiln(ours),
      aten(theirs),
      options(std::move(its_options)),
      where(location) {}

Table::Table(const char* suite, const std::vector<Line>& lines) {
  for (const Line& line : lines) {
    std::string name = line.name;
    std::ranges::replace_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
    testing::RegisterTest(suite, name.c_str(), nullptr, nullptr, line.where.file_name(),
                          static_cast<int>(line.where.line()),
                          [line]() -> testing::Test* { return new LineTest(line); });
  }
}

std::vector<std::string> failures_of(const Line& line) {
  constexpr std::size_t most_failures = 3;
  if (line.options.tolerance.scale > 1 && line.options.tolerance.reason == nullptr) {
    return {line.name + ": a wider tolerance needs a reason"};
  }
  // Two pools would spin against each other. Kiln gets several threads even on one core.
  at::set_num_threads(1);
  const test::ThreadCount threads(2);
  std::uint64_t seed = seed_of(line);
  at::Generator generator = at::detail::createCPUGenerator(seed);

  std::vector<std::string> failures;
  bool compared = false;
  for (const std::vector<DType>& dtypes : dtypes_of(line)) {
    const Growth growth(line, dtypes.front(), generator);
    for (const Trial& trial : trials_for(dtypes, seed)) {
      generator.set_current_seed(++seed);
      const std::optional<std::int64_t> size = size_of(line, trial, growth, seed);
      const std::optional<Problem> problem = size ? problem_for(line, trial, *size, generator) : std::nullopt;
      if (!size || !problem) continue;
      std::optional<detail::ReferenceOnly> reference_only;
      if (trial.reference_only) reference_only.emplace();
      const auto judge = [&] {
        const std::string fault = verdict_on(*problem, generator);
        if (!fault.empty()) failures.push_back(fmt::format("{}:\n  {}", description_of(*problem, *size), fault));
      };
      if (trial.scale == Scale::deferred && trial.arrangement == Arrangement::contiguous) {
        test::on_every_target(judge);
      } else {
        judge();
      }
      compared = compared || trial.scale >= Scale::small;
      if (failures.size() >= most_failures) return failures;
    }
  }
  if (!compared) failures.push_back(line.name + ": no trial fits its inputs and dtypes");
  return failures;
}

}  // namespace kiln::differential
