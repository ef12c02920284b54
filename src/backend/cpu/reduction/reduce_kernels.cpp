// The vector loops of sum, prod, max and min.
#include "backend/cpu/reduction/reduce_kernels.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/reduction/reduce_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// The hardware's prefetcher stops at every page. Where a reduction reads a temporary, asking costs next to nothing.
template <class T>
constexpr std::int64_t prefetch_distance = 2048 / sizeof(T);

template <class Operation, class D>
HWY_INLINE auto reduce_lanes(D /*tag*/, hn::Vec<D> vector) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (hn::MaxLanes(D()) > 1) {
    const hn::Half<D> half;
    return reduce_lanes<Operation>(half, Operation::apply(hn::LowerHalf(half, vector), hn::UpperHalf(half, vector)));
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
HWY_INLINE T reduce_vectors(const T* row, std::int64_t length, T neutral) {
  constexpr std::int64_t width = lanes<T>;
  Vector<T> partial[4] = {splat(neutral), splat(neutral), splat(neutral), splat(neutral)};
  std::int64_t i = 0;
  for (; i + 4 * width <= length; i += 4 * width) {
    KILN_UNROLLED
    for (int j = 0; j < 4; ++j) {
      if (j * width * std::int64_t{sizeof(T)} % cache_line == 0) prefetch(row, i + j * width + prefetch_distance<T>);
      partial[j] = Operation::apply(partial[j], load(row + i + j * width));
    }
  }
  for (; i + width <= length; i += width) partial[0] = Operation::apply(partial[0], load(row + i));
  if (i < length) partial[1] = Operation::apply(partial[1], load_first(row + i, length - i, neutral));

  return reduce_lanes<Operation>(
      Tag<T>(), Operation::apply(Operation::apply(partial[0], partial[1]), Operation::apply(partial[2], partial[3])));
}

template <class T>
HWY_INLINE hn::Mask<Tag<T>> either_is_nan(Vector<T> a, Vector<T> b) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(T) == 4) {
    return {_mm512_cmp_ps_mask(a.raw, b.raw, _CMP_UNORD_Q)};
  } else {
    return {_mm512_cmp_pd_mask(a.raw, b.raw, _CMP_UNORD_Q)};
  }
#else
  return hn::Or(hn::IsNaN(a), hn::IsNaN(b));
#endif
}

/// The row has at least one vector. The last vector overlaps the one before, and NaN is looked for on the side.
template <bool Largest, class T>
HWY_INLINE T extreme_of(const T* row, std::int64_t length) {
  const auto better = [](Vector<T> a, Vector<T> b) HWY_ATTR { return Largest ? hn::Max(a, b) : hn::Min(a, b); };
  Vector<T> best = load(row + length - lanes<T>);
  auto nans = hn::IsNaN(best);
  std::int64_t i = 0;
  for (; i + 4 * lanes<T> < length; i += 4 * lanes<T>) {
    Vector<T> values[4];
    KILN_UNROLLED
    for (int j = 0; j < 4; ++j) {
      if (j * lanes<T> * std::int64_t{sizeof(T)} % cache_line == 0)
        prefetch(row, i + j * lanes<T> + prefetch_distance<T>);
      values[j] = load(row + i + j * lanes<T>);
    }
    best = better(best, better(better(values[0], values[1]), better(values[2], values[3])));
    nans = hn::Or(nans, hn::Or(either_is_nan<T>(values[0], values[1]), either_is_nan<T>(values[2], values[3])));
  }
  for (; i + lanes<T> < length; i += lanes<T>) {
    best = better(best, load(row + i));
    nans = hn::Or(nans, hn::IsNaN(load(row + i)));
  }
  if (HWY_UNLIKELY(!hn::AllFalse(Tag<T>(), nans))) return std::numeric_limits<T>::quiet_NaN();
  return extreme_lane<Largest, T>(best);
}

template <class Operation, class T>
void each_row(const void* in, std::int64_t rows, std::int64_t columns, void* out) {
  if constexpr (std::is_floating_point_v<T> && OneOf<Operation, Maximum, Minimum>) {
    if (columns >= HWY_MAX(lanes<T>, 4)) {
      for (std::int64_t r = 0; r < rows; ++r) {
        static_cast<T*>(out)[r] =
            extreme_of<std::is_same_v<Operation, Maximum>>(static_cast<const T*>(in) + r * columns, columns);
      }
      return;
    }
  }
  for (std::int64_t r = 0; r < rows; ++r) {
    const T* row = static_cast<const T*>(in) + r * columns;
    T result = std::is_same_v<Operation, Add> ? T{0} : (std::is_same_v<Operation, Multiply> ? T{1} : row[0]);
    if constexpr (std::is_floating_point_v<T>) {
      if (std::is_same_v<Operation, Multiply> && columns >= 16) {
        static_cast<T*>(out)[r] = reduce_vectors<Multiply>(row, columns, result);
        continue;
      }
    }
    for (std::int64_t i = 0; i < columns; ++i) result = Operation::apply(result, row[i]);
    static_cast<T*>(out)[r] = result;
  }
}

