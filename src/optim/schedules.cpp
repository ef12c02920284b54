#include "kiln/schedules.h"

#include <cmath>
#include <numbers>

#include "core/fail.h"

namespace kiln::schedule {

Schedule cosine(const DecayOptions& options) {
  if (!(options.peak > 0)) detail::fail<ValueError>("cosine: peak is {}, but must be above 0", options.peak);
  if (options.warmup < 0 || options.steps <= options.warmup) {
    detail::fail<ValueError>("cosine: warmup is {} and steps is {}, but 0 <= warmup < steps must hold", options.warmup,
                             options.steps);
  }
  return [options](std::int64_t step) {
    if (step < 0) detail::fail<ValueError>("cosine: the step is {}, but must be at least 0", step);
    if (step < options.warmup)
      return std::lerp(options.start, options.peak, static_cast<double>(step) / static_cast<double>(options.warmup));
    if (step >= options.steps) return options.end;
    const double done =
        static_cast<double>(step - options.warmup) / static_cast<double>(options.steps - options.warmup);
    return std::lerp(options.end, options.peak, (1 + std::cos(std::numbers::pi * done)) / 2);
  };
}

}  // namespace kiln::schedule
