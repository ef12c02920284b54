#include "backend/cpu/kernels/fold.h"

#include <algorithm>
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

/// The hardware's prefetcher stops at every page. Where a fold reads a temporary, asking costs next to nothing.
template <class T>
constexpr std::int64_t fold_ahead = 2048 / sizeof(T);

template <class Operation, class D>
HWY_INLINE auto fold_lanes(D /*tag*/, hn::Vec<D> vector) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (hn::MaxLanes(D()) > 1) {
    const hn::Half<D> half;
    return fold_lanes<Operation>(half, Operation::apply(hn::LowerHalf(half, vector), hn::UpperHalf(half, vector)));
  } else {
    return hn::GetLane(vector);
  }
#else
  return hn::GetLane(vector);
#endif
}

/// Four accumulators hide the latency of an addition, and keep each chain of roundings short. `length` is at least
/// one vector; `neutral` changes no result.
template <class Operation, class T>
HWY_INLINE T fold_vectors(const T* row, std::int64_t length, T neutral) {
  constexpr std::int64_t width = lanes<T>;
  Vector<T> partial[4] = {splat(neutral), splat(neutral), splat(neutral), splat(neutral)};
  std::int64_t i = 0;
  for (; i + 4 * width <= length; i += 4 * width) {
    KILN_UNROLLED
    for (int j = 0; j < 4; ++j) {
      if (j * width * std::int64_t{sizeof(T)} % cache_line == 0) prefetch(row, i + j * width + fold_ahead<T>);
      partial[j] = Operation::apply(partial[j], load(row + i + j * width));
    }
  }
  for (; i + width <= length; i += width) partial[0] = Operation::apply(partial[0], load(row + i));
  if (i < length) partial[1] = Operation::apply(partial[1], load_first(row + i, length - i, neutral));

  return fold_lanes<Operation>(
      Tag<T>(), Operation::apply(Operation::apply(partial[0], partial[1]), Operation::apply(partial[2], partial[3])));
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
HWY_INLINE void fold_into(T* results, const T* row, std::int64_t columns) {
  std::int64_t i = 0;
  if constexpr (std::is_floating_point_v<T>) {
    for (; i + lanes<T> <= columns; i += lanes<T>) {
      prefetch(row, i + fold_ahead<T>);
      store<T>(Operation::apply(load(results + i), load(row + i)), results + i);
    }
    for (std::int64_t rest = 0; rest < lanes<T> - 1 && i < columns; ++rest, ++i)
      results[i] = Operation::apply(results[i], row[i]);
  } else {
    KILN_INDEPENDENT
    for (; i < columns; ++i) results[i] = Operation::apply(results[i], row[i]);
  }
}

template <class Operation, class T>
void into_row(const void* in, std::int64_t rows, std::int64_t columns, void* out) {
  for (std::int64_t r = 0; r < rows; ++r) {
    fold_into<Operation>(static_cast<T*>(out), static_cast<const T*>(in) + r * columns, columns);
  }
}

/// Short rows are folded several abreast, as one row that fills whole vectors, whose halves are then folded.
template <class Operation, class T>
void fold_abreast(const T* matrix, std::int64_t elements, std::int64_t columns, std::int64_t width, T* results) {
  T partial[16 * fold_width];
  std::copy_n(matrix, width, partial);
  for (std::int64_t i = width; i < elements; i += width) {
    into_row<Operation, T>(matrix + i, 1, HWY_MIN(width, elements - i), partial);
  }
  for (width /= 2; width >= columns; width /= 2) into_row<Operation, T>(partial + width, 1, width, partial);
  std::copy_n(partial, columns, results);
}

template <class Operation, class T>
void each_column(const void* in, std::int64_t count, std::int64_t rows, std::int64_t columns, void* out) {
  const std::int64_t elements = rows * columns;
  std::int64_t width = columns;
  while (columns < fold_width && 2 * width <= elements &&
         (width < fold_width || (width % 16 != 0 && 8 * width <= elements)))
    width *= 2;
  for (std::int64_t m = 0; m < count; ++m) {
    const T* matrix = static_cast<const T*>(in) + m * elements;
    T* results = static_cast<T*>(out) + m * columns;
    if (rows > 16 && width > columns) {
      fold_abreast<Operation>(matrix, elements, columns, width, results);
    } else if (columns >= 16) {
      std::copy_n(matrix, columns, results);
      into_row<Operation, T>(matrix + columns, rows - 1, columns, results);
    } else {
      for (std::int64_t c = 0; c < columns; ++c) {
        T result = matrix[c];
        for (std::int64_t i = c + columns; i < elements; i += columns) result = Operation::apply(result, matrix[i]);
        results[c] = result;
      }
    }
  }
}

template <class Operation, class T>
FoldKernels kernels_of() {
  return {each_row<Operation, T>, into_row<Operation, T>, each_column<Operation, T>};
}

template <class T>
FoldKernels extreme_kernels(Fold fold) {
  return fold == Fold::max ? kernels_of<Maximum, T>() : kernels_of<Minimum, T>();
}

template <class T, class Signless = T>
FoldKernels kernels_for(Fold fold) {
  if (fold == Fold::sum) return kernels_of<Add, Signless>();
  if (fold == Fold::prod) return kernels_of<Multiply, Signless>();
  return extreme_kernels<T>(fold);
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
    case DType::i32:
      return extreme_kernels<std::int32_t>(fold);
    default:
      return extreme_kernels<std::uint8_t>(fold);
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
