// Maps values to signed integer keys that sort in the same order.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace kiln::detail::cpu {

template <class T>
using SortKey = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;

/// Both zeros get the same key, and every NaN gets the highest. It has no branches, so loops over it vectorize.
template <class T>
[[gnu::always_inline]] inline SortKey<T> sort_key(T value) {
  using Limits = std::numeric_limits<SortKey<T>>;
  const auto bits = __builtin_bit_cast(SortKey<T>, value);
  if constexpr (std::is_floating_point_v<T>) {
    constexpr auto infinity = std::bit_cast<SortKey<T>>(std::numeric_limits<T>::infinity());
    const SortKey<T> magnitude = bits & Limits::max();
    const SortKey<T> sign = bits >> Limits::digits;
    return magnitude > infinity ? Limits::max() : (magnitude ^ sign) - sign;
  } else {
    return std::is_signed_v<T> ? bits : bits ^ Limits::min();
  }
}

}  // namespace kiln::detail::cpu
