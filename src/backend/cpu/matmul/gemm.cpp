// GEMM: the general product of floating-point matrices, blocked for the caches.
//
// Each task computes a region of C. For each block of depth, it packs a block of B into column panels that stay in L2.
// It then runs the micro-kernel on strips of six rows of A, which prefetches the next blocks as it goes. The epilogue
// runs on each strip of C as soon as the strip is complete.
//
// Every element of C is summed over the same blocks of depth in the same order, whichever region it is in and whichever
// operand is packed.
#include <algorithm>
#include <cstdlib>

#include "backend/cpu/matmul/blocking.h"
#include "backend/cpu/matmul/gemm_kernels.h"
#include "backend/cpu/matmul/packing.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/transpose_kernels.h"

namespace kiln::detail::cpu {
namespace {

/// An operand that covers at most this many bytes stays in L1 without being packed.
constexpr std::int64_t resident_bytes = std::int64_t{32} << 10;

/// The prefetcher's slots for an operand of the epilogue, the next rows of A and the next block of B.
constexpr int of_epilogue = 0;
constexpr int next_of_a = 1;
constexpr int next_of_b = 2;

/// Schedules the prefetch of the top left corner of `operand`, unless it is quantized or has no contiguous axis.
template <class T>
void schedule_prefetch(Prefetcher& prefetcher, int index, const MatmulOperand<T>& operand, std::int64_t rows,
                       std::int64_t columns) {
  if (operand.array->dtype == DType::qfloat || (operand.row_stride != 1 && operand.column_stride != 1)) return;
  if (operand.column_stride != 1) return schedule_prefetch(prefetcher, index, operand.transposed(), columns, rows);
  const std::int64_t size = element_size(operand.array->dtype);
  prefetcher.set(index, operand.address(), operand.row_stride * size, rows, columns * size);
}

/// The rows of the next strip. A tile of one or two rows would be limited by the latency of its sums, so the last two
/// strips share their rows instead.
std::int64_t strip_rows(std::int64_t left) {
  return left <= tile_rows ? left : (left < tile_rows + 4 ? (left + 1) / 2 : tile_rows);
}

template <class T>
class Gemm {
 public:
  Gemm(const MatmulProblem<T>& problem, bool swapped)
      : problem_(problem),
        kernels_(gemm_kernels<T>(problem.dot)),
        blocking_(blocking_for(problem, swapped, kernels_.panel_width)),
        packing_(problem, blocking_, kernels_) {}

  bool has_kept_panels() const { return packing_.holds_panels(); }

  void run() {
    packing_.hold_rows();
    const std::int64_t regions = problem_.a.size() * blocking_.row_parts * blocking_.column_parts;
    const auto run_regions = [&](std::int64_t begin, std::int64_t end) {
      const std::int64_t columns = in_panels(blocking_.max_columns);
      const std::int64_t depth = packing_.row_stride();
      const Scratch<T> memory((columns + packed_rows + tile_rows) * depth +
                              (blocking_.swapped ? blocking_.max_rows * columns : 0));
      const Workspace work = {memory.data(), &memory[columns * depth],
                              &memory[(columns + packed_rows + tile_rows) * depth]};
      problem_.with_epilogue([&](Runner* runner) {
        Block block = first_block(begin);
        for (std::int64_t index = begin; index < end; ++index) {
          // Threads mostly take regions in order, so the next region is worth prefetching even if it belongs to another
          // call of this function.
          const bool is_last = index + 1 == regions || (index + 1 == end && (end * blocking_.threads) % regions == 0);
          const Block following = is_last ? Block{} : first_block(index + 1);
          multiply_region(block, following, work, runner);
          block = following;
        }
      });
    };
    if (blocking_.threads == 1) return run_regions(0, regions);
    const std::int64_t ranges = std::min(regions, 8 * blocking_.threads);
    parallel_for(ranges, [&](std::int64_t i) { run_regions(regions * i / ranges, regions * (i + 1) / ranges); });
  }

 private:
  struct Workspace {
    T* packed_b;
    T* packed_a;
    /// If the operands are swapped, the transpose of a region of C is computed here.
    T* staged;
  };

  /// One block of depth of a region, with `a` and `b` starting at that block. A depth of 0 means that there is no
  /// block.
  struct Block {
    Region region;
    MatmulOperand<T> a;
    MatmulOperand<T> b;
    std::int64_t start;
    std::int64_t depth;
  };

  std::int64_t in_panels(std::int64_t columns) const {
    return (columns + kernels_.panel_width - 1) & -kernels_.panel_width;
  }

