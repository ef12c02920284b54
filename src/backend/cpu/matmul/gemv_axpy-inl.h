// The axpy form of GEMV, for a matrix whose outputs are contiguous. Included once for each target.
//
// For one or two vectors, their elements stay in registers while the sums pass. For more, a tile of sums stays in
// registers for several rows, as in GEMM.
#if defined(KILN_GEMV_AXPY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_GEMV_AXPY_INL_H
#undef KILN_GEMV_AXPY_INL_H
#else
#define KILN_GEMV_AXPY_INL_H
#endif

#include "backend/cpu/matmul/gemv_kernels.h"
#include "backend/cpu/matmul/gemv_loads-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Adds `Rows` rows of the matrix, which are `gap` apart from `first` on, to the sums of `Count` vectors.
template <class T, class Stored, int Count, int Rows>
HWY_FLATTEN void add_scaled_rows(const GemvArgs<T>& args, std::int64_t first, std::int64_t gap) {
  const std::int64_t stride = gap * args.matrix_stride;
  const std::int64_t sum_stride = args.sum_stride;
  const Stored* matrix = static_cast<const Stored*>(args.matrix) + first * args.matrix_stride;
  T* const sums = args.sums;
  Vector<T> weights[Count][Rows];
  KILN_UNROLLED
  for (int i = 0; i < Count * Rows; ++i) {
    weights[i / Rows][i % Rows] = splat(args.vectors[i / Rows * args.vector_stride + first + i % Rows * gap]);
  }
  for_each_vector<T>(args.outputs, [&](std::int64_t output, auto part) HWY_ATTR {
    Vector<T> rows[Rows];
    KILN_UNROLLED
    for (int row = 0; row < Rows; ++row) rows[row] = read_stored<T>(matrix + row * stride + output, part);
    KILN_UNROLLED
    for (int v = 0; v < Count; ++v) {
      Vector<T> sum = load(sums + v * sum_stride + output);
      KILN_UNROLLED
      for (int row = 0; row < Rows; ++row) sum = hn::MulAdd(weights[v][row], rows[row], sum);
      store<T>(sum, sums + v * sum_stride + output);
    }
  });
}

template <class T, class Stored, int Count>
HWY_INLINE void add_all_scaled_rows(const GemvArgs<T>& args) {
  const std::int64_t quarter = args.depth / rows_side_by_side;
  const bool in_order = args.count > 2;
  for (std::int64_t i = 0; i < quarter; ++i) {
    add_scaled_rows<T, Stored, Count, rows_side_by_side>(args, in_order ? i * rows_side_by_side : i,
                                                         in_order ? 1 : quarter);
  }
  for (std::int64_t row = quarter * rows_side_by_side; row < args.depth; ++row) {
    add_scaled_rows<T, Stored, Count, 1>(args, row, 1);
  }
}

/// A tile has the sums of up to this many vectors, and is `axpy_width` SIMD vectors wide.
inline constexpr int axpy_vectors = 6;
inline constexpr int axpy_width = vector_registers / 8;

/// Adds `depth` rows of the matrix, from `row` on, to the sums of `Count` vectors, from `first` on. These vectors are
/// one of several groups, each of which prefetches its share of the next rows.
template <class T, class Stored, int Count>
HWY_NOINLINE void add_axpy_tiles(const GemvArgs<T>& args, std::int64_t row, std::int64_t depth, std::int64_t first,
                                 std::int64_t group, std::int64_t groups) {
  constexpr std::int64_t width = axpy_width * lanes<T>;
  constexpr std::int64_t per_line = cache_line / std::int64_t{sizeof(Stored)};
  T factors[axpy_rows_at_once][Count];
  for (std::int64_t k = 0; k < depth; ++k) {
    KILN_UNROLLED
    for (int v = 0; v < Count; ++v) factors[k][v] = args.vectors[(first + v) * args.vector_stride + row + k];
  }
  const std::int64_t stride = args.matrix_stride;
  const std::int64_t sum_stride = args.sum_stride;
  const std::int64_t tiles = args.outputs / width;
  const std::int64_t share = ceil_div(width, groups);
  const Stored* matrix = static_cast<const Stored*>(args.matrix) + row * stride;
  T* out = args.sums + first * sum_stride;
  std::int64_t ahead = depth * stride + group * share * tiles;
  for (std::int64_t tile = 0; tile < tiles; ++tile, matrix += width, out += width, ahead += share - width) {
    Vector<T> sums[Count][axpy_width];
    KILN_UNROLLED
    for (int v = 0; v < Count; ++v) {
      KILN_UNROLLED
      for (int i = 0; i < axpy_width; ++i) sums[v][i] = load(out + v * sum_stride + i * lanes<T>);
    }
    const Stored* from = matrix;
#pragma GCC unroll 2
    for (std::int64_t k = 0; k < depth; ++k, from += stride) {
      KILN_UNROLLED
      for (std::int64_t i = 0; i < width; i += per_line) prefetch_to_l2(from, ahead + i);
      Vector<T> parts[axpy_width];
      KILN_UNROLLED
      for (int i = 0; i < axpy_width; ++i) {
        parts[i] = read_stored<T>(from + i * lanes<T>, AllLanes<T>());
        keep_in_register(parts[i]);
      }
      KILN_UNROLLED
      for (int v = 0; v < Count; ++v) {
        const Vector<T> factor = splat(factors[k][v]);
        KILN_UNROLLED
        for (int i = 0; i < axpy_width; ++i) sums[v][i] = hn::MulAdd(factor, parts[i], sums[v][i]);
      }
    }
    KILN_UNROLLED
    for (int v = 0; v < Count; ++v) {
      KILN_UNROLLED
      for (int i = 0; i < axpy_width; ++i) store<T>(sums[v][i], out + v * sum_stride + i * lanes<T>);
    }
  }
}

template <class T, class Stored, int Count = axpy_vectors>
HWY_INLINE auto axpy_tiles_for(std::int64_t count) {
  if constexpr (Count > 3) {
    if (count < Count) return axpy_tiles_for<T, Stored, Count - 1>(count);
  }
  return &add_axpy_tiles<T, Stored, Count>;
}

/// For three vectors or more. It leaves the outputs that do not fill a tile.
template <class T, class Stored>
HWY_INLINE void add_all_axpy_tiles(const GemvArgs<T>& args) {
  const EvenGroups groups(args.count, axpy_vectors);
  for (std::int64_t row = 0; row < args.depth; row += axpy_rows_at_once) {
    const std::int64_t depth = HWY_MIN(axpy_rows_at_once, args.depth - row);
    for (std::int64_t group = 0, first = 0; group < groups.count; first += groups.size(group), ++group) {
      axpy_tiles_for<T, Stored>(groups.size(group))(args, row, depth, first, group, groups.count);
    }
  }
}

template <class T, class Stored>
void gemv_by_axpy(const GemvArgs<T>& args) {
  GemvArgs<T> rest = args;
  const std::int64_t tiled = args.count < 3 ? 0 : args.outputs / (axpy_width * lanes<T>)*(axpy_width * lanes<T>);
  if (tiled > 0) add_all_axpy_tiles<T, Stored>(args);
  rest.matrix = static_cast<const Stored*>(args.matrix) + tiled;
  rest.outputs -= tiled;
  for (std::int64_t v = 0; v < args.count && rest.outputs > 0; v += 2) {
    rest.vectors = args.vectors + v * args.vector_stride;
    rest.sums = args.sums + v * args.sum_stride + tiled;
    v + 1 < args.count ? add_all_scaled_rows<T, Stored, 2>(rest) : add_all_scaled_rows<T, Stored, 1>(rest);
  }
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
