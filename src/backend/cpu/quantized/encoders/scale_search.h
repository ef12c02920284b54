// Searches for the scales and offsets with which a block's codes come closest to its values.
#pragma once

#include <array>

#include "backend/cpu/quantized/encoders/rounding_kernels.h"

namespace kiln::detail::cpu {

/// `count` evenly spaced numbers from `first` to `last`.
struct Trials {
  float first;
  float last;
  int count;

  float operator[](int i) const {
    return first + (last - first) * static_cast<float>(i) / static_cast<float>(count - 1);
  }
};

/// What a format can store, and where to look for the best of that.
struct SearchPlan {
  /// The number of values that share a scale, which is 16 or 32.
  int span;
  CodeSet codes;
  bool has_offsets;
  /// The range of the integers that multiply a block's f16 units to give the scales and the negated offsets.
  int lowest_multiple;
  int highest_multiple;
  /// How far beyond the outermost code a span's extreme value is placed, in units of its scale. With offsets, the
  /// search tries every pair of these for the two ends.
  Trials overshoots;
};

/// A block of 256 values. The scale of span `s` is `scale_unit * scales[s]`, and its offset is
/// `-offset_unit * offsets[s]`.
struct SearchedBlock {
  /// These are values of f16, or infinite if the block's values are too large for that.
  float scale_unit;
  float offset_unit;
  std::array<int, most_spans> scales = {};
  std::array<int, most_spans> offsets = {};
};

/// These take `search_values` finite values.
SearchedBlock search_block(const float* values, const SearchPlan& plan);
/// This is for a format without offsets, in which each span of 32 has a scale of its own.
ForEachSpan search_scales(const float* values, const SearchPlan& plan);

}  // namespace kiln::detail::cpu
