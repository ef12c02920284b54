// The inner loops of sorting and top-k.
#pragma once

#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// The most words that `rank_sort` takes. Its time is quadratic, but it never mispredicts a branch.
inline constexpr std::int64_t rank_sort_limit = 64;

/// Sorts distinct words, by counting for each one how many are smaller.
using RankSortKernel = void (*)(std::uint64_t* words, std::int64_t count);
RankSortKernel rank_sort_kernel();

/// The kernels for one dtype (f32, f64, i64 or u64) and its `SortKey`.
struct KeyKernels {
  /// Writes the key of each value. The key's bits are inverted if `descending`.
  void (*encode)(const void* values, std::int64_t count, bool descending, void* keys);
  /// Writes, in increasing order, a set of indices that includes those of the `wanted` lowest keys, and returns its
  /// size. That is seldom much more than `wanted`, which must be at most an eighth of `count`. `spare` needs room for
  /// `count` keys.
  std::int64_t (*select_candidates)(const void* keys, std::int64_t count, std::int64_t wanted, void* spare,
                                    std::int64_t* indices);
};
KeyKernels key_kernels(DType dtype);

}  // namespace kiln::detail::cpu
