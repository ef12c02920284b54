// The inner loops of sorting and top-k.
#pragma once

#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// The most words that `sort_few` takes. Its time is quadratic, but it never mispredicts a branch.
inline constexpr std::int64_t few_words = 64;

/// Sorts distinct words.
using SortFewKernel = void (*)(std::uint64_t* words, std::int64_t count);
SortFewKernel sort_few_kernel();

/// For f32, f64, i64 or u64, and their `SortKey`.
struct KeyKernels {
  /// Writes the key of each value, with its bits inverted if `descending`.
  void (*encode)(const void* values, std::int64_t count, bool descending, void* keys);
  /// Writes, in rising order, places among which are those of the `wanted` lowest keys, and returns their number. That
  /// is seldom much more than `wanted`, which is at most an eighth of `count`. `spare` has room for `count` keys.
  std::int64_t (*shortlist)(const void* keys, std::int64_t count, std::int64_t wanted, void* spare,
                            std::int64_t* indices);
};
KeyKernels key_kernels(DType dtype);

}  // namespace kiln::detail::cpu