/// Reduces `Rows` adjacent rows, in order.
template <class Operation, int Rows, class T>
HWY_INLINE void reduce_into(T* results, const T* rows, std::int64_t columns) {
  if constexpr (std::is_floating_point_v<T>) {
    // Short rows prefetch the same columns of the next rows. Long rows prefetch their own continuation.
    const std::int64_t ahead =
        columns <= prefetch_distance<T> ? HWY_MAX(Rows * columns, prefetch_distance<T>) : prefetch_distance<T> / 2;
    const auto reduced = [&](std::int64_t i) HWY_ATTR {
      Vector<T> result = load(results + i);
      KILN_UNROLLED
      for (int r = 0; r < Rows; ++r) {
        prefetch(rows, r * columns + i + ahead);
        result = Operation::apply(result, load(rows + r * columns + i));
      }
      return result;
    };
    if (columns >= lanes<T>) {
      // The last vector overlaps the one before, so it is read first and written last.
      const std::int64_t last = columns - lanes<T>;
      const Vector<T> tail = reduced(last);
      for (std::int64_t i = 0; i < last; i += lanes<T>) store<T>(reduced(i), results + i);
      return store<T>(tail, results + last);
    }
  }
  for (int r = 0; r < Rows; ++r) {
    KILN_INDEPENDENT
    for (std::int64_t i = 0; i < columns; ++i) results[i] = Operation::apply(results[i], rows[r * columns + i]);
  }
}

template <class Operation, class T>
void into_row(const void* in, std::int64_t rows, std::int64_t columns, void* out) {
  const T* next = static_cast<const T*>(in);
  for (; rows >= rows_reduced_together; rows -= rows_reduced_together, next += rows_reduced_together * columns) {
    reduce_into<Operation, rows_reduced_together>(static_cast<T*>(out), next, columns);
  }
  for (; rows > 0; --rows, next += columns) reduce_into<Operation, 1>(static_cast<T*>(out), next, columns);
}

/// Several short rows are joined into one that fills whole vectors. After the reduction, its halves are combined.
template <class Operation, class T>
void reduce_side_by_side(const T* matrix, std::int64_t elements, std::int64_t columns, std::int64_t width, T* results) {
  T partial[16 * reduction_width];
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
  while (columns < reduction_width && 2 * width <= elements &&
         (width < reduction_width || (width % 16 != 0 && 8 * width <= elements)))
    width *= 2;
  for (std::int64_t m = 0; m < count; ++m) {
    const T* matrix = static_cast<const T*>(in) + m * elements;
    T* results = static_cast<T*>(out) + m * columns;
    if (rows > 16 && width > columns) {
      reduce_side_by_side<Operation>(matrix, elements, columns, width, results);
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
ReduceKernels kernels_of() {
  return {each_row<Operation, T>, into_row<Operation, T>, each_column<Operation, T>};
}

template <class T>
ReduceKernels extreme_kernels(ReduceOp reduction) {
  return reduction == ReduceOp::max ? kernels_of<Maximum, T>() : kernels_of<Minimum, T>();
}

template <class T, class Signless = T>
ReduceKernels kernels_for(ReduceOp reduction) {
  if (reduction == ReduceOp::sum || reduction == ReduceOp::mean) return kernels_of<Add, Signless>();
  if (reduction == ReduceOp::prod) return kernels_of<Multiply, Signless>();
  return extreme_kernels<T>(reduction);
}

ReduceKernels choose_reduce_kernels(ReduceOp reduction, DType dtype) {
  switch (dtype) {
    case DType::f32:
      return kernels_for<float>(reduction);
    case DType::f64:
      return kernels_for<double>(reduction);
    case DType::i64:
      return kernels_for<std::int64_t, std::uint64_t>(reduction);
    case DType::u64:
      return kernels_for<std::uint64_t>(reduction);
    case DType::i32:
      return extreme_kernels<std::int32_t>(reduction);
    default:
      return extreme_kernels<std::uint8_t>(reduction);
  }
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_reduce_kernels);

ReduceKernels reduce_kernels(ReduceOp reduction, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(choose_reduce_kernels)(reduction, dtype);
}

}  // namespace kiln::detail::cpu
#endif
