// The inner loops of resizing, which resize.cpp divides among threads.
//
// They read the input in place, and only the rows that the taps name. Weighted sums are computed for as many rows of
// the result as a vector has lanes. First the input's rows are summed, with vectors along them. These sums are
// transposed so that each lane holds one row, for along a row each tap would need a gather. Then the columns are summed
// and transposed back. The nearest modes copy pixels with byte shuffles.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/pooling.h"
#include "core/shape/layout.h"

namespace kiln::detail::cpu {

/// The arguments of resizing. A *line* is a row of the result in one of the input's planes, with all of that plane's
/// channels. Lines are numbered plane by plane.
struct ResizeJob {
  Resize problem;
  const std::byte* input;
  /// The position of each plane's first element.
  Layout planes;
  std::int64_t row_stride;
  /// How many channels are interleaved in a plane.
  std::int64_t channels;
  std::byte* out;

  std::int64_t row_length() const { return problem.across.entries * channels; }

  /// The position in the result of one channel of a line.
  std::int64_t result_position(std::int64_t line, std::int64_t channel) const {
    const std::int64_t rows = problem.down.points;
    return ((line / rows * channels + channel) * rows + line % rows) * problem.across.points;
  }
};

/// A tap along a row. `offset` is that of its entry among the transposed sums, in floats. Where the weight is zero it
/// points just past them, for zeros are kept there.
struct ColumnTap {
  std::int32_t offset;
  float weight;
};

/// This many columns of the result are summed at once. Their taps are stored as [groups, taps, resized_column_group].
inline constexpr std::int64_t resized_column_group = 4;

inline constexpr std::int64_t shuffle_bytes = 16;

/// Makes each `shuffle_bytes` of a result's row of `windows` times as many consecutive bytes of the input's. The last
/// such block ends with the row, and so may overlap the one before it.
struct RowShuffle {
  std::int64_t windows;
  /// The first byte that each block reads.
  const std::int64_t* starts;
  /// [blocks, windows, shuffle_bytes]: the byte's index in the window, or 0x80 if it comes from another.
  const std::uint8_t* indices;
};

struct ResizeKernels {
  std::int64_t lanes;
  /// Computes the lines in [begin, end), in f32 or u8.
  void (*sum_lines)(const ResizeJob& job, const ColumnTap* columns, std::int64_t begin, std::int64_t end);
  /// The same for planes of one channel in f32 that keep their width.
  void (*sum_rows)(const ResizeJob& job, std::int64_t begin, std::int64_t end);
  /// Writes a row of `bytes` bytes. It is null on a target without vectors.
  void (*shuffle_row)(const RowShuffle& shuffle, const std::byte* from, std::byte* to, std::int64_t bytes);
};

ResizeKernels resize_kernels();

}  // namespace kiln::detail::cpu
