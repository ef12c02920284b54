// The vector loops that add up rows of floats.
#include "backend/cpu/simd/sum_kernels.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/sum_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t sum_lanes = lanes<float>;

/// The number of vectors that hold a group's partial sums.
template <class T>
constexpr int sum_vectors = sum_lanes / lanes<T>;

template <class T>
void partial_sums(const void* in, std::int64_t groups, std::int64_t length, void* out) {
  for (std::int64_t group = 0; group < groups; ++group) {
    const T* values = static_cast<const T*>(in) + group * length;
    Vector<T> sums[sum_vectors<T>];
    for (Vector<T>& sum : sums) sum = splat(T{0});
    std::int64_t i = 0;
    for (; i + 4 * sum_lanes <= length; i += 4 * sum_lanes) {
      KILN_UNROLLED
      for (int k = 0; k < sum_vectors<T>; ++k) {
        const T* first = values + i + k * lanes<T>;
        sums[k] = sums[k] + ((load(first) + load(first + sum_lanes)) +
                             (load(first + 2 * sum_lanes) + load(first + 3 * sum_lanes)));
      }
    }
    for (; i < length; i += sum_lanes) {
      KILN_UNROLLED
      for (int k = 0; k < sum_vectors<T>; ++k) {
        const std::int64_t at = i + k * lanes<T>;
        if (at + lanes<T> <= length) {
          sums[k] = sums[k] + load(values + at);
        } else if (at < length && (group + 1) * length + lanes<T> <= groups * length) {
          // The next groups follow, so a whole vector can be read.
          const auto is_valid = hn::FirstN(Tag<T>(), static_cast<std::size_t>(length - at));
          sums[k] = sums[k] + hn::IfThenElseZero(is_valid, load(values + at));
        } else if (at < length) {
          sums[k] = sums[k] + load_first(values + at, length - at);
        }
      }
    }
    KILN_UNROLLED
    for (int k = 0; k < sum_vectors<T>; ++k) store<T>(sums[k], static_cast<T*>(out) + group * sum_lanes + k * lanes<T>);
  }
}

#if HWY_TARGET == HWY_SCALAR

template <class T>
void totals(const void* in, std::int64_t groups, void* out) {
  std::copy_n(static_cast<const T*>(in), groups, static_cast<T*>(out));
}

#else

/// Within each 128 bits, adds the lower half of the lanes of `a` and `b` to the upper half, and interleaves the sums.
template <class Lane, class V>
HWY_INLINE V fold_pair(V a, V b) {
  const Tag<Lane> tag;
  const hn::DFromV<V> own;
  return hn::BitCast(own, hn::InterleaveLower(tag, hn::BitCast(tag, a), hn::BitCast(tag, b))) +
         hn::BitCast(own, hn::InterleaveUpper(tag, hn::BitCast(tag, a), hn::BitCast(tag, b)));
}

/// Adds the halves of a vector until 128 bits are left, and stores those.
template <class D>
HWY_INLINE void store_folded(D tag, hn::Vec<D> sums, hn::TFromD<D>* to) {
  if constexpr (hn::MaxLanes(D()) * sizeof(*to) > 16) {
    const hn::Half<D> half;
    store_folded(half, hn::LowerHalf(half, sums) + hn::UpperHalf(half, sums), to);
  } else {
    hn::StoreU(sums, tag, to);
  }
}

/// Adds up as many groups at once as 128 bits have lanes, which takes a third of the shuffles.
template <class T>
void totals(const void* in, std::int64_t groups, void* out) {
  constexpr std::int64_t together = 16 / sizeof(T);
  const auto add_up = [](const T* first, std::int64_t last, T* to) HWY_ATTR {
    const auto sums = [&](std::int64_t group) HWY_ATTR {
      const T* own = first + HWY_MIN(group, last) * sum_lanes;
      return sum_vectors<T> == 1 ? load(own) : load(own) + load(own + lanes<T>);
    };
    if constexpr (sizeof(T) == 4) {
      store_folded(Tag<T>(), fold_pair<double>(fold_pair<T>(sums(0), sums(1)), fold_pair<T>(sums(2), sums(3))), to);
    } else {
      store_folded(Tag<T>(), fold_pair<T>(sums(0), sums(1)), to);
    }
  };
  const auto* partial = static_cast<const T*>(in);
  std::int64_t group = 0;
  for (; group + together <= groups; group += together) {
    add_up(partial + group * sum_lanes, together - 1, static_cast<T*>(out) + group);
  }
  if (group == groups) return;
  T rest[together];
  add_up(partial + group * sum_lanes, groups - group - 1, rest);
  for (std::int64_t i = 0; i < together - 1; ++i) {
    if (group + i < groups) static_cast<T*>(out)[group + i] = rest[i];
  }
}

#endif

template <class T>
bool finish_sums(void* sums, std::int64_t count, double divisor) {
  auto* values = static_cast<T*>(sums);
  const auto by = static_cast<T>(divisor);
  // The difference of a value and itself is NaN unless the value is finite.
  Vector<T> differences = splat(T{0});
  std::int64_t i = 0;
  for (; i + lanes<T> <= count; i += lanes<T>) {
    const Vector<T> x = load(values + i) + splat(T{0});
    differences = hn::Or(differences, hn::Sub(x, load(values + i)));
    store<T>(by != 1 ? x / splat(by) : x, values + i);
  }
  bool is_finite = hn::AllFalse(Tag<T>(), hn::IsNaN(differences));
  for (; i < count; ++i) {
    is_finite = is_finite && std::isfinite(values[i]);
    values[i] += 0;
    if (by != 1) values[i] /= by;
  }
  return is_finite;
}

template <class T>
constexpr SumKernels sum_kernels_of = {sum_lanes, 32 * 4 * sum_lanes, partial_sums<T>, totals<T>, finish_sums<T>};

const SumKernels* choose_sum_kernels(DType dtype) {
  return dtype == DType::f32 ? &sum_kernels_of<float> : &sum_kernels_of<double>;
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_sum_kernels);

const SumKernels& sum_kernels(DType dtype) { return *HWY_DYNAMIC_DISPATCH(choose_sum_kernels)(dtype); }

}  // namespace kiln::detail::cpu
#endif
