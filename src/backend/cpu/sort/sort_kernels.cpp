// The vector loops that make sort keys, sort short rows, and select the candidates for top-k.
#include "backend/cpu/sort/sort_kernels.h"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "backend/cpu/simd/highway_config.h"
#include "backend/cpu/sort/sort_key.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/sort/sort_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// Counts the `keys` that are below `bound`. The keys must be padded to whole vectors.
template <class Key>
HWY_INLINE std::int64_t count_below(const Key* keys, std::int64_t count, Key bound) {
  std::size_t below = 0;
  for (std::int64_t i = 0; i < count; i += lanes<Key>) {
    below += hn::CountTrue(Tag<Key>(), hn::Lt(load(keys + i), splat(bound)));
  }
  return static_cast<std::int64_t>(below);
}

void rank_sort(std::uint64_t* words, std::int64_t count) {
  using Key = std::int64_t;
  Key keys[rank_sort_limit + lanes<Key>];
  store<Key>(splat(std::numeric_limits<Key>::max()), keys + count);
  for (std::int64_t i = 0; i < count; ++i) keys[i] = sort_key(words[i]);
  for (std::int64_t i = 0; i < count; ++i) {
    words[count_below(keys, count, keys[i])] = static_cast<std::uint64_t>(keys[i] ^ std::numeric_limits<Key>::min());
  }
}

template <class T>
void encode_keys(const void* values, std::int64_t count, bool descending, void* keys) {
  const SortKey<T> inversion = descending ? -1 : 0;
  KILN_INDEPENDENT
  for (std::int64_t i = 0; i < count; ++i) {
    static_cast<SortKey<T>*>(keys)[i] = sort_key(static_cast<const T*>(values)[i]) ^ inversion;
  }
}

/// Returns the key that sorting would put at index `rank`. The keys must fill whole vectors, and may be reordered.
template <class Key>
Key key_of_rank(Key* keys, std::int64_t count, std::int64_t rank) {
  if (count > rank_sort_limit) {
    std::nth_element(keys, keys + rank, keys + count);
    return keys[rank];
  }
  Key best = std::numeric_limits<Key>::min();
  for (std::int64_t i = 0; i < count; ++i) {
    const Key mask = count_below(keys, count, keys[i]) <= rank ? -1 : 0;
    best = HWY_MAX(best, (keys[i] & mask) | (std::numeric_limits<Key>::min() & ~mask));
  }
  return best;
}

/// Deals the keys round-robin into about `2 * wanted` groups, and takes the minimum of each. The `wanted`-th lowest of
/// those minima is a bound: at least `wanted` keys are at or below it, and usually few others are. Dealing puts
/// neighbours into different groups, so that this also holds for sorted input.
template <class Key>
std::int64_t select_candidates(const void* all, std::int64_t count, std::int64_t wanted, void* spare,
                               std::int64_t* indices) {
  constexpr std::int64_t width = lanes<Key>;
  const auto* keys = static_cast<const Key*>(all);
  auto* lowest = static_cast<Key*>(spare);
  const std::int64_t groups = (2 * wanted + width - 1) / width * width;
  Key bound = std::numeric_limits<Key>::max();
  if (groups <= count) {
    for (std::int64_t group = 0; group < groups; group += width) {
      Vector<Key> low = load(keys + group);
      for (std::int64_t i = group + groups; i + width <= count; i += groups) low = hn::Min(low, load(keys + i));
      store<Key>(low, lowest + group);
    }
    bound = key_of_rank(lowest, groups, wanted - 1);
  }

  // Among the keys that equal the bound, only the first `wanted` can be needed.
  std::int64_t found = 0;
  std::int64_t ties = 0;
  const auto consider = [&](std::int64_t index) {
    indices[found] = index;
    ties += keys[index] == bound ? 1 : 0;
    found += keys[index] < bound || (keys[index] == bound && ties <= wanted) ? 1 : 0;
  };
  constexpr std::int64_t block = 64;
  std::int64_t start = 0;
  for (; start + block <= count; start += block) {
    std::uint64_t hits = 0;
    for (std::int64_t i = 0; i < block; i += width) {
      const Vector<Key> some = load(keys + start + i);
      std::uint8_t bits[8] = {};
      hn::StoreMaskBits(Tag<Key>(), ties < wanted ? hn::Not(hn::Lt(splat(bound), some)) : hn::Lt(some, splat(bound)),
                        bits);
      hits |= (std::uint64_t{bits[0]} | std::uint64_t{bits[1]} << 8) << i;
    }
    for (; hits != 0; hits &= hits - 1) consider(start + __builtin_ctzll(hits));
  }
  for (; start < count; ++start) consider(start);
  return found;
}

RankSortKernel choose_rank_sort_kernel() { return rank_sort; }

KeyKernels choose_key_kernels(DType dtype) {
  if (dtype == DType::f32) return {encode_keys<float>, select_candidates<std::int32_t>};
  if (dtype == DType::f64) return {encode_keys<double>, select_candidates<std::int64_t>};
  return {dtype == DType::i64 ? encode_keys<std::int64_t> : encode_keys<std::uint64_t>,
          select_candidates<std::int64_t>};
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_rank_sort_kernel);
HWY_EXPORT(choose_key_kernels);

RankSortKernel rank_sort_kernel() { return HWY_DYNAMIC_DISPATCH(choose_rank_sort_kernel)(); }

KeyKernels key_kernels(DType dtype) { return HWY_DYNAMIC_DISPATCH(choose_key_kernels)(dtype); }

}  // namespace kiln::detail::cpu
#endif
