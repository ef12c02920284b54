// What the two forms of GEMV share: widening loads, and the division of the vectors. Included once for each target.
#if defined(KILN_GEMV_LOADS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_GEMV_LOADS_INL_H
#undef KILN_GEMV_LOADS_INL_H
#else
#define KILN_GEMV_LOADS_INL_H
#endif

#include <cstring>
#include <type_traits>

#include "backend/cpu/simd/loops-inl.h"
#include "backend/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Two elements of a matrix of bf16, which are loaded as one lane.
struct StoredPair {
  std::uint16_t halves[2];
};

template <class T, class Stored>
HWY_INLINE Vector<T> read_stored(const Stored* from, AllLanes<T> /*part*/) {
  if constexpr (std::is_same_v<Stored, T>) {
    return load(from);
  } else if constexpr (std::is_same_v<Stored, StoredPair>) {
    Vector<T> pairs = splat(T{0});
    std::memcpy(&pairs.raw, from, sizeof(T) * lanes<T>);
    return pairs;
  } else if constexpr (std::is_same_v<Stored, hwy::float16_t>) {
    return hn::PromoteTo(Tag<T>(), hn::LoadU(hn::Rebind<Stored, Tag<T>>(), from));
  } else {
    const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, Tag<T>>(), reinterpret_cast<const std::uint16_t*>(from));
    return hn::BitCast(Tag<T>(), hn::ShiftLeft<16>(hn::PromoteTo(Tag<std::uint32_t>(), bits)));
  }
}

template <class T, class Stored>
HWY_INLINE Vector<T> read_stored(const Stored* from, FirstLanes<T> part) {
  if constexpr (std::is_same_v<Stored, T>) {
    return part.read(from);
  } else {
    Stored padded[lanes<T>] = {};
    KILN_UNROLLED
    for (std::int64_t i = 0; i < lanes<T>; ++i) {
      if (i < part.count) padded[i] = from[i];
    }
    return read_stored<T>(padded, AllLanes<T>());
  }
}

/// Divides `items` into the fewest groups of at most `most`, whose sizes differ by at most one.
struct EvenGroups {
  HWY_INLINE EvenGroups(std::int64_t items, std::int64_t most)
      : count(ceil_div(items, most)), least(items / count), larger(items % count) {}

  HWY_INLINE std::int64_t size(std::int64_t group) const { return least + (group < larger ? 1 : 0); }

  std::int64_t count;
  std::int64_t least;
  std::int64_t larger;
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
