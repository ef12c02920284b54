// Scatter, which assigns or combines values at given indices along one axis. One thread handles all of the values that
// go to an element, in order, so there are no atomics and the result is deterministic. There are two methods:
//
// - By columns: threads divide the other axes, and each goes through the scattered axis in order.
// - By rows, if whole rows share an index, as in the gradient of an embedding: the indices are sorted, and threads
//   divide the destination rows.
//
// The inner loops of both are in scatter_loops.cpp.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/indexing/scatter_loops.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/elements.h"
#include "backend/cpu/strided/strided_view.h"

namespace kiln::detail::cpu {
namespace {

/// Views the operands as a batch of matrices. A *column* of such a matrix runs along the scattered axis.
class ScatterMatrices {
 public:
  ScatterMatrices(const Array& values, const IndexArray& indices, const Array& out)
      : size_(element_size(out.dtype)),
        starts_{values.layout, indices.array.layout,
                Layout{values.layout.shape, out.layout.strides, out.layout.offset}},
        whole_{.length = values.layout.shape[indices.axis],
               .width = 1,
               .values = values.memory,
               .value_strides = {values.layout.strides[indices.axis], 0},
               .indices = reinterpret_cast<const std::int64_t*>(indices.array.memory),
               .index_strides = {indices.array.layout.strides[indices.axis], 0},
               .out = out.memory,
               .out_strides = {out.layout.strides[indices.axis], 0},
               .range = IndexRange(indices, out.layout)} {
    for (Layout& layout : starts_) layout.shape[indices.axis] = 1;
    coalesce_together(starts_, 1);
    // Long columns that are contiguous in the output are processed one at a time.
    if (whole_.out_strides.along == 1 && whole_.length >= 16) return;
    whole_.width = starts_[0].shape.back();
    whole_.value_strides.across = starts_[0].strides.back();
    whole_.index_strides.across = starts_[1].strides.back();
    whole_.out_strides.across = starts_[2].strides.back();
    for (Layout& layout : starts_) layout.shape.back() = 1;
  }

  std::int64_t count() const { return starts_[0].count(); }
  std::int64_t element_bytes() const { return size_; }
  /// The sizes and strides that all of the matrices share.
  const ScatterTile& geometry() const { return whole_; }

  /// Whether all columns have the same indices, so that whole rows are scattered.
  bool moves_rows() const {
    return whole_.index_strides.across == 0 && whole_.out_strides.across == 1 && starts_[1].distinct_count() == 1;
  }

  /// At most `width` columns of one matrix, starting at `column`.
  ScatterTile tile(std::int64_t matrix, std::int64_t column, std::int64_t width) const {
    ScatterTile part = whole_;
    part.width = std::min(width, whole_.width - column);
    part.values += (position_of(starts_[0], matrix) + column * part.value_strides.across) * size_;
    part.indices += position_of(starts_[1], matrix) + column * part.index_strides.across;
    part.out += (position_of(starts_[2], matrix) + column * part.out_strides.across) * size_;
    return part;
  }

