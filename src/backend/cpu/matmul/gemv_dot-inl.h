// The dot form of GEMV, for a matrix whose depth is contiguous. Included once for each target.
//
// Four rows of the matrix are multiplied by a few vectors at a time, with one accumulator for each result. With more
// vectors than the registers can hold, the rows are taken in chunks, which stay in L1 until all have passed over them.
#if defined(KILN_GEMV_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_GEMV_DOT_INL_H
#undef KILN_GEMV_DOT_INL_H
#else
#define KILN_GEMV_DOT_INL_H
#endif

#include <type_traits>

#include "backend/cpu/matmul/gemv_kernels.h"
#include "backend/cpu/matmul/gemv_loads-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// The accumulators of this many vectors fill half of the registers.
inline constexpr int dot_vectors = vector_registers / 8;

template <class D>
HWY_INLINE auto blocks_added(D /*tag*/, hn::Vec<D> x) {
  if constexpr (hn::MaxLanes(D()) <= 4) {
    return x;
  } else {
    const hn::Half<D> half;
    return blocks_added(half, hn::LowerHalf(half, x) + hn::UpperHalf(half, x));
  }
}

/// Adds the sum of the lanes of each vector to one of the first `count` elements of `out`.
template <class T>
HWY_INLINE void add_lane_sums(const Vector<T> (&sums)[rows_side_by_side], std::int64_t count, T* out) {
  T totals[rows_side_by_side];
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<T, float>) {
    const Tag<T> tag;
    const Tag<double> wide;
    const auto ab =
        hn::BitCast(wide, hn::InterleaveLower(tag, sums[0], sums[1]) + hn::InterleaveUpper(tag, sums[0], sums[1]));
    const auto cd =
        hn::BitCast(wide, hn::InterleaveLower(tag, sums[2], sums[3]) + hn::InterleaveUpper(tag, sums[2], sums[3]));
    const auto four = blocks_added(
        tag, hn::BitCast(tag, hn::InterleaveLower(wide, ab, cd)) + hn::BitCast(tag, hn::InterleaveUpper(wide, ab, cd)));
    const hn::CappedTag<T, 4> quad;
    if (count == rows_side_by_side) return hn::StoreU(hn::LoadU(quad, out) + four, quad, out);
    hn::StoreU(four, quad, totals);
  } else
#endif
  {
    KILN_UNROLLED
    for (int i = 0; i < rows_side_by_side; ++i) totals[i] = hn::GetLane(hn::SumOfLanes(Tag<T>(), sums[i]));
  }
  for (std::int64_t i = 0; i < count; ++i) out[i] += totals[i];
}

/// One chunk of four rows of the matrix, times some of the vectors.
template <class T, class Stored>
struct DotTile {
  const T* vectors;
  std::int64_t vector_stride;
  /// Past the end of the matrix, the last row is repeated.
  const Stored* rows[rows_side_by_side];
  std::int64_t outputs;
  std::int64_t length;
  /// Where each row is prefetched, in bytes from its start, and how that moves on for each cache line of vectors.
  std::int64_t ahead;
  std::int64_t ahead_step;
  /// The accumulators of these vectors wait here between chunks.
  T* partial;
  bool is_first;
  bool is_last;
  T* sums;
  std::int64_t sum_stride;
};

