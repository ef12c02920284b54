// Products of f32 activations [rows, depth] with a quantized weight [columns, depth], in int8 arithmetic. Each row of
// the weight gives one column of the result, so this folder calls it a *column*.
//
// The activations are quantized to int8 in *groups* of 32, each with its own scale. Their few outliers stay in f32
// (outliers-inl.h). A weight is an unsigned *level*, which is its integer code plus the format's bias. A *span* is a
// block or sub-block of 16 or 32 weights that share one scale. The products within a span are summed exactly in
// integers (int8_dot-inl.h), and that sum is scaled and added in f32 (span_arithmetic-inl.h).
//
// linear.cpp divides a product among threads, and chooses one of two kernels:
//
// - GEMV, for one row or a few (gemv-inl.h), multiplies the weights as it decodes them.
// - GEMM, for more rows (gemm-inl.h), first decodes the weights into panels.
//
// In both, each lane of a vector is a column, and block_readers-inl.h decodes the stored blocks into that form.
//
// int8_gemm.cpp has the exact product for activations that are int8 already.
//
// encoders/ quantizes to GGUF's block formats. decode.cpp and unpack_kernels.cpp dequantize.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/quantization/scheme.h"

namespace kiln::detail::cpu {

/// Weights in the common form that every format unpacks to: one byte for each level, and a scale and a shift for each
/// span.
struct UnpackedWeights {
  std::uint8_t* levels;
  float* scales;
  /// A shift is the span's offset if the format has offsets, and else its zero point: the level that stands for zero.
  float* shifts;
};

/// Columns of the weight in their stored format.
struct PackedColumns {
  const std::byte* bytes;
  std::int64_t stride;
  /// The number of bytes in one column.
  std::int64_t length;
  /// For a format that stores no scales in its blocks: the scales and shifts as in `UnpackedWeights`, `spans` of each
  /// for a column. Both arrays must be followed by 16 readable values.
  const float* scales = nullptr;
  const float* shifts = nullptr;
  std::int64_t spans = 0;
};

/// The columns of one call of GEMV: those from `begin` to `end`, and those `apart` further on, as far as they are below
/// `count`. Memory delivers two distant runs faster than one.
struct GemvRange {
  /// The first three members are multiples of this, which is half of the widest vector.
  static constexpr std::int64_t unit = 8;

  std::int64_t begin;
  std::int64_t end;
  std::int64_t apart;
  std::int64_t count;
};

/// Memory that will be needed next, and how many bytes of it to prefetch while one group is multiplied.
struct PrefetchRange {
  const std::byte* bytes;
  std::int64_t bytes_per_group;
};

/// Says which activations of a group are quantized to int8, and which are outliers that stay in f32.
struct GroupSplit {
  /// The values whose magnitudes are in (`lower_bound`, `largest`] are quantized.
  float lower_bound;
  float largest;
  /// A mask with a bit for each of the other activations that is not zero.
  std::uint32_t outliers;
};

/// The most rows that one call of the GEMM kernel takes. Their sums fill a quarter of L1.
inline constexpr std::int64_t max_panel_rows = 64;

/// Rows of activations, with the `GroupSplit` of each group as [rows, groups].
struct SplitRows {
  const float* values;
  std::int64_t row_stride;
  std::int64_t rows;
  std::int64_t depth;
  const GroupSplit* splits;
};

/// An outlier for the GEMM kernel.
struct PanelOutlier {
  /// Where the kernel finds its weight, among the levels of its pair of groups or among their decoded values.
  std::uint16_t weight;
  /// The number of its span in that pair.
  std::uint8_t span;
  std::uint8_t row;
  float value;
};

/// Where outliers are many, the GEMM kernel takes them in runs of this many from one row, which are padded.
inline constexpr int outlier_run = 4;

/// The outliers of some rows in the order of their pairs of groups, and for each pair the index after its last one. The
/// list needs room for `outlier_run - 1` more for each row and pair that has any.
struct PanelOutliers {
  PanelOutlier* list;
  std::int64_t* ends;
};

/// Rows of activations as `quantize_rows` leaves them.
struct QuantizedRows {
  const std::byte* groups;
  PanelOutliers outliers;
  std::int64_t rows;
};

/// The place in the result of the first `count` columns of a panel.
struct OutputColumns {
  float* first;
  std::int64_t row_stride;
  std::int64_t count;
};

/// The kernels for one format. They quantize the activations into layouts that only they know, so callers only get
/// sizes.
struct QuantizedProductKernels {
  /// Writes the `GroupSplit` of each group of a row, and returns the number of outliers.
  std::int64_t (*find_outliers)(const float* row, std::int64_t depth, GroupSplit* splits) = nullptr;

  /// For GEMV, a row is quantized into *steps* of this many groups and `step_bytes` bytes each.
  std::int64_t step_groups = 0;
  std::int64_t step_bytes = 0;
  /// The steps point into the buffer `outliers`, which needs this many bytes for each outlier.
  std::int64_t outlier_bytes = 0;
  void (*quantize_row)(const float* row, std::int64_t depth, const GroupSplit* splits, int bias, std::byte* steps,
                       std::byte* outliers) = nullptr;
  /// The GEMV kernel, for one quantized row. It is null on a target without vectors.
  void (*gemv)(const std::byte* steps, const PackedColumns& weights, const GemvRange& range, float* out) = nullptr;

  std::int64_t panel_width = 0;
  /// For GEMM, the quantized rows take this many bytes for each group of each row.
  std::int64_t group_bytes = 0;
  void (*quantize_rows)(const SplitRows& x, int bias, std::byte* quantized, const PanelOutliers& outliers) = nullptr;
  /// Makes half of a panel, whose columns are interleaved: four levels at a time, and one scale or shift at a time. It
  /// is null for a format without blocks, and on a target without vectors.
  void (*decode_columns)(const PackedColumns& weights, std::int64_t count, const UnpackedWeights& half) = nullptr;
  /// These do the same for columns that have been unpacked. `stride` and `words` count four bytes as one.
  void (*interleave_levels)(const void* columns, std::int64_t stride, std::int64_t words, void* panel) = nullptr;
  void (*interleave_scales)(const void* columns, std::int64_t stride, std::int64_t words, void* panel) = nullptr;
  /// The GEMM kernel. Three bytes past the end of the panel's levels must be readable.
  void (*multiply_panel)(const QuantizedRows& x, const UnpackedWeights& panel, std::int64_t groups,
                         const PrefetchRange& prefetch_range, const OutputColumns& out) = nullptr;
};

QuantizedProductKernels quantized_product_kernels(const SchemeFormat& format, std::int64_t span);

}  // namespace kiln::detail::cpu
