// The inner loops of scatter, for each dtype and way of combining.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backend/cpu/strided/index_range.h"

namespace kiln::detail::cpu {

/// Steps, in elements, along the scattered axis and across it.
struct ScatterSteps {
  std::int64_t along;
  std::int64_t across;
};

/// `width` lanes of `length` values. Those of one lane may meet; those of different lanes never do.
struct ScatterPatch {
  std::int64_t length;
  std::int64_t width;
  const std::byte* values;
  ScatterSteps value_steps;
  const std::int64_t* indices;
  ScatterSteps index_steps;
  std::byte* out;
  ScatterSteps out_steps;
  IndexRange range;
};

/// The rows `members` of `values`, all of which go to one row.
struct ScatterGroup {
  const std::int64_t* members;
  std::int64_t count;
  std::int64_t width;
  const std::byte* values;
  ScatterSteps value_steps;
  /// Adjacent elements.
  std::byte* out;
};

/// Values with the same index add up in one chain, so one that is longer than this is summed in f64.
inline constexpr std::int64_t short_chain = 256;

inline constexpr std::int64_t widest_scatter_group = 1024;

struct ScatterLoops {
  /// False if an index is out of range.
  bool (*patch)(const ScatterPatch& patch, double* totals);
  void (*group)(const ScatterGroup& group);
  /// `patch` needs `totals`, with room for `range.size * width` of them.
  bool needs_totals;
};

/// For lanes in which up to `length` values have the same index.
ScatterLoops scatter_loops(std::optional<Op> combine, DType dtype, std::int64_t length);

}  // namespace kiln::detail::cpu
