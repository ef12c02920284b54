// The inner loop of the search for scales. It rounds spans of values to codes, and sums what least squares needs.
#pragma once

#include <array>
#include <cstdint>

namespace kiln::detail::cpu {

/// The search takes this many values at a time, as 8 spans of 32 or 16 spans of 16.
inline constexpr int search_values = 256;
inline constexpr int most_spans = 16;

using ForEachSpan = std::array<float, most_spans>;

/// The values are stored with one span in each lane. Every sum then has the same order for any size of vector.
struct InterleavedSpans {
  int count;
  /// Value `i` of span `s` is at `i * count + s`.
  alignas(64) std::array<float, search_values> values;
  /// How much the squared error of each value counts.
  alignas(64) std::array<float, search_values> weights;
};

/// The integers that a format's scales multiply.
struct CodeSet {
  float lowest;
  float highest;
  /// Null if every integer in that range is a code. Otherwise, this is the nearest code to each half of a unit from
  /// -128 on, at the index `table_origin + 2 * x`.
  const float* nearest = nullptr;

  static constexpr float table_origin = 256;
};

/// Weighted sums over each span.
struct CodeSums {
  ForEachSpan codes;
  ForEachSpan squared_codes;
  ForEachSpan codes_times_values;
};

/// Adding and then subtracting this rounds a small float to an integer, in the same way on every instruction set.
inline constexpr float integer_rounder = 0x1.8p23F;

/// Gives each value the code nearest to `(value - offset) / scale`, or to 0 if the scale is 0.
using SumCodes = void (*)(const InterleavedSpans& spans, const CodeSet& codes, const ForEachSpan& scales,
                          const ForEachSpan& offsets, CodeSums& sums);

SumCodes sum_codes_kernel(const CodeSet& codes);

}  // namespace kiln::detail::cpu
