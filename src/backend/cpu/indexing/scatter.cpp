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
#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/indexing/scatter_loops.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/elements.h"
#include "backend/cpu/strided/walk.h"

namespace kiln::detail::cpu {
namespace {

/// Views the operands as a batch of matrices. A *column* of such a matrix runs along the scattered axis.
class ScatterSheets {
 public:
  ScatterSheets(const Array& values, const IndexArray& indices, const Array& out)
      : size_(element_size(out.dtype)),
        starts_{values.layout, indices.array.layout,
                Layout{values.layout.shape, out.layout.strides, out.layout.offset}},
        whole_{.length = values.layout.shape[indices.axis],
               .width = 1,
               .values = values.memory,
               .value_steps = {values.layout.strides[indices.axis], 0},
               .indices = reinterpret_cast<const std::int64_t*>(indices.array.memory),
               .index_steps = {indices.array.layout.strides[indices.axis], 0},
               .out = out.memory,
               .out_steps = {out.layout.strides[indices.axis], 0},
               .range = IndexRange(indices, out.layout)} {
    for (Layout& layout : starts_) layout.shape[indices.axis] = 1;
    coalesce_together(starts_, 1);
    // Long columns that are contiguous in the output are processed one at a time.
    if (whole_.out_steps.along == 1 && whole_.length >= 16) return;
    whole_.width = starts_[0].shape.back();
    whole_.value_steps.across = starts_[0].strides.back();
    whole_.index_steps.across = starts_[1].strides.back();
    whole_.out_steps.across = starts_[2].strides.back();
    for (Layout& layout : starts_) layout.shape.back() = 1;
  }

  std::int64_t count() const { return starts_[0].count(); }
  std::int64_t element_bytes() const { return size_; }
  /// The sizes and strides that all of the matrices share.
  const ScatterPatch& form() const { return whole_; }

  /// Whether all columns have the same indices, so that whole rows are scattered.
  bool moves_rows() const {
    return whole_.index_steps.across == 0 && whole_.out_steps.across == 1 && starts_[1].distinct_count() == 1;
  }

  /// At most `width` columns of one matrix, starting at `column`.
  ScatterPatch patch(std::int64_t sheet, std::int64_t lane, std::int64_t width) const {
    ScatterPatch part = whole_;
    part.width = std::min(width, whole_.width - lane);
    part.values += (position_of(starts_[0], sheet) + lane * part.value_steps.across) * size_;
    part.indices += position_of(starts_[1], sheet) + lane * part.index_steps.across;
    part.out += (position_of(starts_[2], sheet) + lane * part.out_steps.across) * size_;
    return part;
  }

