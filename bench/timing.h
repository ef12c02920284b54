// Timing rivals fairly on a machine whose speed drifts.
#pragma once

#include <functional>
#include <vector>

namespace bench {

/// Of seconds for one call, or of bytes.
struct Measurement {
  double median = 0;
  /// Half the distance between the quartiles, as a fraction of the median.
  double spread = 0;
  double least = 0;
  int samples = 0;
};

/// Works for about the seconds given, and returns the time of one call.
using Sampler = std::function<double(double seconds)>;

Measurement summarize(std::vector<double> samples);

/// Samples each in turn, for at least three rounds and then while the budget in seconds lasts.
std::vector<Measurement> time_alternating(const std::vector<Sampler>& samplers, double budget);

}  // namespace bench
