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

#include <algorithm>
#include <type_traits>

#include "backend/cpu/matmul/gemv_kernels.h"
#include "backend/cpu/matmul/gemv_loads-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// The accumulators of this many vectors fill half of the registers.
inline constexpr int dot_vectors = vector_registers / 8;

#if HWY_TARGET != HWY_SCALAR
template <class D>
HWY_INLINE auto blocks_added(D /*tag*/, hn::Vec<D> x) {
  if constexpr (hn::MaxLanes(D()) <= 4) {
    return x;
  } else {
    const hn::Half<D> half;
    return blocks_added(half, hn::LowerHalf(half, x) + hn::UpperHalf(half, x));
  }
}
#endif

/// Adds the sum of the lanes of each vector to one element of `out`.
template <class T>
HWY_INLINE void add_lane_sums(const Vector<T> (&sums)[rows_side_by_side], T* out) {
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
    hn::StoreU(hn::LoadU(quad, out) + four, quad, out);
  } else
#endif
  {
    KILN_UNROLLED
    for (int i = 0; i < rows_side_by_side; ++i) out[i] += hn::GetLane(hn::SumOfLanes(Tag<T>(), sums[i]));
  }
}

/// The part of each row that a chunk holds, at most.
inline constexpr std::int64_t dot_chunk_bytes = 2048;

/// A chunk of the matrix, and the vectors that it is multiplied by. It has `count` rows of each quarter, from `first`
/// on. If it does not hold whole rows, it has only one of each.
template <class T, class Stored>
struct DotChunk {
  const T* vectors;
  std::int64_t vector_stride;
  const Stored* matrix;
  std::int64_t matrix_stride;
  std::int64_t outputs;
  std::int64_t first;
  std::int64_t count;
  std::int64_t length;
  /// Where each row is prefetched, in bytes from its start, and how that moves on for each cache line of vectors.
  /// Nothing is prefetched if that step is zero.
  std::int64_t ahead;
  std::int64_t ahead_step;
  /// The accumulators of these vectors wait here between the parts of a row.
  T* partial;
  bool is_first;
  bool is_last;
  T* sums;
  std::int64_t sum_stride;
};

template <class T, class Stored, class Product, int Count>
HWY_INLINE void add_dots(const DotChunk<T, Stored>& chunk, std::int64_t first,
                         Vector<T> (&sums)[Count][rows_side_by_side]) {
  const T* const vectors = chunk.vectors;
  const std::int64_t stride = chunk.vector_stride;
  const Stored* rows[rows_side_by_side];
  // Past the end of the matrix, the last row is repeated.
  KILN_UNROLLED
  for (int i = 0; i < rows_side_by_side; ++i) {
    rows[i] = chunk.matrix + HWY_MIN(first + i * gemv_quarter(chunk.outputs), chunk.outputs - 1) * chunk.matrix_stride;
  }
  const auto add = [&](std::int64_t k, const auto& part) HWY_ATTR {
    Vector<T> shared[Count];
    KILN_UNROLLED
    for (int v = 0; v < Count; ++v) shared[v] = part.read(vectors + v * stride + k);
    KILN_UNROLLED
    for (int i = 0; i < rows_side_by_side; ++i) {
      Vector<T> row = read_stored<T>(rows[i] + k, part);
      if (Count > 1) keep_in_register(row);
      KILN_UNROLLED
      for (int v = 0; v < Count; ++v) sums[v][i] = Product::add(sums[v][i], shared[v], row);
    }
  };
  constexpr std::int64_t line = cache_line / std::int64_t{sizeof(T)};
  const std::int64_t length = chunk.length;
  const std::int64_t ahead_step = chunk.ahead_step;
  std::int64_t k = 0;
  for (std::int64_t ahead = chunk.ahead; k + line <= length; k += line, ahead += ahead_step) {
    if (ahead_step > 0) {
      KILN_UNROLLED
      for (const Stored* row : rows) prefetch(reinterpret_cast<const std::byte*>(row), ahead);
    }
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < line; i += lanes<T>) add(k + i, AllLanes<T>());
  }
  for (; k + lanes<T> <= length; k += lanes<T>) add(k, AllLanes<T>());
  if (k < length) add(k, FirstLanes<T>{length - k});
}

