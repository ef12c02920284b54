// The cost model and the cache arithmetic behind `blocking_for`.
#include "backend/cpu/matmul/blocking.h"

#include <algorithm>
#include <bit>

#include "backend/cpu/matmul/gemm_kernels.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "platform/processor.h"

namespace kiln::detail::cpu {
namespace {

/// The limit on the depth of a block. Each block takes one pass over C, which favours deep blocks. But a deeper block
/// leaves room in L2 for fewer columns, and its sums collect more rounding error.
constexpr std::int64_t max_depth_bytes = 1536;

/// Prefetching the next block of B needs smaller blocks. That only pays for an A of up to this many rows.
constexpr std::int64_t max_rows_to_prefetch_for = 512;

/// The limit on a region of a swapped product, which stays in L2 until it is complete and is then transposed into C.
constexpr std::int64_t max_staged_bytes = std::int64_t{256} << 10;

std::int64_t level2_bytes() {
  static const std::int64_t reported = level2_cache_bytes();
  return std::clamp<std::int64_t>(reported, std::int64_t{256} << 10, std::int64_t{2} << 20);
}

/// Estimates the time for one index of depth, in vector multiply-adds, if `b` is the operand that is packed into
/// panels.
template <class T>
double cost_of_step(const MatmulOperand<T>& a, const MatmulOperand<T>& b, std::int64_t rows, std::int64_t columns,
                    std::int64_t lanes, double packings, bool rounds) {
  constexpr double copy = 4;
  constexpr double transposition = 12;
  const auto height = static_cast<double>(rows);
  const auto vectors = static_cast<double>((columns + lanes - 1) >> std::countr_zero(static_cast<unsigned>(lanes)));
  const double for_a = a.has_plain_rows() && !rounds ? 0 : (a.column_stride == 1 ? copy : transposition);
  const double for_b = b.column_stride == 1 ? copy : transposition + (b.is_plain() ? 0 : copy);
  // A tile that is one vector wide is limited by its loads. A is packed again after every few panels.
  return height * std::max(vectors, 1.5) + height / static_cast<double>(lanes) * for_a * std::max(vectors / 16, 1.0) +
         vectors * for_b * packings;
}

// Divides each matrix into at least `parts` regions. Threads that write side by side in the same rows take each other's
// cache lines when they prefetch, so many rows are divided. With few, columns are, so that no two pack the same part of
// B.
void divide(Blocking& blocking, std::int64_t parts, std::int64_t size) {
  const std::int64_t strips = ceil_div(blocking.rows, tile_rows);
  const std::int64_t panels = ceil_div(blocking.columns, blocking.panel_width);
  const std::int64_t panel_bytes = blocking.block_steps * blocking.panel_width * size;
  const std::int64_t block_bytes = level2_bytes() * (blocking.prefetches_blocks ? 5 : 10) / 16;
  const std::int64_t fewest = ceil_div(panels, std::max<std::int64_t>(block_bytes / panel_bytes, 1));
  // If there are too few panels to divide evenly, each thread takes all of the panels and some of the rows.
  const std::int64_t widest_share = ceil_div(panels, parts) * blocking.panel_width;
  const bool uneven = widest_share * parts * 8 > blocking.columns * 9;
  // With a short depth, as in a low-rank update, packing B costs nothing beside writing C.
  const bool is_shallow = blocking.block_steps <= 32;
  const bool prefers_rows = uneven || is_shallow || blocking.swapped || 2 * blocking.rows >= blocking.columns ||
                            blocking.rows >= parts * 4 * packed_rows;
  const bool by_rows = prefers_rows && blocking.rows >= parts * packed_rows;
  blocking.column_parts = by_rows ? fewest : std::min(panels, round_up(fewest, parts));
  blocking.max_columns = ceil_div(panels, blocking.column_parts) * blocking.panel_width;
  blocking.row_parts = by_rows ? parts : ceil_div(parts, blocking.column_parts);
  if (blocking.swapped) {
    const std::int64_t staged = blocking.rows * std::min(blocking.max_columns, blocking.columns) * size;
    blocking.row_parts = round_up(ceil_div(staged, max_staged_bytes), blocking.row_parts);
  }
  blocking.row_parts = std::min(blocking.row_parts, strips);
  blocking.max_rows = ceil_div(strips, blocking.row_parts) * tile_rows;
}

}  // namespace

Region Blocking::region(std::int64_t index) const {
  if (row_parts * column_parts == 1) return {index, 0, rows, 0, columns};
  const std::int64_t strips = ceil_div(rows, tile_rows);
  const std::int64_t panels = ceil_div(columns, panel_width);
  const auto row_at = [&](std::int64_t part) { return std::min(strips * part / row_parts * tile_rows, rows); };
  const auto column_at = [&](std::int64_t part) {
    return std::min(panels * part / column_parts * panel_width, columns);
  };
  const std::int64_t column_part = index % column_parts;
  const std::int64_t row_part = index / column_parts % row_parts;
  return {index / column_parts / row_parts, row_at(row_part), row_at(row_part + 1) - row_at(row_part),
          column_at(column_part), column_at(column_part + 1) - column_at(column_part)};
}

template <class T>
bool gains_by_swap(const MatmulProblem<T>& problem, std::int64_t lanes) {
  const MatmulOperand<T>& a = problem.a.first();
  const MatmulOperand<T>& b = problem.b.first();
  const double size = static_cast<double>(problem.rows) * static_cast<double>(problem.columns);
  const double packings = std::max(size * sizeof(T) / max_staged_bytes, 1.0);
  const bool rounds = problem.dot != Bf16Dot::none;
  const double for_result = (rounds ? 40 : 20) * size / static_cast<double>(lanes * problem.depth);
  return cost_of_step(b.transposed(), a.transposed(), problem.columns, problem.rows, lanes, packings, rounds) +
             for_result <
         cost_of_step(a, b, problem.rows, problem.columns, lanes, 1, rounds);
}

template <class T>
std::int64_t block_depth_for(std::int64_t depth, Bf16Dot dot) {
  const std::int64_t size = dot == Bf16Dot::none ? std::int64_t{sizeof(T)} : element_size(DType::bf16);
  const std::int64_t blocks = ceil_div(depth, max_depth_bytes / size);
  // A depth that is a multiple of a cache line also avoids splitting most quantized blocks.
  return blocks == 1 ? depth : round_up(ceil_div(depth, blocks), 128 / size);
}

template <class T>
Blocking blocking_for(const MatmulProblem<T>& problem, bool swapped, std::int64_t panel_width) {
  constexpr std::int64_t size = sizeof(T);
  const std::int64_t depth = problem.depth;
  const std::int64_t per_step = problem.dot == Bf16Dot::none ? 1 : 2;
  const std::int64_t matrices = problem.a.size();
  const double grains = static_cast<double>(matrices * problem.rows * problem.columns) *
                        static_cast<double>(ceil_div(depth, per_step)) / matmul_grain;
  Blocking blocking = {.swapped = swapped,
                       .rows = swapped ? problem.columns : problem.rows,
                       .columns = swapped ? problem.rows : problem.columns,
                       .panel_width = panel_width,
                       .block_depth = block_depth_for<T>(depth, problem.dot),
                       .threads = static_cast<std::int64_t>(
                           grains < 2 ? 1 : std::min(std::max(grains / 2, 2.0), static_cast<double>(problem.threads)))};
  blocking.block_steps = ceil_div(blocking.block_depth, per_step);
  blocking.prefetches_blocks = !swapped && problem.rows <= max_rows_to_prefetch_for;
  const bool is_small = std::max({blocking.rows, blocking.columns, depth}) <= 128;
  if (blocking.threads > matrices || !is_small) divide(blocking, ceil_div(blocking.threads, matrices), size);
  return blocking;
}

template bool gains_by_swap(const MatmulProblem<float>& problem, std::int64_t lanes);
template bool gains_by_swap(const MatmulProblem<double>& problem, std::int64_t lanes);
template std::int64_t block_depth_for<float>(std::int64_t depth, Bf16Dot dot);
template std::int64_t block_depth_for<double>(std::int64_t depth, Bf16Dot dot);
template Blocking blocking_for(const MatmulProblem<float>& problem, bool swapped, std::int64_t panel_width);
template Blocking blocking_for(const MatmulProblem<double>& problem, bool swapped, std::int64_t panel_width);

}  // namespace kiln::detail::cpu
