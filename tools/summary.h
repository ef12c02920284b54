// What `inspect --stats` says of a tensor's elements.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <variant>

#include "kiln/any_tensor.h"

namespace kiln::command {

/// An element of any dtype, exactly.
using Number = std::variant<double, std::int64_t, std::uint64_t>;

struct Summary {
  struct Finite {
    Number least;
    Number greatest;
    double mean = 0;
    /// Counts in equal bins from `least` to `greatest`.
    std::array<std::int64_t, 10> histogram = {};
  };

  std::int64_t nans = 0;
  std::int64_t infinities = 0;
  /// Of the finite elements, if there are any.
  std::optional<Finite> finite;
};

/// Reads `x` twice, in bounded memory. Of complex elements it measures the magnitudes.
Summary summarize(const AnyTensor& x);

}  // namespace kiln::command
