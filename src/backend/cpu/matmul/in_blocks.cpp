// The product of two matrices, by tiles.
//
// A block of B is packed into panels and stays in L2, while strips of six rows of A pass over it and prefetch what
// comes next. A strip's results get their epilogue as soon as they are complete. Each element of C is summed over the
// same blocks of depth in the same order wherever it falls, and whichever operand is packed.
#include <algorithm>
#include <cstdlib>

#include "backend/cpu/matmul/blocking.h"
#include "backend/cpu/matmul/tile_kernels.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/transpose_kernels.h"

namespace kiln::detail::cpu {
namespace {

/// An operand that spans no more than this stays in L1 as it lies.
constexpr std::int64_t resident_bytes = std::int64_t{32} << 10;

/// Which matrices of the lookahead are the next rows of A and the next block of B.
constexpr int next_of_a = 0;
constexpr int next_of_b = 1;

/// Plans to prefetch a corner of `factor`, if it has runs with addresses.
template <class T>
void look_ahead(Lookahead& lookahead, int index, const Factor<T>& factor, std::int64_t rows, std::int64_t columns) {
  if (factor.array->dtype == DType::qfloat || (factor.row_stride != 1 && factor.column_stride != 1)) return;
  if (factor.column_stride != 1) return look_ahead(lookahead, index, factor.transposed(), columns, rows);
  const std::int64_t size = factor.is_plain() ? std::int64_t{sizeof(T)} : element_size(DType::f16);
  lookahead.set(index, factor.array->memory + factor.first * size, factor.row_stride * size, rows, columns * size);
}

template <class T>
class InBlocks {
 public:
  explicit InBlocks(const Multiplication<T>& product)
      : product_(product), blocking_(blocking_for(product, kernels_.lanes, kernels_.panel_width)) {}

  void run() const {
    const std::int64_t regions = product_.a.size() * blocking_.row_parts * blocking_.column_parts;
    const auto run_regions = [&](std::int64_t begin, std::int64_t end) {
      const std::int64_t columns = in_panels(blocking_.most_columns);
      const std::int64_t depth = in_lines(blocking_.block_depth);
      const Scratch<T> memory((columns + packed_rows) * depth +
                              (blocking_.exchanged ? blocking_.most_rows * columns : 0));
      const Workspace work = {memory.data(), &memory[columns * depth], &memory[(columns + packed_rows) * depth]};
      product_.with_epilogue([&](Runner* runner) {
        Block block = first_block(begin);
        for (std::int64_t index = begin; index < end; ++index) {
          // Threads mostly take their regions in order, so the next is worth prefetching even if it is in another
          // range.
          const bool is_last = index + 1 == regions || (index + 1 == end && (end * blocking_.threads) % regions == 0);
          const Block following = is_last ? Block{} : first_block(index + 1);
          multiply_region(block, following, work, runner);
          block = following;
        }
      });
    };
    if (blocking_.threads == 1) return run_regions(0, regions);
    parallel_ranges(regions, ceil_div(regions, 8 * blocking_.threads), run_regions);
  }

 private:
  struct Workspace {
    T* packed_b;
    T* packed_a;
    /// The transpose of a region of the result.
    T* staged;
  };

  /// One block of depth of a region, with the operands from its corner on. It has no depth if there is none.
  struct Block {
    Region region;
    Factor<T> a;
    Factor<T> b;
    std::int64_t start;
    std::int64_t depth;
  };

  std::int64_t in_panels(std::int64_t columns) const {
    return (columns + kernels_.panel_width - 1) & -kernels_.panel_width;
  }

  static std::int64_t in_lines(std::int64_t count) { return round_up(count, allocation_alignment / sizeof(T)); }

  Block first_block(std::int64_t index) const {
    const Region region = blocking_.region(index);
    const Factor<T> a = product_.a[region.matrix];
    const Factor<T> b = product_.b[region.matrix];
    return {region, (blocking_.exchanged ? b.transposed() : a).from(region.row, 0),
            (blocking_.exchanged ? a.transposed() : b).from(0, region.column), 0, blocking_.block_depth};
  }

  void multiply_region(Block block, const Block& following, const Workspace& work, Runner* runner) const {
    for (std::int64_t start = block.depth; start < product_.depth; start += block.depth) {
      const Block next = {block.region, block.a.from(0, block.depth), block.b.from(block.depth, 0), start,
                          std::min(block.depth, product_.depth - start)};
      multiply_block(block, next, work, nullptr);
      block = next;
    }
    multiply_block(block, following, work, blocking_.exchanged ? nullptr : runner);
    if (!blocking_.exchanged) return;
    // A square of the transposition at a time, so that the epilogue finds its rows in cache.
    const Region whole = block.region.transposed();
    for (std::int64_t row = 0; row < whole.rows; row += 16) {
      const Region part = {whole.matrix, whole.row + row, std::min<std::int64_t>(16, whole.rows - row), whole.column,
                           whole.columns};
      transpose_kernel(sizeof(T))(work.staged + row, staged_stride(block), product_.corner_of(part), product_.columns,
                                  part.columns, part.rows);
      product_.finish(part, runner);
    }
  }

