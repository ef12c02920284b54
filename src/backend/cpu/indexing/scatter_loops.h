// The inner loops of scatter, for each dtype and each way of combining values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backend/cpu/strided/index_range.h"

namespace kiln::detail::cpu {

/// The strides, in elements, along the scattered axis and across it.
struct ScatterStrides {
  std::int64_t along;
  std::int64_t across;
};

/// `width` columns of `length` values each. Values of one column may go to the same element, but values of different
/// columns never do.
struct ScatterTile {
  std::int64_t length;
  std::int64_t width;
  const std::byte* values;
  ScatterStrides value_strides;
  const std::int64_t* indices;
  ScatterStrides index_strides;
  std::byte* out;
  ScatterStrides out_strides;
  IndexRange range;
};

/// Rows of `values` that all go to the same row of the output. `members` holds their indices.
struct ScatterGroup {
  const std::int64_t* members;
  std::int64_t count;
  std::int64_t width;
  const std::byte* values;
  ScatterStrides value_strides;
  /// The row of the output, which is contiguous.
  std::byte* out;
};

/// Values with the same index are added one after another. If there may be more of them than this, f32 values are
/// summed in f64, to limit the rounding error.
inline constexpr std::int64_t max_f32_duplicates = 256;

inline constexpr std::int64_t max_group_width = 1024;

struct ScatterLoops {
  /// Scatters a tile. It returns false if an index is out of range.
  bool (*tile)(const ScatterTile& tile, double* totals);
  void (*group)(const ScatterGroup& group);
  /// Whether `tile` needs `totals`, with room for `range.size * width` elements.
  bool needs_totals;
};

/// The loops for columns in which at most `length` values have the same index.
ScatterLoops scatter_loops(std::optional<Op> combine, DType dtype, std::int64_t length);

}  // namespace kiln::detail::cpu
