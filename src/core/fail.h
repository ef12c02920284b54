// Throwing errors whose messages hold shapes, dtypes and numbers.
#pragma once

#include <fmt/core.h>

#include <string>
#include <type_traits>

#include "kiln/detail/scalar.h"
#include "kiln/dtype.h"
#include "kiln/error.h"
#include "kiln/shape.h"

namespace kiln::detail {

using kiln::to_string;

std::string to_string(const Scalar& value);

/// Prepares a value for {fmt}. Numbers and text stay as they are, and anything else goes through `to_string`.
template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::is_convertible_v<const T&, fmt::string_view>) {
    return value;
  } else {
    return to_string(value);
  }
}

/// Throws an `E` with a formatted message, by convention "operation: values: rule".
template <class E, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(
    fmt::format_string<decltype(printable(std::declval<const Args&>()))...> format, const Args&... args) {
  throw E(fmt::format(format, printable(args)...));
}

}  // namespace kiln::detail
