// Binary search in sorted rows, for `searchsorted`.
#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/sort/sort_key.h"
#include "backend/cpu/strided/elements.h"

namespace kiln::detail::cpu {
namespace {

/// This many searches run in lockstep and without branches, so that their cache misses overlap.
constexpr std::int64_t searches_together = 16;

/// A choice without a branch. Clang would make one of it, unless it is told not to.
[[gnu::always_inline]] inline std::int64_t moved_if(bool condition, std::int64_t index, std::int64_t step) {
#if __has_builtin(__builtin_unpredictable)
  return __builtin_unpredictable(condition) ? index + step : index;
#else
  return condition ? index + step : index;
#endif
}

/// `sorted` holds values like the others, or their keys, which are their own keys.
template <bool Right, class Sorted, class T>
void bisect_together(const Sorted* sorted, std::int64_t length, const T* values, std::int64_t count,
                     std::int64_t* out) {
  SortKey<T> keys[searches_together] = {};
  std::int64_t indices[searches_together] = {};
  for (std::int64_t i = 0; i < count; ++i) keys[i] = sort_key(values[i]);
  const auto advanced = [&](std::int64_t i, std::int64_t step) {
    const SortKey<T> found = sort_key(sorted[indices[i] + step - 1]);
    return moved_if(Right ? found <= keys[i] : found < keys[i], indices[i], step);
  };
  for (; length > 1; length -= length / 2) {
    if (count == searches_together) {
#pragma GCC unroll 16
      for (std::int64_t i = 0; i < searches_together; ++i) indices[i] = advanced(i, length / 2);
    } else {
      for (std::int64_t i = 0; i < count; ++i) indices[i] = advanced(i, length / 2);
    }
  }
  for (std::int64_t i = 0; i < count; ++i) out[i] = advanced(i, 1);
}

template <class T, class Sorted>
void search_rows(const Sorted* sorted, std::int64_t length, const Rows& values, bool right, std::int64_t* out) {
  const auto bisect = right ? bisect_together<true, Sorted, T> : bisect_together<false, Sorted, T>;
  parallel_ranges(values.count * values.length, 512, [&](std::int64_t first, std::int64_t end) {
    while (first < end) {
      const std::int64_t row = first / values.length;
      const std::int64_t count = std::min({searches_together, end - first, (row + 1) * values.length - first});
      bisect(sorted + row * length, length, reinterpret_cast<const T*>(values.data) + first, count, out + first);
      first += count;
    }
  });
}

}  // namespace

void CpuBackend::search(const Rows& sorted, const Rows& values, bool right, std::byte* out) {
  auto* indices = reinterpret_cast<std::int64_t*>(out);
  visit_wide_dtype(sorted.dtype, [&]<class T>(std::type_identity<T>) {
    const auto* rows = reinterpret_cast<const T*>(sorted.data);
    if constexpr (std::is_floating_point_v<T>) {
      // A float's key costs more than a step of the search, so rows that are searched often get theirs beforehand.
      if (values.length >= sorted.length) {
        const Scratch<SortKey<T>> keys(sorted.count * sorted.length);
        std::transform(rows, rows + sorted.count * sorted.length, keys.data(), [](T value) { return sort_key(value); });
        return search_rows<T>(keys.data(), sorted.length, values, right, indices);
      }
    }
    search_rows<T>(rows, sorted.length, values, right, indices);
  });
}

}  // namespace kiln::detail::cpu