  Block first_block(std::int64_t index) const {
    const Region region = blocking_.region(index);
    return {region, packing_.a(region.matrix).submatrix(region.row, 0),
            packing_.b(region.matrix).submatrix(0, region.column), 0, blocking_.block_depth};
  }

  void multiply_region(Block block, const Block& following, const Workspace& work, Runner* runner) const {
    for (std::int64_t start = block.depth; start < problem_.depth; start += block.depth) {
      const Block next = {block.region, block.a.submatrix(0, block.depth), block.b.submatrix(block.depth, 0), start,
                          std::min(block.depth, problem_.depth - start)};
      multiply_block(block, next, work, nullptr);
      block = next;
    }
    multiply_block(block, following, work, blocking_.swapped ? nullptr : runner);
    if (!blocking_.swapped) return;
    // Transposes the region into C sixteen rows at a time, so that the epilogue finds them in cache.
    const Region whole = block.region.transposed();
    for (std::int64_t row = 0; row < whole.rows; row += 16) {
      const Region part = {whole.matrix, whole.row + row, std::min<std::int64_t>(16, whole.rows - row), whole.column,
                           whole.columns};
      transpose_kernel(sizeof(T))(work.staged + row, staged_stride(block), problem_.c_at(part), problem_.columns,
                                  part.columns, part.rows);
      problem_.apply_epilogue(part, runner);
    }
  }

  std::int64_t staged_stride(const Block& block) const {
    return (block.region.columns + kernels_.lanes - 1) & -kernels_.lanes;
  }

  void multiply_block(const Block& block, const Block& next, const Workspace& work, Runner* runner) const {
    const Region& region = block.region;
    Prefetcher prefetcher;
    GemmArgs<T> args{};
    args.c = blocking_.swapped ? work.staged : problem_.c_at(region);
    args.c_row_stride = blocking_.swapped ? staged_stride(block) : problem_.columns;
    args.columns = blocking_.swapped ? staged_stride(block) : region.columns;
    args.depth = packing_.steps(block.depth);
    args.accumulate = block.start > 0;
    args.prefetcher = &prefetcher;
    const bool is_small = args.depth * region.columns * std::int64_t{sizeof(T)} <= resident_bytes;
    const bool streams = !prepare_b(block, work.packed_b, args) && !is_small;
    const T* held = packing_.held_rows(region, block.start);
    const bool has_usable_rows = block.a.has_plain_rows() && !packing_.rounds();
    // Rows that are a multiple of 4 KiB apart would evict each other from L1, so each strip is copied first.
    const bool copies_strips =
        streams && held == nullptr && has_usable_rows && block.a.row_stride * std::int64_t{sizeof(T)} % 4096 == 0;
    const bool reads_a_in_place = (has_usable_rows && !copies_strips) ||
                                  (!streams && !packing_.rounds() && is_resident(block.a.transposed(), block.depth));
    // Rows that are ready to use are fetched just ahead of the kernel, where they take little room in the cache.
    const bool is_ready = streams && (held != nullptr || has_usable_rows);
    const std::int64_t band = is_ready ? (copies_strips ? 1 : 2) * std::int64_t{tile_rows} : packed_rows;

    // With a short depth the time goes to writing C, which is faster along its rows than down its panels.
    const bool is_shallow = args.depth <= 16 && region.columns >= 8 * kernels_.panel_width;
    bool b_is_due = blocking_.prefetches_blocks && next.depth > 0;
    // A band takes in a short rest, so that the rest can be evened out with its last strip.
    const auto band_rows = [&](std::int64_t left) { return left < band + tile_rows / 2 ? left : band; };
    for (std::int64_t done = 0, rows = 0; done < region.rows; done += rows) {
      rows = band_rows(region.rows - done);
      const std::int64_t left = region.rows - done - rows;
      const MatmulOperand<T> a = block.a.submatrix(done, 0);
      args.a_row_stride = packing_.row_stride();
      args.a_depth_stride = 1;
      if (held != nullptr) {
        args.a = held + done * args.a_row_stride;
      } else if (reads_a_in_place) {
        args.a = a.data();
        args.a_row_stride = a.row_stride;
        args.a_depth_stride = a.column_stride;
      } else {
        packing_.pack_rows(a, rows, block.depth, work.packed_a);
        args.a = work.packed_a;
      }
      if (left > 0) {
        prefetch_a(prefetcher, block, done + rows, band_rows(left));
      } else if (next.depth > 0) {
        prefetch_a(prefetcher, next, 0, band_rows(next.region.rows));
      }
      if (b_is_due && left < 2 * packed_rows) {
        prefetch_b(prefetcher, next);
        b_is_due = false;
      }
      for (std::int64_t i = 0; i < rows; i += args.rows) {
        args.rows = streams || is_shallow ? strip_rows(rows - i) : rows;
        const Region strip = {region.matrix, region.row + done + i, args.rows, region.column, region.columns};
        if (streams && runner != nullptr) prefetch_for_epilogue(prefetcher, strip, *runner);
        (streams ? kernels_.multiply_strip : kernels_.multiply)(args);
        problem_.apply_epilogue(strip, runner);
        args.a += args.rows * args.a_row_stride;
        args.c += args.rows * args.c_row_stride;
      }
    }
  }

