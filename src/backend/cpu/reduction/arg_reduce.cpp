// The driver of argmax and argmin, which divides the work among threads.
#include "backend/cpu/reduction/arg_reduce.h"

#include <algorithm>
#include <type_traits>

#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/reduction/arg_reduce_kernels.h"
#include "backend/cpu/reduction/reduce_kernels.h"
#include "backend/cpu/strided/elements.h"

namespace kiln::detail::cpu {
namespace {

template <class T>
class ArgReducer {
 public:
  ArgReducer(bool largest, const BoundLoop& loop, BufferAddresses buffers, std::int64_t first,
             const ReductionDims& dims)
      : largest_(largest),
        reductions_(reduce_kernels(largest ? ReduceOp::max : ReduceOp::min, loop.dtype)),
        kernels_(arg_reduce_kernels(largest, loop.dtype)),
        loop_(loop),
        buffers_(buffers),
        first_(first),
        dims_(dims) {}

  void arg_reduce(std::int64_t* out) const {
    if (dims_.inner == 1 && dims_.length <= max_read) return in_short_rows(out);
    // Where results are few, the reduced axis is cut into pieces that threads can share, and their winners compete.
    const std::int64_t results = dims_.outer * dims_.inner;
    const std::int64_t units = dims_.outer * ceil_div(dims_.inner, max_read);
    const std::int64_t worthwhile = dims_.length * std::min(dims_.inner, max_read) / (4 * reduction_grain);
    const std::int64_t pieces =
        std::clamp<std::int64_t>(worthwhile, 1, ceil_div(4 * std::int64_t{thread_count()}, units));
    const Scratch<T> bests(pieces * results);
    const Scratch<std::int64_t> later_indices((pieces - 1) * results);
    const auto indices_of = [&](std::int64_t piece) {
      return piece == 0 ? out : &later_indices[(piece - 1) * results];
    };

    const std::int64_t bands = units / dims_.outer;
    const std::int64_t grain = ceil_div(reduction_grain, dims_.length / pieces * std::min(dims_.inner, max_read));
    parallel_ranges(units * pieces, grain, [&](std::int64_t begin, std::int64_t end) {
      Runner runner(loop_, buffers_);
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t piece = task % pieces;
        const std::int64_t outer = task / pieces / bands;
        const std::int64_t column = task / pieces % bands * max_read;
        const Segment segment = {.origin = first_ + outer * dims_.length * dims_.inner + column,
                                 .begin = dims_.length / pieces * piece,
                                 .end = piece + 1 == pieces ? dims_.length : dims_.length / pieces * (piece + 1),
                                 .width = std::min(max_read, dims_.inner - column)};
        const std::int64_t result = outer * dims_.inner + column;
        if (dims_.inner == 1) {
          in_long_row(runner, segment, bests[piece * results + result], indices_of(piece)[result]);
        } else {
          in_columns(runner, segment, &bests[piece * results + result], indices_of(piece) + result);
        }
      }
    });
    for (std::int64_t piece = 1; piece < pieces; ++piece) {
      for (std::int64_t i = 0; i < results; ++i) {
        if (!beats_earlier(largest_, bests[piece * results + i], bests[i])) continue;
        bests[i] = bests[piece * results + i];
        out[i] = indices_of(piece)[i];
      }
    }
  }

 private:
  /// Indices `begin` to `end` of the reduced axis, for `width` adjacent results whose first element is at `origin`.
  struct Segment {
    std::int64_t origin;
    std::int64_t begin;
    std::int64_t end;
    std::int64_t width;
  };

  void in_short_rows(std::int64_t* out) const {
    const std::int64_t length = dims_.length;
    parallel_ranges(dims_.outer, ceil_div(reduction_grain, length), [&](std::int64_t begin, std::int64_t end) {
      Runner runner(loop_, buffers_);
      const Scratch<T> bests(std::min(max_read / length, end - begin));
      for (std::int64_t row = begin; row < end; row += max_read / length) {
        const std::int64_t rows = std::min(max_read / length, end - row);
        const std::byte* values = runner.read(first_ + row * length, rows * length);
        reductions_.each_row(values, rows, length, bests.data());
        kernels_.find(values, rows, length, bests.data(), out + row);
      }
    });
  }

  /// Finds the best value of each read, and searches for it only where it is the best so far.
  void in_long_row(Runner& runner, const Segment& segment, T& best, std::int64_t& index) const {
    for (std::int64_t start = segment.begin; start < segment.end; start += max_read) {
      const std::int64_t count = std::min(max_read, segment.end - start);
      const std::byte* values = runner.read(segment.origin + start, count);
      T candidate{};
      reductions_.each_row(values, 1, count, &candidate);
      if (start > segment.begin && !beats_earlier(largest_, candidate, best)) continue;
      best = candidate;
      kernels_.find(values, 1, count, &best, &index);
      index += start;
    }
  }

  void in_columns(Runner& runner, const Segment& segment, T* all_bests, std::int64_t* all_indices) const {
    // This works on private copies, since the results of other threads may share a cache line with these.
    const Scratch<T> own_bests(segment.width);
    const Scratch<std::int64_t> own_indices(segment.width);
    T* bests = own_bests.data();
    std::int64_t* indices = own_indices.data();
    const std::int64_t rows_per_read = std::max<std::int64_t>(max_read / dims_.inner, 1);
    for (std::int64_t row = segment.begin; row < segment.end; row += rows_per_read) {
      const std::int64_t rows = std::min(rows_per_read, segment.end - row);
      const std::byte* values = runner.read(segment.origin + row * dims_.inner, rows * segment.width);
      if (row == segment.begin) {
        std::copy_n(reinterpret_cast<const T*>(values), segment.width, bests);
        std::fill_n(indices, segment.width, row);
      }
      kernels_.update(values, rows, segment.width, row, bests, indices);
    }
    std::copy_n(bests, segment.width, all_bests);
    std::copy_n(indices, segment.width, all_indices);
  }

  bool largest_;
  ReduceKernels reductions_;
  ArgReduceKernels kernels_;
  const BoundLoop& loop_;
  BufferAddresses buffers_;
  std::int64_t first_;
  ReductionDims dims_;
};

}  // namespace

void arg_reduce(bool largest, const BoundLoop& loop, BufferAddresses buffers, std::int64_t first,
                const ReductionDims& dims, std::byte* out) {
  const auto arg_reduce_as = [&]<class T>(std::type_identity<T>) {
    ArgReducer<T>(largest, loop, buffers, first, dims).arg_reduce(reinterpret_cast<std::int64_t*>(out));
  };
  if (loop.dtype == DType::boolean) return arg_reduce_as(std::type_identity<std::uint8_t>{});
  visit_wide_dtype(loop.dtype, arg_reduce_as);
}

}  // namespace kiln::detail::cpu
