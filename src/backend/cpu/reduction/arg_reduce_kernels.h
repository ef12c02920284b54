// The inner loops of argmax and argmin.
#pragma once

#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail::cpu {

struct LocateKernels {
  /// For each row of a contiguous matrix, the first place of its entry in `bests`, which it holds. NaN matches NaN.
  void (*find)(const void* values, std::int64_t rows, std::int64_t columns, const void* bests, std::int64_t* places);
  /// Where a row of such a matrix beats `bests`, puts its value there, and its number from `first` on in `places`.
  void (*challenge)(const void* values, std::int64_t rows, std::int64_t columns, std::int64_t first, void* bests,
                    std::int64_t* places);
};

/// For the dtypes that `Backend::reduce` takes.
LocateKernels locate_kernels(bool largest, DType dtype);

/// Whether `value` replaces `best`, which came earlier. The first NaN beats everything.
template <class T>
[[gnu::always_inline]] inline bool beats_earlier(bool largest, T value, T best) {
  const bool holds = largest ? value <= best : value >= best;
  return !holds & (best == best);  // NOLINT(misc-redundant-expression, readability-implicit-bool-conversion): no branch
}

}  // namespace kiln::detail::cpu
