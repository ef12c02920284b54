// The product of two large matrices.
//
// A block of B is packed into panels and stays in L2, while strips of six rows of A, each in L1, pass over it. A
// strip's results get their epilogue as soon as they are complete. Each element of C is summed over the same blocks
// of depth in the same order wherever it falls, so how threads divide C changes no bit.
#include <unistd.h>

#include <algorithm>

#include "backend/cpu/matmul/multiplication.h"
#include "backend/cpu/scratch.h"
#include "backend/cpu/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

/// A strip of A this deep takes a quarter of a 32 KiB L1, which B streams through.
constexpr std::int64_t max_depth_bytes = 1280;

/// Rows of A that are packed at once where they are not contiguous: whole strips, and whole cache lines.
constexpr std::int64_t packed_rows = 48;

/// Half of L2; the rest is for the rows of A and C that pass through.
std::int64_t packed_block_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const std::int64_t l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
  constexpr std::int64_t l2_bytes = 0;
#endif
  return std::clamp<std::int64_t>(l2_bytes / 2, std::int64_t{128} << 10, std::int64_t{1} << 20);
}

template <class T>
class InBlocks {
 public:
  explicit InBlocks(const Multiplication<T>& product)
      : product_(product),
        block_depth_(ceil_div(product.depth, ceil_div(product.depth * std::int64_t{sizeof(T)}, max_depth_bytes))),
        strips_(ceil_div(product.rows, strip_rows)),
        panels_(ceil_div(product.columns, kernels_.panel_width)) {}

  void run() const {
    const double grains = static_cast<double>(product_.a.size() * product_.rows * product_.columns) *
                          static_cast<double>(product_.depth) / product_grain;
    const auto threads = static_cast<std::int64_t>(grains < 2 ? 1 : std::min<double>(grains, thread_count()));
    const Division division = divide(threads);
    const std::int64_t regions = product_.a.size() * division.row_parts * division.column_parts;
    const std::int64_t packed_columns = ceil_div(panels_, division.column_parts) * kernels_.panel_width;
    const std::int64_t scratch_bytes = (packed_columns + packed_rows) * block_depth_ * std::int64_t{sizeof(T)};
    parallel_ranges(regions, threads == 1 ? regions : ceil_div(regions, 8 * threads),
                    [&](std::int64_t begin, std::int64_t end) {
                      const Memory scratch = allocate_host(scratch_bytes);
                      product_.with_epilogue([&](Runner* runner) {
                        for (std::int64_t i = begin; i < end; ++i) {
                          multiply(region_at(i, division), reinterpret_cast<T*>(scratch.data()), runner);
                        }
                      });
                    });
  }

 private:
  /// How each matrix of the result is cut into regions.
  struct Division {
    std::int64_t row_parts;
    std::int64_t column_parts;
  };

  // Threads divide columns first, because then no two pack the same part of B.
  Division divide(std::int64_t threads) const {
    const std::int64_t parts = ceil_div(threads, product_.a.size());
    const std::int64_t panel_bytes = block_depth_ * kernels_.panel_width * std::int64_t{sizeof(T)};
    const std::int64_t fewest = ceil_div(panels_, std::max<std::int64_t>(packed_block_bytes() / panel_bytes, 1));
    const std::int64_t column_parts = std::min(panels_, round_up(fewest, parts));
    // A few panels may not divide evenly. Then each thread takes all of them, and some of the rows.
    const std::int64_t widest_share = ceil_div(panels_, parts) * kernels_.panel_width;
    if (widest_share * parts * 8 > product_.columns * 9 && product_.rows >= parts * packed_rows) return {parts, fewest};
    return {std::min(strips_, ceil_div(parts, column_parts)), column_parts};
  }

  Region region_at(std::int64_t index, const Division& division) const {
    const auto row_at = [&](std::int64_t part) {
      return std::min(strips_ * part / division.row_parts * strip_rows, product_.rows);
    };
    const auto column_at = [&](std::int64_t part) {
      return std::min(panels_ * part / division.column_parts * kernels_.panel_width, product_.columns);
    };
    const std::int64_t column_part = index % division.column_parts;
    const std::int64_t row_part = index / division.column_parts % division.row_parts;
    return {index / division.column_parts / division.row_parts, row_at(row_part),
            row_at(row_part + 1) - row_at(row_part), column_at(column_part),
            column_at(column_part + 1) - column_at(column_part)};
  }

