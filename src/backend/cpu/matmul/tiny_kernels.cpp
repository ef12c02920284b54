// Tiny matrix products, in tiles of up to four rows by two vectors, or as dot products. The last vector of a row
// overlaps its neighbour, so that there is no tail.
#include "backend/cpu/matmul/tiny_kernels.h"

#include <cstddef>
#include <cstdint>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/matmul/tiny_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// Computes `Rows` rows from `row` on, in the vectors that start at `columns`.
template <int Rows, int Vectors, class D, class T>
HWY_INLINE void multiply_tiny_tile(D tag, const TinyProduct<T>& product, std::int64_t row,
                                   const std::int64_t (&columns)[2]) {
  hn::Vec<D> sums[Rows][Vectors];
  KILN_UNROLLED
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = hn::Zero(tag);
  const T* a = product.a + row * product.a_row_stride;
  for (std::int64_t k = 0; k < product.depth; ++k) {
    hn::Vec<D> b[Vectors];
    KILN_UNROLLED
    for (int v = 0; v < Vectors; ++v) b[v] = hn::LoadU(tag, product.b + k * product.b_stride + columns[v]);
    KILN_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      const hn::Vec<D> factor = hn::Set(tag, a[r * product.a_row_stride + k * product.a_column_stride]);
      KILN_UNROLLED
      for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(factor, b[v], sums[r][v]);
    }
  }
  KILN_UNROLLED
  for (int i = 0; i < Rows * Vectors; ++i) {
    T* c = product.c + (row + i / Vectors) * product.columns;
    hn::StoreU(sums[i / Vectors][i % Vectors], tag, c + columns[i % Vectors]);
  }
}

template <int Vectors, class D, class T>
HWY_INLINE void multiply_tiny_columns(D tag, const TinyProduct<T>& product, const std::int64_t (&columns)[2]) {
  std::int64_t row = 0;
  for (; row + 4 <= product.rows; row += 4) multiply_tiny_tile<4, Vectors>(tag, product, row, columns);
  const std::int64_t rest = product.rows - row;
  if (rest == 3) multiply_tiny_tile<3, Vectors>(tag, product, row, columns);
  if (rest == 2) multiply_tiny_tile<2, Vectors>(tag, product, row, columns);
  if (rest == 1) multiply_tiny_tile<1, Vectors>(tag, product, row, columns);
}

/// Elements where vectors overlap are computed twice, to the same bits.
template <int Width, class T>
HWY_NOINLINE void multiply_tiny_tiles(const TinyProduct<T>& given) {
  const TinyProduct<T> product = given;  // The compiler knows that no store changes this copy.
  const hn::CappedTag<T, Width> tag;
  const std::int64_t last = product.columns - Width;
  std::int64_t column = 0;
  for (; column < last; column += std::int64_t{2} * Width) {
    multiply_tiny_columns<2>(tag, product, {column, HWY_MIN(column + Width, last)});
  }
  if (column < product.columns) multiply_tiny_columns<1>(tag, product, {last, last});
}

/// Returns the dot products of `a` with `Count` columns of B from `first` on, in the first lanes. Past the end of B,
/// the last column is repeated.
template <int Count, class T>
HWY_INLINE Vector<T> dots_with_columns(const TinyProduct<T>& product, const T* a, std::int64_t first) {
  const T* columns[Count];
  Vector<T> sums[Count];
  KILN_UNROLLED
  for (int i = 0; i < Count; ++i) {
    columns[i] = product.b + HWY_MIN(first + i, product.columns - 1) * product.b_stride;
    sums[i] = load(a) * load(columns[i]);
  }
  std::int64_t k = lanes<T>;
  for (; k + lanes<T> <= product.depth; k += lanes<T>) {
    KILN_UNROLLED
    for (int i = 0; i < Count; ++i) sums[i] = hn::MulAdd(load(a + k), load(columns[i] + k), sums[i]);
  }
  if (k < product.depth) {
    const std::int64_t last = product.depth - lanes<T>;
    const auto is_done = hn::FirstN(Tag<T>(), static_cast<std::size_t>(k - last));
    KILN_UNROLLED
    for (int i = 0; i < Count; ++i) {
      sums[i] = hn::IfThenElse(is_done, sums[i], hn::MulAdd(load(a + last), load(columns[i] + last), sums[i]));
    }
  }
#if HWY_TARGET != HWY_SCALAR
  // Each round adds neighbouring lanes, and joins two vectors into one while there are several.
  KILN_UNROLLED
  for (int round = 1; round < lanes<T>; round *= 2) {
    KILN_UNROLLED
    for (int i = 0; i < Count / 2; ++i) {
      if (2 * i * round >= Count) continue;
      const Vector<T> low = sums[2 * i];
      const Vector<T> high = sums[round < Count ? 2 * i + 1 : 0];
      sums[i] = hn::ConcatEven(Tag<T>(), high, low) + hn::ConcatOdd(Tag<T>(), high, low);
    }
  }
#endif
  return sums[0] + splat(T{0});  // A sum that starts from zero is never -0.
}

template <class T>
HWY_NOINLINE void multiply_tiny_dots(const TinyProduct<T>& given) {
  const TinyProduct<T> product = given;
  constexpr int together = HWY_MIN(static_cast<int>(lanes<T>), 8);
  for (std::int64_t row = 0; row < product.rows; ++row) {
    const T* a = product.a + row * product.a_row_stride;
    T* c = product.c + row * product.columns;
    std::int64_t column = 0;
    for (; column + together <= product.columns; column += together) {
      const Vector<T> dots = dots_with_columns<together>(product, a, column);
      if constexpr (together == lanes<T>) {
        store<T>(dots, c + column);
      } else {
        store_first<T>(dots, c + column, together);
      }
    }
    constexpr int few = HWY_MIN(together, 2);
    for (; column < product.columns; column += few) {
      store_first<T>(dots_with_columns<few>(product, a, column), c + column, HWY_MIN(few, product.columns - column));
    }
  }
}

/// Takes the widest vectors that fit in a row of the result.
template <class T, int Width = static_cast<int>(lanes<T>)>
HWY_INLINE void multiply_along_rows(const TinyProduct<T>& product) {
  if constexpr (Width > 1) {
    if (product.columns < Width) return multiply_along_rows<T, Width / 2>(product);
  }
  multiply_tiny_tiles<Width>(product);
}

template <class T>
HWY_INLINE void multiply_either_way(const TinyProduct<T>& product) {
  static_assert(lanes<T> <= min_dot_depth);
  return product.takes_dots ? multiply_tiny_dots(product) : multiply_along_rows(product);
}

void multiply_tiny_f32(const TinyProduct<float>& product) { multiply_either_way(product); }
void multiply_tiny_f64(const TinyProduct<double>& product) { multiply_either_way(product); }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(multiply_tiny_f32);
HWY_EXPORT(multiply_tiny_f64);

void multiply_in_registers(const TinyProduct<float>& product) { HWY_DYNAMIC_DISPATCH(multiply_tiny_f32)(product); }

void multiply_in_registers(const TinyProduct<double>& product) { HWY_DYNAMIC_DISPATCH(multiply_tiny_f64)(product); }

}  // namespace kiln::detail::cpu
#endif
