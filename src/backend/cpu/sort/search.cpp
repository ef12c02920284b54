// Binary search in sorted rows, for `searchsorted`.
#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/sort/sort_key.h"
#include "backend/cpu/strided/elements.h"

namespace kiln::detail::cpu {
namespace {

/// This many searches run in lockstep and without branches, so that their cache misses overlap.
constexpr std::int64_t searches_together = 16;

template <class T>
void bisect_together(const T* sorted, std::int64_t length, const T* values, std::int64_t count, bool right,
                     std::int64_t* out) {
  SortKey<T> keys[searches_together];
  std::int64_t indices[searches_together] = {};
  for (std::int64_t i = 0; i < count; ++i) keys[i] = sort_key(values[i]);
  const auto is_before = [&](std::int64_t index, SortKey<T> key) {
    const SortKey<T> found = sort_key(sorted[index]);
    return std::int64_t{right ? found <= key : found < key};
  };
  for (; length > 1; length -= length / 2) {
    const std::int64_t half = length / 2;
    for (std::int64_t i = 0; i < count; ++i) indices[i] += half & -is_before(indices[i] + half - 1, keys[i]);
  }
  for (std::int64_t i = 0; i < count; ++i) out[i] = indices[i] + is_before(indices[i], keys[i]);
}

}  // namespace

void CpuBackend::search(const Rows& sorted, const Rows& values, bool right, std::byte* out) {
  visit_wide_dtype(sorted.dtype, [&]<class T>(std::type_identity<T>) {
    parallel_ranges(values.count * values.length, 512, [&](std::int64_t first, std::int64_t end) {
      while (first < end) {
        const std::int64_t row = first / values.length;
        const std::int64_t count = std::min({searches_together, end - first, (row + 1) * values.length - first});
        bisect_together(reinterpret_cast<const T*>(sorted.data) + row * sorted.length, sorted.length,
                        reinterpret_cast<const T*>(values.data) + first, count, right,
                        reinterpret_cast<std::int64_t*>(out) + first);
        first += count;
      }
    });
  });
}

}  // namespace kiln::detail::cpu
