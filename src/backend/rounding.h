// Division and rounding upwards, for integers that are not negative.
#pragma once

#include <cstdint>

namespace kiln::detail {

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace kiln::detail
