#include "timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace bench {

Measurement summarize(std::vector<double> samples) {
  std::ranges::sort(samples);
  const auto quantile = [&](double fraction) {
    const double position = fraction * static_cast<double>(samples.size() - 1);
    return std::lerp(samples[static_cast<std::size_t>(position)],
                     samples[static_cast<std::size_t>(std::ceil(position))], position - std::floor(position));
  };
  const double median = quantile(0.5);
  return {.median = median,
          .spread = median > 0 ? (quantile(0.75) - quantile(0.25)) / 2 / median : 0,
          .least = samples.front(),
          .samples = static_cast<int>(samples.size())};
}

std::vector<Measurement> time_alternating(const std::vector<Sampler>& samplers, double budget) {
  constexpr int fewest_rounds = 3;
  constexpr int usual_rounds = 11;
  constexpr double longest_sample = 0.08;
  const double seconds = std::min(longest_sample, budget / usual_rounds / static_cast<double>(samplers.size()));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(budget);

  std::vector<std::vector<double>> samples(samplers.size());
  for (int round = 0; round < fewest_rounds || std::chrono::steady_clock::now() < deadline; ++round) {
    for (std::size_t i = 0; i < samplers.size(); ++i) samples[i].push_back(samplers[i](seconds));
  }
  std::vector<Measurement> measurements(samplers.size());
  std::ranges::transform(samples, measurements.begin(), summarize);
  return measurements;
}

}  // namespace bench
