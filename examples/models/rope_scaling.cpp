#include "models/rope_scaling.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>

namespace models {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;

// 0 up to `low`, 1 from `high` on, and linear between.
double ramp(double x, double low, double high) { return std::clamp((x - low) / std::max(high - low, 1e-3), 0.0, 1.0); }

}  // namespace

Frequencies rope_frequencies(std::int64_t head_size, double base) {
  Frequencies result;
  for (std::int64_t i = 0; i < head_size; i += 2) {
    result.push_back(std::pow(base, -static_cast<double>(i) / static_cast<double>(head_size)));
  }
  return result;
}

void scale_linearly(Frequencies& frequencies, double factor) {
  for (double& frequency : frequencies) frequency /= factor;
}

void scale_as_llama3(Frequencies& frequencies, const BandScaling& scaling) {
  for (double& frequency : frequencies) {
    const double turns = frequency * scaling.original_context / full_turn;
    frequency = std::lerp(frequency / scaling.factor, frequency, ramp(turns, scaling.low_turns, scaling.high_turns));
  }
}

void scale_as_yarn(Frequencies& frequencies, const BandScaling& scaling, double base, bool truncate) {
  const auto pairs = static_cast<double>(frequencies.size());
  const auto index_of = [&](double turns) {
    return pairs * std::log(scaling.original_context / (turns * full_turn)) / std::log(base);
  };
  const double first = std::max(index_of(scaling.high_turns), 0.0);
  const double last = std::min(index_of(scaling.low_turns), 2 * pairs - 1);
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    const auto index = static_cast<double>(i);
    const double slowed = truncate ? ramp(index, std::floor(first), std::ceil(last)) : ramp(index, first, last);
    frequencies[i] = std::lerp(frequencies[i], frequencies[i] / scaling.factor, slowed);
  }
}

double yarn_magnitude(double factor, double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); }

}  // namespace models