  void prefetch_a(Prefetcher& prefetcher, const Block& block, std::int64_t row, std::int64_t rows) const {
    const T* held = packing_.held_rows(block.region, block.start);
    if (held == nullptr) return schedule_prefetch(prefetcher, next_of_a, block.a.submatrix(row, 0), rows, block.depth);
    const std::int64_t stride = packing_.row_stride();
    prefetcher.set(next_of_a, held + row * stride, rows * stride * std::int64_t{sizeof(T)});
  }

  void prefetch_b(Prefetcher& prefetcher, const Block& block) const {
    const T* held = packing_.held_panels(block.region, block.start);
    if (held == nullptr) return schedule_prefetch(prefetcher, next_of_b, block.b, block.depth, block.region.columns);
    prefetcher.set(next_of_b, held,
                   packing_.steps(block.depth) * in_panels(block.region.columns) * std::int64_t{sizeof(T)});
  }

  /// Such an operand is a residual, or an activation that is saved for the gradient.
  void prefetch_for_epilogue(Prefetcher& prefetcher, const Region& strip, const Runner& runner) const {
    constexpr std::int64_t size = sizeof(T);
    const T* c = problem_.c_at(strip);
    if (const std::byte* operand = runner.dense_operand(c - problem_.c, c)) {
      prefetcher.set(of_epilogue, operand, problem_.columns * size, strip.rows, strip.columns * size);
    }
  }

  static bool is_resident(const MatmulOperand<T>& operand, std::int64_t rows) {
    return operand.has_plain_rows() && rows * std::abs(operand.row_stride) * std::int64_t{sizeof(T)} <= resident_bytes;
  }

  /// Points `args` at the block of B, and returns true if it is read in place instead of packed. That needs a width of
  /// whole vectors, and a block that is small or is read only once.
  bool prepare_b(const Block& block, T* packed, GemmArgs<T>& args) const {
    const MatmulOperand<T>& b = block.b;
    const std::int64_t width = kernels_.panel_width;
    const std::int64_t columns = block.region.columns;
    const T* held = packing_.held_panels(block.region, block.start);
    const bool in_place = held == nullptr && !packing_.rounds() && b.has_plain_rows() &&
                          (columns & (kernels_.lanes - 1)) == 0 &&
                          (block.region.rows <= tile_rows || (block.region.rows <= 128 && is_resident(b, block.depth)));
    args.b = in_place ? b.data() : (held != nullptr ? held : packed);
    args.b_depth_stride = in_place ? b.row_stride : width;
    args.b_panel_stride = in_place ? width : width * args.depth;
    if (!in_place && held == nullptr) packing_.pack_panels(b, block.depth, columns, packed);
    return in_place;
  }

  const MatmulProblem<T>& problem_;
  const GemmKernels<T>& kernels_;
  Blocking blocking_;
  GemmPacking<T> packing_;
};

}  // namespace

template <class T>
void gemm(const MatmulProblem<T>& problem) {
  const bool swapped = gains_by_swap(problem, gemm_kernels<T>().lanes);
  // A swap that only saves packing the larger operand is of no use once that is kept.
  if (swapped && problem.rows < problem.columns && try_gemm_with_kept_panels(problem)) return;
  Gemm<T>(problem, swapped).run();
}

template <class T>
bool try_gemm_with_kept_panels(const MatmulProblem<T>& problem) {
  Gemm<T> method(problem, problem.rows > problem.columns);
  if (method.has_kept_panels()) method.run();
  return method.has_kept_panels();
}

template bool try_gemm_with_kept_panels(const MatmulProblem<float>& problem);
template bool try_gemm_with_kept_panels(const MatmulProblem<double>& problem);
template void gemm(const MatmulProblem<float>& problem);
template void gemm(const MatmulProblem<double>& problem);

}  // namespace kiln::detail::cpu
