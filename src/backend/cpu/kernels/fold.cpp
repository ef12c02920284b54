#include "backend/cpu/kernels/fold.h"

#include <cstdint>
#include <type_traits>

#include "backend/cpu/kernels/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/fold.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// Four accumulators hide the latency of an addition, and keep each chain of roundings short. `length` is at least
/// one vector; `neutral` changes no result.
template <class Operation, class T>
HWY_INLINE T fold_vectors(const T* row, std::int64_t length, T neutral) {
  constexpr std::int64_t width = lanes<T>;
  Vector<T> partial[4] = {splat(neutral), splat(neutral), splat(neutral), splat(neutral)};
  std::int64_t i = 0;
  for (; i + 4 * width <= length; i += 4 * width) {
    KILN_UNROLLED
    for (int j = 0; j < 4; ++j) partial[j] = Operation::apply(partial[j], load(row + i + j * width));
  }
  for (; i + width <= length; i += width) partial[0] = Operation::apply(partial[0], load(row + i));
  if (i < length) partial[1] = Operation::apply(partial[1], load_first(row + i, length - i, neutral));

  T last[width];
  store<T>(Operation::apply(Operation::apply(partial[0], partial[1]), Operation::apply(partial[2], partial[3])), last);
  KILN_UNROLLED
  for (std::int64_t half = width / 2; half > 0; half /= 2) {
    for (std::int64_t j = 0; j < half; ++j) last[j] = Operation::apply(last[j], last[j + half]);
  }
  return last[0];
}

/// Halves a row until no lane adds up more than 32 elements, which with narrow vectors takes a few steps.
template <class T>
T sum_pairwise(const T* row, std::int64_t length) {
  if (length <= 32 * 4 * lanes<T>) return fold_vectors<Add>(row, length, T{0});
  const std::int64_t half = length / (8 * lanes<T>)*(4 * lanes<T>);
  return sum_pairwise(row, half) + sum_pairwise(row + half, length - half);
}

template <class Operation, class T>
void each_row(const void* in, std::int64_t rows, std::int64_t columns, void* out) {
  for (std::int64_t r = 0; r < rows; ++r) {
    const T* row = static_cast<const T*>(in) + r * columns;
    T result = std::is_same_v<Operation, Add> ? T{0} : (std::is_same_v<Operation, Multiply> ? T{1} : row[0]);
    if constexpr (std::is_floating_point_v<T>) {
      if (columns >= 16) {
        static_cast<T*>(out)[r] =
            std::is_same_v<Operation, Add> ? sum_pairwise(row, columns) : fold_vectors<Operation>(row, columns, result);
        continue;
      }
    }
    for (std::int64_t i = 0; i < columns; ++i) result = Operation::apply(result, row[i]);
    static_cast<T*>(out)[r] = result;
  }
}

template <class Operation, class T>
void into_row(const void* in, std::int64_t rows, std::int64_t columns, void* out) {
  auto* results = static_cast<T*>(out);
  for (std::int64_t r = 0; r < rows; ++r) {
    const T* row = static_cast<const T*>(in) + r * columns;
    KILN_INDEPENDENT
    for (std::int64_t i = 0; i < columns; ++i) results[i] = Operation::apply(results[i], row[i]);
  }
}

template <class Operation, class T>
FoldKernels kernels_of() {
  return {each_row<Operation, T>, into_row<Operation, T>};
}

template <class T, class Signless = T>
FoldKernels kernels_for(Fold fold) {
  if (fold == Fold::sum) return kernels_of<Add, Signless>();
  if (fold == Fold::prod) return kernels_of<Multiply, Signless>();
  return fold == Fold::max ? kernels_of<Maximum, T>() : kernels_of<Minimum, T>();
}

FoldKernels choose_fold_kernels(Fold fold, DType dtype) {
  switch (dtype) {
    case DType::f32:
      return kernels_for<float>(fold);
    case DType::f64:
      return kernels_for<double>(fold);
    case DType::i64:
      return kernels_for<std::int64_t, std::uint64_t>(fold);
    case DType::u64:
      return kernels_for<std::uint64_t>(fold);
    default:
      return fold == Fold::max ? kernels_of<Maximum, std::uint8_t>() : kernels_of<Minimum, std::uint8_t>();
  }
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_fold_kernels);

FoldKernels fold_kernels(Fold fold, DType dtype) { return HWY_DYNAMIC_DISPATCH(choose_fold_kernels)(fold, dtype); }

}  // namespace kiln::detail::cpu
#endif
