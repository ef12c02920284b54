// The inner loops of products with quantized weights. A *column* of the result has a row of the weight to itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/quantization/scheme.h"

namespace kiln::detail::cpu {

/// Weights in the one form that all formats unpack to: a byte for each level, and two numbers for each span.
struct UnpackedWeights {
  std::uint8_t* levels;
  float* scales;
  /// The offset if the format has them, and else the level that stands for zero.
  float* shifts;
};

/// Columns as they are stored.
struct PackedColumns {
  const std::byte* bytes;
  std::int64_t stride;
  /// The bytes of one.
  std::int64_t length;
  /// If the format does not hold them: the numbers of `UnpackedWeights`, `spans` for each column, and 16 more that are
  /// finite.
  const float* scales;
  const float* shifts;
  std::int64_t spans;
};

/// Memory that will be needed next, to be prefetched at this pace.
struct Upcoming {
  const std::byte* bytes;
  std::int64_t for_each_group;
};

/// Which activations of a group are rounded to int8, and which are outliers that stay in f32.
struct GroupSplit {
  /// The magnitudes above `lower_bound` and up to `largest` are rounded.
  float lower_bound;
  float largest;
  /// A bit for each other activation that is not zero.
  std::uint32_t outliers;
};

/// The kernels for panels take at most this many rows at once. Their sums take a quarter of L1.
inline constexpr std::int64_t most_panel_rows = 64;

/// Rows of activations, with the splits of their groups as [rows, groups].
struct SplitRows {
  const float* values;
  std::int64_t row_stride;
  std::int64_t rows;
  std::int64_t depth;
  const GroupSplit* splits;
};

/// An outlier, with the places in a panel of its first level and of its row's first sum.
struct PanelOutlier {
  std::int64_t level;
  std::int32_t sum;
  float value;
};

/// Activations are rounded into layouts that only the kernels know.
struct QuantizedProductKernels {
  /// Splits each group of a row, and returns the number of outliers.
  std::int64_t (*find_outliers)(const float* row, std::int64_t depth, GroupSplit* splits) = nullptr;

  /// A single row is rounded to whole steps of this many groups.
  std::int64_t step_groups = 0;
  std::int64_t step_bytes = 0;
  /// The steps point into `outliers`, which must have this many bytes for each outlier.
  std::int64_t outlier_bytes = 0;
  void (*round_row)(const float* row, std::int64_t depth, const GroupSplit* splits, std::byte* steps,
                    std::byte* outliers) = nullptr;
  /// Null for some formats and targets.
  void (*dot)(const std::byte* steps, const PackedColumns& weights, std::int64_t columns, float* out) = nullptr;

  std::int64_t panel_width = 0;
  /// For each group of each row.
  std::int64_t group_bytes = 0;
  void (*round_rows)(const SplitRows& x, std::byte* rounded, PanelOutlier* outliers) = nullptr;
  /// In `panel`, the columns alternate: by four levels, and by one number. Three bytes beyond its levels must be
  /// readable. `sums` becomes [rows, panel_width].
  void (*multiply_panel)(const std::byte* rounded, std::span<const PanelOutlier> outliers, std::int64_t rows,
                         const UnpackedWeights& panel, std::int64_t groups, const Upcoming& upcoming,
                         float* sums) = nullptr;
};

QuantizedProductKernels quantized_product_kernels(const SchemeFormat& format, std::int64_t span);

}  // namespace kiln::detail::cpu
