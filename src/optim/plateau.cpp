// The schedule that follows a metric.
#include <algorithm>
#include <limits>
#include <utility>

#include "kiln/schedules.h"
#include "optim/settings.h"
#include "optim/state_reader.h"
#include "platform/floating_point_mode.h"

namespace kiln::schedule {
namespace {

bool improves_on(double best, double metric, const PlateauOptions& options) {
  if (options.maximize) {
    best = -best;
    metric = -metric;
  }
  if (options.absolute) return metric < best - options.threshold;
  return metric < best * (best < 0 ? 1 + options.threshold : 1 - options.threshold);
}

}  // namespace

Plateau::Plateau(const PlateauOptions& options)
    : options_(options),
      rate_(options.peak),
      best_((options.maximize ? -1 : 1) * std::numeric_limits<double>::infinity()) {
  constexpr const char* name = "schedule::on_plateau";
  detail::check_above_zero(name, "peak", options.peak);
  detail::check_below_one(name, "factor", options.factor);
  detail::check_at_least(name, "patience", options.patience, 0);
  detail::check_not_negative(name, "threshold", options.threshold);
  if (!options.absolute) detail::check_below_one(name, "threshold", options.threshold);
  detail::check_at_least(name, "cooldown", options.cooldown, 0);
  detail::check_not_negative(name, "end", options.end);
  if (options.end > options.peak)
    detail::fail<ValueError>("{}: end is {}, but must be at most peak, {}", name, options.end, options.peak);
}

double Plateau::report(double metric) {
  const detail::DefaultFloatingPointMode mode;
  ++bad_reports_;
  if (improves_on(best_, metric, options_)) {
    best_ = metric;
    bad_reports_ = 0;
  }
  if (cooldown_left_ > 0) {
    --cooldown_left_;
    bad_reports_ = 0;
  }
  if (bad_reports_ > options_.patience) {
    constexpr double least_reduction = 1e-8;  // PyTorch's
    const double lower = std::max(rate_ * options_.factor, options_.end);
    if (rate_ - lower > least_reduction) rate_ = lower;
    cooldown_left_ = options_.cooldown;
    bad_reports_ = 0;
  }
  return rate_;
}

std::map<std::string, AnyTensor> Plateau::state(const std::string& prefix) const {
  return {{prefix + "learning_rate", detail::number_entry(rate_)},
          {prefix + "best", detail::number_entry(best_)},
          {prefix + "num_bad_epochs", detail::count_entry(bad_reports_)},
          {prefix + "cooldown_counter", detail::count_entry(cooldown_left_)}};
}

void Plateau::restore(std::map<std::string, AnyTensor> state, const std::string& prefix) {
  constexpr const char* name = "Plateau::set_state";
  detail::StateReader reader(name, std::move(state), prefix);
  Plateau restored = *this;
  restored.rate_ = reader.take_number("learning_rate");
  restored.best_ = reader.take_number("best");
  restored.bad_reports_ = reader.take_count("num_bad_epochs");
  restored.cooldown_left_ = reader.take_count("cooldown_counter");
  reader.finish();
  detail::check_not_negative(name, "learning_rate", restored.rate_);
  *this = restored;
}

}  // namespace kiln::schedule
