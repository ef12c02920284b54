/// \file
/// Learning-rate schedules: `optimizer.set_learning_rate(rate(step))`.
///
/// Steps count from 0. A warm-up rises in a straight line from `start` at step 0 to `peak` at step `warmup`. A schedule
/// stays at its last rate after its end. A negative step, or a setting out of range, throws `ValueError`.
#pragma once

#include <cstdint>
#include <functional>

#include "kiln/detail/named_only.h"

namespace kiln::schedule {

/// Gives the learning rate of a step.
using Schedule = std::function<double(std::int64_t step)>;

/// The settings of `cosine` and `linear`. `peak` and `steps` have no defaults.
struct DecayOptions {
  detail::NamedOnly named = {};
  double peak = 0;
  std::int64_t warmup = 0;
  /// The step at which the rate reaches `end`. It includes the warm-up.
  std::int64_t steps = 0;
  double start = 0;
  double end = 0;
};

/// Warms up, and then falls along half a cosine.
[[nodiscard]] Schedule cosine(const DecayOptions& options);

}  // namespace kiln::schedule
