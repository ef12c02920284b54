// The schedules that are functions of the step.
#include "kiln/schedules.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "optim/settings.h"
#include "platform/floating_point_mode.h"

namespace kiln::schedule {
namespace {

/// The value on a straight line or half a cosine, when the share `done` of the way lies behind.
double annealed(double from, double to, double done, bool is_linear) {
  return std::lerp(to, from, is_linear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2);
}

double share_of(std::int64_t part, std::int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

/// A warm-up, and from its end on the rates of `rest`.
Schedule after_warmup(const char* name, const WarmupOptions& options, Schedule rest) {
  detail::check_above_zero(name, "peak", options.peak);
  detail::check_at_least(name, "warmup", options.warmup, 0);
  detail::check_not_negative(name, "start", options.start);
  return [name, options, rest = std::move(rest)](std::int64_t index) {
    const detail::DefaultFloatingPointMode mode;
    detail::check_at_least(name, "the step", index, 0);
    if (index >= options.warmup) return rest(index);
    return std::lerp(options.start, options.peak, share_of(index, options.warmup));
  };
}

Schedule annealing(const char* name, const DecayOptions& options, bool is_linear) {
  detail::check_at_least(name, "steps", options.steps, 1);
  if (options.warmup > options.steps)
    detail::fail<ValueError>("{}: warmup is {}, but must be at most steps, {}", name, options.warmup, options.steps);
  detail::check_not_negative(name, "end", options.end);
  return after_warmup(name, {.peak = options.peak, .warmup = options.warmup, .start = options.start},
                      [options, is_linear](std::int64_t index) {
                        if (index >= options.steps) return options.end;
                        const double done = share_of(index - options.warmup, options.steps - options.warmup);
                        return annealed(options.peak, options.end, done, is_linear);
                      });
}

/// The rate or the momentum of a cycle, from its values at the first step, at the peak and at the last step.
double along_cycle(const OneCycleOptions& options, std::int64_t index, double first, double at_peak, double last) {
  detail::check_at_least("schedule::one_cycle", "the step", index, 0);
  struct Corner {
    double step;
    double value;
  };
  const double peak_step = options.pct_start * static_cast<double>(options.steps) - 1;
  const Corner peak = {peak_step, at_peak};
  const std::array<Corner, 4> corners = {Corner{0, first}, peak,
                                         options.three_phase ? Corner{2 * peak_step, first} : peak,
                                         Corner{static_cast<double>(options.steps - 1), last}};
  const auto position = static_cast<double>(std::min(index, options.steps - 1));
  std::size_t next = 1;
  while (position > corners[next].step) ++next;
  const Corner& from = corners[next - 1];
  const Corner& to = corners[next];
  const double done = to.step > from.step ? (position - from.step) / (to.step - from.step) : 1;
  return annealed(from.value, to.value, done, options.linear);
}

}  // namespace

Schedule warmup(const WarmupOptions& options) {
  return after_warmup("schedule::warmup", options, [peak = options.peak](std::int64_t /*index*/) { return peak; });
}

Schedule cosine(const DecayOptions& options) { return annealing("schedule::cosine", options, false); }

Schedule linear(const DecayOptions& options) { return annealing("schedule::linear", options, true); }

Schedule step(const StepOptions& options) {
  constexpr const char* name = "schedule::step";
  detail::check_at_least(name, "every", options.every, 1);
  detail::check_fraction(name, "factor", options.factor);
  return after_warmup(name, {.peak = options.peak, .warmup = options.warmup, .start = options.start},
                      [options](std::int64_t index) {
                        const std::int64_t drops = index / options.every;
                        return options.peak * std::pow(options.factor, static_cast<double>(drops));
                      });
}

Schedule milestones(const MilestoneOptions& options) {
  constexpr const char* name = "schedule::milestones";
  for (const std::int64_t milestone : options.at) detail::check_at_least(name, "a milestone", milestone, 0);
  detail::check_fraction(name, "factor", options.factor);
  return after_warmup(name, {.peak = options.peak, .warmup = options.warmup, .start = options.start},
                      [options](std::int64_t index) {
                        double rate = options.peak;
                        for (const std::int64_t milestone : options.at) {
                          if (milestone <= index) rate *= options.factor;
                        }
                        return rate;
                      });
}

OneCycle::OneCycle(const OneCycleOptions& options) : options_(options) {
  constexpr const char* name = "schedule::one_cycle";
  detail::check_above_zero(name, "peak", options.peak);
  detail::check_at_least(name, "steps", options.steps, 1);
  detail::check_fraction(name, "pct_start", options.pct_start);
  if (options.three_phase && options.pct_start > 0.5)
    detail::fail<ValueError>("{}: pct_start is {}, but must be at most 0.5 with three_phase", name, options.pct_start);
  detail::check_above_zero(name, "div_factor", options.div_factor);
  detail::check_above_zero(name, "final_div_factor", options.final_div_factor);
  detail::check_below_one(name, "base_momentum", options.base_momentum);
  detail::check_below_one(name, "max_momentum", options.max_momentum);
}

double OneCycle::operator()(std::int64_t step) const {
  const detail::DefaultFloatingPointMode mode;
  const double first = options_.peak / options_.div_factor;
  return along_cycle(options_, step, first, options_.peak, first / options_.final_div_factor);
}

double OneCycle::momentum(std::int64_t step) const {
  const detail::DefaultFloatingPointMode mode;
  return along_cycle(options_, step, options_.max_momentum, options_.base_momentum, options_.max_momentum);
}

}  // namespace kiln::schedule
