// Checks of the numbers among the options of optimizers and schedules. Each throws `ValueError`, also for NaN.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "core/fail.h"

namespace kiln::detail {

inline void check_not_negative(std::string_view owner, const char* name, double value) {
  if (value < 0 || !std::isfinite(value))
    fail<ValueError>("{}: {} is {}, but must be finite and at least 0", owner, name, value);
}

inline void check_above_zero(std::string_view owner, const char* name, double value) {
  if (value <= 0 || !std::isfinite(value))
    fail<ValueError>("{}: {} is {}, but must be finite and above 0", owner, name, value);
}

inline void check_below_one(std::string_view owner, const char* name, double value) {
  if (!(value >= 0 && value < 1))
    fail<ValueError>("{}: {} is {}, but must be at least 0 and below 1", owner, name, value);
}

inline void check_fraction(std::string_view owner, const char* name, double value) {
  if (!(value >= 0 && value <= 1)) fail<ValueError>("{}: {} is {}, but must be from 0 to 1", owner, name, value);
}

inline void check_at_least(std::string_view owner, const char* name, std::int64_t value, std::int64_t least) {
  if (value < least) fail<ValueError>("{}: {} is {}, but must be at least {}", owner, name, value, least);
}

}  // namespace kiln::detail