  std::int64_t staged_stride(const Block& block) const {
    return (block.region.columns + kernels_.lanes - 1) & -kernels_.lanes;
  }

  void multiply_block(const Block& block, const Block& next, const Workspace& work, Runner* runner) const {
    const Region& region = block.region;
    Lookahead lookahead;
    Tiles<T> tiles{};
    tiles.c = blocking_.exchanged ? work.staged : product_.corner_of(region);
    tiles.c_row_stride = blocking_.exchanged ? staged_stride(block) : product_.columns;
    tiles.columns = blocking_.exchanged ? staged_stride(block) : region.columns;
    tiles.depth = block.depth;
    tiles.accumulate = block.start > 0;
    tiles.lookahead = &lookahead;
    const bool is_small = block.depth * region.columns * std::int64_t{sizeof(T)} <= resident_bytes;
    const bool streams = !prepare_b(block, work.packed_b, tiles) && !is_small;
    const bool a_is_resident = !streams && is_resident(block.a.transposed(), block.depth);

    const std::int64_t rows_at_once = streams ? tile_rows : packed_rows;
    bool b_is_due = blocking_.prefetches_blocks && next.depth > 0;
    for (std::int64_t done = 0; done < region.rows; done += packed_rows) {
      const std::int64_t rows = std::min(packed_rows, region.rows - done);
      const std::int64_t left = region.rows - done - rows;
      prepare_a(block.a.from(done, 0), rows, a_is_resident, work.packed_a, tiles);
      if (left > 0) {
        look_ahead(lookahead, next_of_a, block.a.from(done + rows, 0), std::min(packed_rows, left), block.depth);
      } else if (next.depth > 0) {
        look_ahead(lookahead, next_of_a, next.a, std::min(packed_rows, next.region.rows), next.depth);
      }
      if (b_is_due && left < 2 * packed_rows) {
        look_ahead(lookahead, next_of_b, next.b, next.depth, next.region.columns);
        b_is_due = false;
      }
      for (std::int64_t i = 0; i < rows; i += rows_at_once) {
        tiles.rows = std::min(rows_at_once, rows - i);
        (streams ? kernels_.multiply_strip : kernels_.multiply)(tiles);
        product_.finish({region.matrix, region.row + done + i, tiles.rows, region.column, region.columns}, runner);
        tiles.a += tiles.rows * tiles.a_row_stride;
        tiles.c += tiles.rows * tiles.c_row_stride;
      }
    }
  }

  static bool is_resident(const Factor<T>& factor, std::int64_t rows) {
    return factor.has_plain_rows() && rows * std::abs(factor.row_stride) * std::int64_t{sizeof(T)} <= resident_bytes;
  }

  /// Rows that are contiguous are read where they are. Others would each pull in a cache line for every element.
  static void prepare_a(const Factor<T>& a, std::int64_t rows, bool resident, T* packed, Tiles<T>& tiles) {
    const bool in_place = resident || a.has_plain_rows();
    tiles.a = in_place ? a.data() : packed;
    tiles.a_row_stride = in_place ? a.row_stride : in_lines(tiles.depth);
    tiles.a_depth_stride = in_place ? a.column_stride : 1;
    if (!in_place) a.copy(rows, tiles.depth, packed, tiles.a_row_stride);
  }

  /// Points `tiles` at the block of B, and tells whether that is in place: it has whole vectors, and is small or is
  /// read only once.
  bool prepare_b(const Block& block, T* packed, Tiles<T>& tiles) const {
    const Factor<T>& b = block.b;
    const std::int64_t width = kernels_.panel_width;
    const std::int64_t columns = block.region.columns;
    const bool in_place = b.has_plain_rows() && (columns & (kernels_.lanes - 1)) == 0 &&
                          (block.region.rows <= tile_rows || (block.region.rows <= 128 && is_resident(b, block.depth)));
    tiles.b = in_place ? b.data() : packed;
    tiles.b_depth_stride = in_place ? b.row_stride : width;
    tiles.b_panel_stride = in_place ? width : width * block.depth;
    if (in_place) return true;
    if (b.has_plain_rows()) {
      kernels_.pack_panels(b.data(), b.row_stride, block.depth, columns, packed);
      return false;
    }
    for (std::int64_t column = 0; column < columns; column += width, packed += tiles.b_panel_stride) {
      const std::int64_t part = std::min(width, columns - column);
      if ((part & (kernels_.lanes - 1)) != 0) std::fill_n(packed, tiles.b_panel_stride, T{0});
      b.from(0, column).copy(block.depth, part, packed, width);
    }
    return false;
  }

  const TileKernels<T>& kernels_ = tile_kernels<T>();
  const Multiplication<T>& product_;
  Blocking blocking_;
};

}  // namespace

template <class T>
void multiply_in_blocks(const Multiplication<T>& product) {
  InBlocks<T>(product).run();
}

template void multiply_in_blocks(const Multiplication<float>& product);
template void multiply_in_blocks(const Multiplication<double>& product);

}  // namespace kiln::detail::cpu