 private:
  std::int64_t size_;
  /// Where each matrix starts in the values, the indices and the output.
  std::array<Layout, 3> starts_;
  ScatterTile whole_;
};

/// An upper bound on the number of values in a column that have the same index. That is normally the column's length.
/// But for a single column whose f64 totals would not fit in cache, it pays to count the indices by their low bits,
/// since a low bound makes those totals unnecessary.
std::int64_t max_duplicates(const ScatterMatrices& matrices) {
  constexpr std::int64_t fits_in_cache = 1 << 16;
  const ScatterTile column = matrices.tile(0, 0, 1);
  if (matrices.count() > 1 || matrices.geometry().width > 1 || column.range.size <= fits_in_cache ||
      column.length <= max_f32_duplicates || column.length > 16 * column.range.size) {
    return column.length;
  }
  PoolVector<std::uint8_t> counts(std::bit_ceil(static_cast<std::size_t>(column.length / 32)));
  for (std::int64_t i = 0; i < column.length; ++i) {
    std::int64_t index = column.indices[i * column.index_strides.along];
    if (!column.range.resolve(index) || ++counts[static_cast<std::size_t>(index) & (counts.size() - 1)] == 0)
      return column.length;
  }
  static_assert(max_f32_duplicates == 256, "a count wraps around at it");
  return max_f32_duplicates;
}

/// Divides the columns among the threads.
bool scatter_by_columns(const ScatterLoops& loops, const ScatterMatrices& matrices) {
  const ScatterTile& geometry = matrices.geometry();
  // The part of the output that a band of columns writes should fit in L2.
  const std::int64_t fitting = 65536 / std::max<std::int64_t>(geometry.range.size, 1) / 16 * 16;
  const std::int64_t band = std::min(geometry.width, std::clamp<std::int64_t>(fitting, 16, 256));
  const std::int64_t bands = ceil_div(geometry.width, band);
  std::atomic<bool> in_range = true;
  parallel_ranges(matrices.count() * bands, ceil_div(elementwise_grain, geometry.length * band),
                  [&](std::int64_t begin, std::int64_t end) {
                    const Scratch<double> totals(loops.needs_totals ? geometry.range.size * band : 0);
                    for (std::int64_t unit = begin; unit < end; ++unit) {
                      if (!loops.tile(matrices.tile(unit / bands, unit % bands * band, band), totals.data()))
                        in_range = false;
                    }
                  });
  return in_range;
}

/// Groups the rows by their destination, and divides the groups among the threads. It touches only the rows of the
/// output that receive a value.
bool scatter_by_rows(CpuBackend& backend, const ScatterLoops& loops, const ScatterMatrices& matrices) {
  const ScatterTile first = matrices.tile(0, 0, 1);
  const std::int64_t length = first.length;
  const Scratch<std::int64_t> targets(length);
  for (std::int64_t i = 0; i < length; ++i) {
    targets[i] = first.indices[i * first.index_strides.along];
    if (!first.range.resolve(targets[i])) return false;
  }
  const Scratch<std::int64_t> order(length);
  backend.sort({reinterpret_cast<const std::byte*>(targets.data()), DType::i64, 1, length}, false, length,
               reinterpret_cast<std::byte*>(order.data()));
  const auto continues = [&](std::int64_t i) {
    return i > 0 && i < length && targets[order[i]] == targets[order[i - 1]];
  };

  const std::int64_t size = matrices.element_bytes();
  const std::int64_t band = std::min(matrices.geometry().width, max_group_width);
  const std::int64_t bands = ceil_div(matrices.geometry().width, band);
  // Each range processes the groups that begin inside it.
  parallel_ranges(
      matrices.count() * bands * length, ceil_div(reduction_grain, band), [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t unit = begin / length; unit * length < end; ++unit) {
          const ScatterTile tile = matrices.tile(unit / bands, unit % bands * band, band);
          const auto out_row = [&](std::int64_t i) {
            return tile.out + targets[order[i]] * tile.out_strides.along * size;
          };
          const std::int64_t stop = std::min(end - unit * length, length);
          std::int64_t start = std::max<std::int64_t>(begin - unit * length, 0);
          while (start < stop && continues(start)) ++start;
          for (std::int64_t next = start + 1; start < stop; start = next++) {
            while (continues(next)) ++next;
            if (next < length) {
              prefetch_start(out_row(next), tile.width * size);
              if (tile.value_strides.across == 1)
                prefetch_start(tile.values + order[next] * tile.value_strides.along * size, tile.width * size);
            }
            loops.group({&order[start], next - start, tile.width, tile.values, tile.value_strides, out_row(start)});
          }
        }
      });
  return true;
}

}  // namespace

bool CpuBackend::scatter(std::optional<Op> combine, const Array& values, const IndexArray& indices, const Array& out) {
  const ScatterMatrices matrices(values, indices, out);
  const bool sums_floats = combine == Op::add && out.dtype == DType::f32;
  const ScatterLoops loops =
      scatter_loops(combine, out.dtype, sums_floats ? max_duplicates(matrices) : matrices.geometry().length);
  // Sorting an index costs about as much as scattering this many elements.
  constexpr std::int64_t worth_grouping = 16;
  const ScatterTile& geometry = matrices.geometry();
  const bool totals_are_mostly_unused = loops.needs_totals && geometry.range.size > worth_grouping * geometry.length;
  return matrices.moves_rows() && (geometry.width >= worth_grouping || totals_are_mostly_unused)
             ? scatter_by_rows(*this, loops, matrices)
             : scatter_by_columns(loops, matrices);
}

}  // namespace kiln::detail::cpu
