/// \file
/// Learning-rate schedules: `optimizer.set_learning_rate(rate(step))`.
///
/// Steps count from 0, and include the warm-up. That rises in a straight line from `start` at step 0 to `peak` at step
/// `warmup`. After its end, a schedule stays at its last rate. A negative step, or a setting out of range, throws
/// `ValueError`. So does a `peak`, `steps` or `every` that is left at 0.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "kiln/detail/named_only.h"
#include "kiln/named_tensors.h"

namespace kiln::schedule {

/// Gives the learning rate of a step.
using Schedule = std::function<double(std::int64_t step)>;

/// The settings of `warmup`.
struct WarmupOptions {
  detail::NamedOnly named = {};
  double peak = 0;
  std::int64_t warmup = 0;
  double start = 0;
};

/// Warms up, and then stays at the peak.
[[nodiscard]] Schedule warmup(const WarmupOptions& options);

/// The settings of `cosine` and `linear`.
struct DecayOptions {
  detail::NamedOnly named = {};
  double peak = 0;
  std::int64_t warmup = 0;
  /// The step at which the rate reaches `end`.
  std::int64_t steps = 0;
  double start = 0;
  double end = 0;
};

/// Warms up, and then falls along half a cosine.
[[nodiscard]] Schedule cosine(const DecayOptions& options);

/// Warms up, and then falls in a straight line.
[[nodiscard]] Schedule linear(const DecayOptions& options);

/// The settings of `step`.
struct StepOptions {
  detail::NamedOnly named = {};
  double peak = 0;
  std::int64_t warmup = 0;
  std::int64_t every = 0;
  /// From 0 to 1.
  double factor = 0.1;
  double start = 0;
};

/// Multiplies the rate by `factor` at each multiple of `every`. With `.every = 1` the decay is exponential.
[[nodiscard]] Schedule step(const StepOptions& options);

/// The settings of `milestones`.
struct MilestoneOptions {
  detail::NamedOnly named = {};
  double peak = 0;
  std::int64_t warmup = 0;
  /// In any order. A step that is listed twice counts twice.
  std::vector<std::int64_t> at = {};
  /// From 0 to 1.
  double factor = 0.1;
  double start = 0;
};

/// Multiplies the rate by `factor` at each of the given steps.
[[nodiscard]] Schedule milestones(const MilestoneOptions& options);

/// The settings of `one_cycle`, with the names and defaults of PyTorch's `OneCycleLR`.
struct OneCycleOptions {
  detail::NamedOnly named = {};
  double peak = 0;
  /// The last of them, `steps - 1`, has the final rate.
  std::int64_t steps = 0;
  /// The share of the steps in which the rate rises.
  double pct_start = 0.3;
  /// The first rate is the peak divided by this.
  double div_factor = 25;
  /// The final rate is the first divided by this.
  double final_div_factor = 1e4;
  /// The momentum at the peak.
  double base_momentum = 0.85;
  /// The momentum at both ends.
  double max_momentum = 0.95;
  /// Straight lines take the place of half cosines.
  bool linear = false;
  /// The rate comes back to the first one as fast as it rose, and only then falls to the final one.
  bool three_phase = false;
};

/// A rate that rises and falls once, and a momentum that falls and rises with it.
class OneCycle {
 public:
  explicit OneCycle(const OneCycleOptions& options);

  double operator()(std::int64_t step) const;
  /// For the `momentum` or `beta1` of an optimizer, which its `set_options` changes.
  double momentum(std::int64_t step) const;

 private:
  OneCycleOptions options_;
};

[[nodiscard]] inline OneCycle one_cycle(const OneCycleOptions& options) { return OneCycle(options); }

/// The settings of `on_plateau`, with the defaults of PyTorch's `ReduceLROnPlateau`.
struct PlateauOptions {
  detail::NamedOnly named = {};
  /// The first rate.
  double peak = 0;
  /// At least 0, and below 1.
  double factor = 0.1;
  /// The number of reports in a row that may fail to improve. The next such report lowers the rate.
  std::int64_t patience = 10;
  /// To improve is to beat the best metric so far by more than this share of its magnitude.
  double threshold = 1e-4;
  /// The threshold is a difference, and not a share.
  bool absolute = false;
  /// The number of reports after a reduction that are not counted against the patience.
  std::int64_t cooldown = 0;
  /// The rate never falls below this.
  double end = 0;
  /// A higher metric is better, as for an accuracy.
  bool maximize = false;
};

/// Lowers the rate whenever a metric has stopped improving.
class Plateau {
 public:
  explicit Plateau(const PlateauOptions& options);

  /// Takes the metric, say once an epoch, and returns the rate from now on. NaN is no improvement.
  double report(double metric);
  /// The current rate, whatever the step.
  double operator()(std::int64_t /*step*/ = 0) const { return rate_; }

  /// "learning_rate", "best", "num_bad_epochs" and "cooldown_counter", with `prefix` before each.
  [[nodiscard]] std::map<std::string, AnyTensor> state(const std::string& prefix = "") const;

  /// Goes on from the `state` of one with the same options. The arguments and errors are those of
  /// `Optimizer::set_state`.
  template <class State = std::map<std::string, AnyTensor>>
  void set_state(const State& state, const std::string& prefix = "") {
    restore(detail::entries_under(state, prefix), prefix);
  }

 private:
  void restore(std::map<std::string, AnyTensor> state, const std::string& prefix);

  PlateauOptions options_;
  double rate_;
  double best_;
  std::int64_t bad_reports_ = 0;
  std::int64_t cooldown_left_ = 0;
};

[[nodiscard]] inline Plateau on_plateau(const PlateauOptions& options) { return Plateau(options); }

}  // namespace kiln::schedule