  void multiply(const Region& region, T* scratch, Runner* runner) const {
    const Factor<T> a = product_.a[region.matrix];
    const Factor<T> b = product_.b[region.matrix];
    T* packed_a = scratch + round_up(region.columns, kernels_.panel_width) * block_depth_;
    Strip<T> strip{};
    strip.c_row_stride = product_.columns;
    strip.columns = region.columns;
    for (std::int64_t k = 0; k < product_.depth; k += block_depth_) {
      strip.depth = std::min(block_depth_, product_.depth - k);
      strip.accumulate = k > 0;
      prepare_b(b.from(k, region.column), region.rows, scratch, strip);
      for (std::int64_t done = 0; done < region.rows; done += packed_rows) {
        const std::int64_t rows = std::min(packed_rows, region.rows - done);
        prepare_a(a.from(region.row + done, k), rows, packed_a, strip);
        for (std::int64_t i = 0; i < rows; i += strip_rows, strip.a += strip_rows * strip.a_row_stride) {
          strip.rows = std::min<std::int64_t>(strip_rows, rows - i);
          const Region part = {region.matrix, region.row + done + i, strip.rows, region.column, region.columns};
          strip.c = product_.corner_of(part);
          kernels_.multiply_strip(strip);
          if (k + strip.depth == product_.depth) product_.finish(part, runner);
        }
      }
    }
  }

  /// Rows that are contiguous are read where they are. Others would each pull in a cache line for every element.
  static void prepare_a(const Factor<T>& a, std::int64_t rows, T* packed, Strip<T>& strip) {
    strip.a = a.has_plain_rows() ? a.data() : packed;
    strip.a_row_stride = a.has_plain_rows() ? a.row_stride : strip.depth;
    strip.a_depth_stride = 1;
    if (a.has_plain_rows()) return;
    if (a.row_stride != 1 || a.column_stride == 1) return a.copy(rows, strip.depth, packed, strip.depth);
    a.transposed().copy(strip.depth, rows, packed, packed_rows);
    strip.a_row_stride = 1;
    strip.a_depth_stride = packed_rows;
  }

  /// Points `strip` at a block of B: packed, unless a single strip reads it and it has whole vectors.
  void prepare_b(const Factor<T>& b, std::int64_t rows, T* packed, Strip<T>& strip) const {
    const std::int64_t width = kernels_.panel_width;
    const bool in_place = b.has_plain_rows() && rows <= strip_rows && strip.columns % kernels_.lanes == 0;
    strip.b = in_place ? b.data() : packed;
    strip.b_depth_stride = in_place ? b.row_stride : width;
    strip.b_panel_stride = in_place ? width : width * strip.depth;
    if (in_place) return;
    if (b.has_plain_rows()) return kernels_.pack_panels(b.data(), b.row_stride, strip.depth, strip.columns, packed);
    for (std::int64_t column = 0; column < strip.columns; column += width, packed += strip.b_panel_stride) {
      const std::int64_t columns = std::min(width, strip.columns - column);
      if (columns % kernels_.lanes != 0) std::fill_n(packed, strip.b_panel_stride, T{0});
      b.from(0, column).copy(strip.depth, columns, packed, width);
    }
  }

  MatmulKernels<T> kernels_ = matmul_kernels<T>();
  const Multiplication<T>& product_;
  std::int64_t block_depth_;
  std::int64_t strips_;
  std::int64_t panels_;
};

}  // namespace

template <class T>
void multiply_in_blocks(const Multiplication<T>& product) {
  InBlocks<T>(product).run();
}

template void multiply_in_blocks(const Multiplication<float>& product);
template void multiply_in_blocks(const Multiplication<double>& product);

}  // namespace kiln::detail::cpu
