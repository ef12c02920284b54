// The vector loops of argmax and argmin.
#include "backend/cpu/reduction/arg_reduce_kernels.h"

#include <cstdint>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/reduction/arg_reduce_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// A row's best value is NaN exactly if the row holds one, so any NaN matches.
template <class T>
HWY_INLINE std::intptr_t first_match(Vector<T> values, T best) {
  return hn::FindFirstTrue(Tag<T>(), hn::Or(hn::Eq(values, splat(best)), hn::Not(hn::Eq(values, values))));
}

template <class T>
void find_bests(const void* values, std::int64_t rows, std::int64_t columns, const void* bests, std::int64_t* indices) {
  // A vector may run on into the next row, since the match in this one comes first.
  const T* end = static_cast<const T*>(values) + rows * columns;
  for (std::int64_t r = 0; r < rows; ++r) {
    const T* row = static_cast<const T*>(values) + r * columns;
    const T best = static_cast<const T*>(bests)[r];
    for (const T* next = row;; next += lanes<T>) {
      const std::intptr_t lane =
          first_match<T>(end - next >= lanes<T> ? load(next) : load_first(next, end - next, best), best);
      if (lane < 0) continue;
      indices[r] = next - row + lane;
      break;
    }
  }
}

template <class T, bool Largest>
void update_bests(const void* values, std::int64_t rows, std::int64_t columns, std::int64_t first, void* bests,
                  std::int64_t* indices) {
  auto* held = static_cast<T*>(bests);
  for (std::int64_t r = 0; r < rows; ++r) {
    const T* row = static_cast<const T*>(values) + r * columns;
    KILN_INDEPENDENT
    for (std::int64_t i = 0; i < columns; ++i) {
      const T value = row[i];
      const T best = held[i];
      const std::int64_t index = indices[i];
      const bool wins = beats_earlier(Largest, value, best);
      held[i] = wins ? value : best;
      indices[i] = index + ((first + r - index) & -std::int64_t{wins});
    }
  }
}

template <class T>
ArgReduceKernels arg_reduce_kernels_for(bool largest) {
  return {find_bests<T>, largest ? update_bests<T, true> : update_bests<T, false>};
}

ArgReduceKernels choose_arg_reduce_kernels(bool largest, DType dtype) {
  switch (dtype) {
    case DType::f32:
      return arg_reduce_kernels_for<float>(largest);
    case DType::f64:
      return arg_reduce_kernels_for<double>(largest);
    case DType::i64:
      return arg_reduce_kernels_for<std::int64_t>(largest);
    case DType::u64:
      return arg_reduce_kernels_for<std::uint64_t>(largest);
    default:
      return arg_reduce_kernels_for<std::uint8_t>(largest);
  }
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_arg_reduce_kernels);

ArgReduceKernels arg_reduce_kernels(bool largest, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(choose_arg_reduce_kernels)(largest, dtype);
}

}  // namespace kiln::detail::cpu
#endif