template <class T, class Stored, class Product, int Count>
HWY_NOINLINE void multiply_dot_tile(const DotTile<T, Stored>& tile) {
  constexpr int outputs = rows_side_by_side;
  Vector<T> sums[Count][outputs];
  KILN_UNROLLED
  for (int v = 0; v < Count; ++v) {
    KILN_UNROLLED
    for (int i = 0; i < outputs; ++i) {
      sums[v][i] = tile.is_first ? splat(T{0}) : load(tile.partial + (v * outputs + i) * lanes<T>);
    }
  }
  const T* const vectors = tile.vectors;
  const std::int64_t stride = tile.vector_stride;
  const Stored* const rows[outputs] = {tile.rows[0], tile.rows[1], tile.rows[2], tile.rows[3]};
  const auto add = [&](std::int64_t k, const auto& part) HWY_ATTR {
    Vector<T> shared[Count];
    KILN_UNROLLED
    for (int v = 0; v < Count; ++v) {
      shared[v] = part.read(vectors + v * stride + k);
    }
    KILN_UNROLLED
    for (int i = 0; i < outputs; ++i) {
      Vector<T> row = read_stored<T>(rows[i] + k, part);
      if (Count > 1) keep_in_register(row);
      KILN_UNROLLED
      for (int v = 0; v < Count; ++v) {
        sums[v][i] = Product::add(sums[v][i], shared[v], row);
      }
    }
  };
  constexpr std::int64_t line = HWY_MAX(cache_line / std::int64_t{sizeof(T)}, lanes<T>);
  const std::int64_t length = tile.length;
  const std::int64_t ahead_step = tile.ahead_step;
  std::int64_t k = 0;
  for (std::int64_t ahead = tile.ahead; k + line <= length; k += line, ahead += ahead_step) {
    KILN_UNROLLED
    for (const Stored* row : rows) prefetch(reinterpret_cast<const std::byte*>(row), ahead);
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < line; i += lanes<T>) add(k + i, AllLanes<T>());
  }
  for (; k + lanes<T> <= length; k += lanes<T>) add(k, AllLanes<T>());
  if (k < length) add(k, FirstLanes<T>{length - k});
  KILN_UNROLLED
  for (int v = 0; v < Count; ++v) {
    if (tile.is_last) {
      add_lane_sums<T>(sums[v], tile.outputs, tile.sums + v * tile.sum_stride);
      continue;
    }
    KILN_UNROLLED
    for (int i = 0; i < outputs; ++i) store<T>(sums[v][i], tile.partial + (v * outputs + i) * lanes<T>);
  }
}

template <class T, class Stored, class Product, int Count = dot_vectors>
HWY_INLINE auto dot_tile_for(std::int64_t count) {
  if constexpr (Count > 1) {
    if (count < Count) return dot_tile_for<T, Stored, Product, Count - 1>(count);
  }
  return &multiply_dot_tile<T, Stored, Product, Count>;
}

template <class T, class Stored, class Product>
void gemv_by_dots(const GemvArgs<T>& args) {
  constexpr auto size = static_cast<std::int64_t>(sizeof(Stored));
  const EvenGroups groups(args.count, dot_vectors);
  const std::int64_t chunk = groups.count == 1 ? args.depth : 4096 / std::int64_t{sizeof(T)};
  // The rows are prefetched a group or more ahead, at the pace at which they are used.
  const std::int64_t groups_ahead = HWY_MIN(ceil_div(2048, args.depth * size), 8);
  HWY_ALIGN T partial[max_gemv_vectors * rows_side_by_side * lanes<T>];
  DotTile<T, Stored> tile = {};
  tile.vector_stride = args.vector_stride;
  tile.sum_stride = args.sum_stride;
  tile.ahead_step = ceil_div(cache_line * size / std::int64_t{sizeof(T)}, groups.count);
  for (std::int64_t row = 0; row < args.outputs; row += rows_side_by_side) {
    tile.outputs = HWY_MIN(rows_side_by_side, args.outputs - row);
    for (std::int64_t k = 0; k < args.depth; k += chunk) {
      for (int i = 0; i < rows_side_by_side; ++i) {
        tile.rows[i] =
            static_cast<const Stored*>(args.matrix) + HWY_MIN(row + i, args.outputs - 1) * args.matrix_stride + k;
      }
      tile.length = HWY_MIN(chunk, args.depth - k);
      tile.is_first = k == 0;
      tile.is_last = k + tile.length == args.depth;
      tile.ahead = groups_ahead * rows_side_by_side * args.matrix_stride * size;
      for (std::int64_t group = 0, first = 0; group < groups.count; first += groups.size(group), ++group) {
        tile.vectors = args.vectors + first * args.vector_stride + k;
        tile.partial = partial + first * rows_side_by_side * lanes<T>;
        tile.sums = args.sums + first * args.sum_stride + row;
        dot_tile_for<T, Stored, Product>(groups.size(group))(tile);
        tile.ahead += tile.length / (cache_line / std::int64_t{sizeof(T)}) * tile.ahead_step;
      }
    }
  }
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