template <class T, class Stored, class Product, int Count>
HWY_NOINLINE HWY_FLATTEN void multiply_dot_chunk(const DotChunk<T, Stored>& chunk) {
  constexpr int outputs = rows_side_by_side;
  for (std::int64_t row = chunk.first; row < chunk.first + chunk.count; ++row) {
    Vector<T> sums[Count][outputs];
    KILN_UNROLLED
    for (int i = 0; i < Count * outputs; ++i) {
      sums[i / outputs][i % outputs] = chunk.is_first ? splat(T{0}) : load(chunk.partial + i * lanes<T>);
    }
    add_dots<T, Stored, Product>(chunk, row, sums);
    if (chunk.is_last) {
      KILN_UNROLLED
      for (int v = 0; v < Count; ++v) add_lane_sums<T>(sums[v], chunk.sums + v * chunk.sum_stride + row * outputs);
    } else {
      KILN_UNROLLED
      for (int i = 0; i < Count * outputs; ++i) store<T>(sums[i / outputs][i % outputs], chunk.partial + i * lanes<T>);
    }
  }
}

template <class T, class Stored, class Product, int Count = dot_vectors>
HWY_INLINE auto dot_chunk_kernel(std::int64_t count) {
  if constexpr (Count > 1) {
    if (count < Count) return dot_chunk_kernel<T, Stored, Product, Count - 1>(count);
  }
  return &multiply_dot_chunk<T, Stored, Product, Count>;
}

template <class T, class Stored, class Product>
void gemv_by_dots(const GemvArgs<T>& args) {
  constexpr auto size = static_cast<std::int64_t>(sizeof(Stored));
  constexpr std::int64_t line = cache_line / std::int64_t{sizeof(T)};
  const EvenGroups groups(args.count, dot_vectors);
  const std::int64_t quarter = gemv_quarter(args.outputs);
  // The next chunk is prefetched at the pace at which this one is used. One group needs no chunks, and since it reads
  // steadily, the processor's own prefetching serves it better.
  const bool in_chunks = groups.count > 1;
  const std::int64_t length = in_chunks ? dot_chunk_bytes / std::int64_t{sizeof(T)} : args.depth;
  const std::int64_t rows =
      in_chunks ? std::clamp<std::int64_t>(dot_chunk_bytes / 2 / (args.depth * size), 1, 8) : quarter;
  HWY_ALIGN T partial[max_gemv_vectors * rows_side_by_side * lanes<T>];
  DotChunk<T, Stored> chunk = {};
  chunk.vector_stride = args.vector_stride;
  chunk.matrix_stride = args.matrix_stride;
  chunk.sum_stride = args.sum_stride;
  chunk.ahead_step = in_chunks ? ceil_div(line * size, groups.count) : 0;
  chunk.outputs = args.outputs;
  for (chunk.first = 0; chunk.first < quarter; chunk.first += rows) {
    chunk.count = HWY_MIN(rows, quarter - chunk.first);
    for (std::int64_t k = 0; k < args.depth; k += length) {
      chunk.matrix = static_cast<const Stored*>(args.matrix) + k;
      chunk.length = HWY_MIN(length, args.depth - k);
      chunk.is_first = k == 0;
      chunk.is_last = k + chunk.length == args.depth;
      chunk.ahead = (chunk.is_last ? rows * args.matrix_stride - k : length) * size;
      for (std::int64_t group = 0, first = 0; group < groups.count; first += groups.size(group), ++group) {
        chunk.vectors = args.vectors + first * args.vector_stride + k;
        chunk.partial = partial + first * rows_side_by_side * lanes<T>;
        chunk.sums = args.sums + first * args.sum_stride;
        dot_chunk_kernel<T, Stored, Product>(groups.size(group))(chunk);
        chunk.ahead += chunk.length / line * chunk.ahead_step;
      }
    }
  }
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