 private:
  std::int64_t size_;
  /// Where each matrix starts in the values, the indices and the output.
  std::array<Layout, 3> starts_;
  ScatterPatch whole_;
};

/// An upper bound on the number of values in a column that have the same index. That is normally the column's length.
/// But for a single column whose f64 totals would not fit in cache, it pays to count the indices by their low bits,
/// since a low bound makes those totals unnecessary.
std::int64_t longest_chain(const ScatterSheets& sheets) {
  constexpr std::int64_t fits_in_cache = 1 << 16;
  const ScatterPatch lane = sheets.patch(0, 0, 1);
  if (sheets.count() > 1 || sheets.form().width > 1 || lane.range.size <= fits_in_cache || lane.length <= short_chain ||
      lane.length > 16 * lane.range.size) {
    return lane.length;
  }
  PoolVector<std::uint8_t> counts(std::bit_ceil(static_cast<std::size_t>(lane.length / 32)));
  for (std::int64_t i = 0; i < lane.length; ++i) {
    std::int64_t index = lane.indices[i * lane.index_steps.along];
    if (!lane.range.resolve(index) || ++counts[static_cast<std::size_t>(index) & (counts.size() - 1)] == 0)
      return lane.length;
  }
  static_assert(short_chain == 256, "a count wraps around at it");
  return short_chain;
}

/// Divides the columns among the threads.
bool scatter_by_lanes(const ScatterLoops& loops, const ScatterSheets& sheets) {
  const ScatterPatch& form = sheets.form();
  // The part of the output that a band of columns writes should fit in L2.
  const std::int64_t fitting = 65536 / std::max<std::int64_t>(form.range.size, 1) / 16 * 16;
  const std::int64_t band = std::min(form.width, std::clamp<std::int64_t>(fitting, 16, 256));
  const std::int64_t bands = ceil_div(form.width, band);
  std::atomic<bool> in_range = true;
  parallel_ranges(sheets.count() * bands, ceil_div(elementwise_grain, form.length * band),
                  [&](std::int64_t begin, std::int64_t end) {
                    const Scratch<double> totals(loops.needs_totals ? form.range.size * band : 0);
                    for (std::int64_t unit = begin; unit < end; ++unit) {
                      if (!loops.patch(sheets.patch(unit / bands, unit % bands * band, band), totals.data()))
                        in_range = false;
                    }
                  });
  return in_range;
}

/// Groups the rows by their destination, and divides the groups among the threads. It touches only the rows of the
/// output that receive a value.
bool scatter_by_rows(CpuBackend& backend, const ScatterLoops& loops, const ScatterSheets& sheets) {
  const ScatterPatch first = sheets.patch(0, 0, 1);
  const std::int64_t length = first.length;
  const Scratch<std::int64_t> targets(length);
  for (std::int64_t i = 0; i < length; ++i) {
    targets[i] = first.indices[i * first.index_steps.along];
    if (!first.range.resolve(targets[i])) return false;
  }
  const Scratch<std::int64_t> order(length);
  backend.sort({reinterpret_cast<const std::byte*>(targets.data()), DType::i64, 1, length}, false, length,
               reinterpret_cast<std::byte*>(order.data()));
  const auto continues = [&](std::int64_t i) {
    return i > 0 && i < length && targets[order[i]] == targets[order[i - 1]];
  };

  const std::int64_t size = sheets.element_bytes();
  const std::int64_t band = std::min(sheets.form().width, widest_scatter_group);
  const std::int64_t bands = ceil_div(sheets.form().width, band);
  // Each range processes the groups that begin inside it.
  parallel_ranges(
      sheets.count() * bands * length, ceil_div(reduction_grain, band), [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t unit = begin / length; unit * length < end; ++unit) {
          const ScatterPatch patch = sheets.patch(unit / bands, unit % bands * band, band);
          const auto out_row = [&](std::int64_t i) {
            return patch.out + targets[order[i]] * patch.out_steps.along * size;
          };
          const std::int64_t stop = std::min(end - unit * length, length);
          std::int64_t start = std::max<std::int64_t>(begin - unit * length, 0);
          while (start < stop && continues(start)) ++start;
          for (std::int64_t next = start + 1; start < stop; start = next++) {
            while (continues(next)) ++next;
            if (next < length) {
              prefetch_start(out_row(next), patch.width * size);
              if (patch.value_steps.across == 1)
                prefetch_start(patch.values + order[next] * patch.value_steps.along * size, patch.width * size);
            }
            loops.group({&order[start], next - start, patch.width, patch.values, patch.value_steps, out_row(start)});
          }
        }
      });
  return true;
}

}  // namespace

bool CpuBackend::scatter(std::optional<Op> combine, const Array& values, const IndexArray& indices, const Array& out) {
  const ScatterSheets sheets(values, indices, out);
  const bool sums_floats = combine == Op::add && out.dtype == DType::f32;
  const ScatterLoops loops =
      scatter_loops(combine, out.dtype, sums_floats ? longest_chain(sheets) : sheets.form().length);
  // Sorting an index costs about as much as scattering this many elements.
  constexpr std::int64_t worth_grouping = 16;
  const ScatterPatch& form = sheets.form();
  const bool totals_are_mostly_unused = loops.needs_totals && form.range.size > worth_grouping * form.length;
  return sheets.moves_rows() && (form.width >= worth_grouping || totals_are_mostly_unused)
             ? scatter_by_rows(*this, loops, sheets)
             : scatter_by_lanes(loops, sheets);
}

}  // namespace kiln::detail::cpu
