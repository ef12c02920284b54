// Timing rivals fairly on a machine whose speed drifts.
#pragma once

#include <functional>
#include <vector>

namespace bench {

struct Timing {
  /// Seconds for one call.
  double median = 0;
  /// Half the distance between the quartiles, as a fraction of the median.
  double spread = 0;
};

/// Times each function in turn, round after round, and lets the threads of one fall asleep before the next starts.
std::vector<Timing> time_alternating(const std::vector<std::function<void()>>& functions);

}  // namespace bench
