// Max pooling straight from the input, with a vector of windows of one row. Lanes that fall outside the row load its
// neighbours in memory, and are masked.
#include "backend/cpu/kernels/pooling.h"

#include <limits>

#include "backend/cpu/kernels/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/pooling.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

using Columns = Vector<std::int32_t>;

/// What a vector of windows reads.
struct WindowRows {
  const float* plane;
  /// The positions in the plane of the first and last of its rows that exist.
  std::int64_t top;
  std::int64_t bottom;
  /// The column of the first window's last tap.
  std::int64_t right;
};

struct Winners {
  Vector<float> values;
  Columns positions;
};

/// Taps are visited backwards and win ties, so that even a window of -inf gets a position. A `Stride` of 0 is any, and
/// reads only what is inside the row.
template <int Stride, bool Locates>
HWY_INLINE Winners winners_of(const WindowAxis& across, std::int64_t row_step, Columns offsets,
                              const WindowRows& rows) {
  Winners best = {splat(-std::numeric_limits<float>::infinity()), splat(0)};
  const Vector<std::uint32_t> width = splat(static_cast<std::uint32_t>(across.inputs));
  for (std::int64_t row = rows.bottom; row >= rows.top; row -= row_step) {
    for (std::int64_t tap = across.taps, column = rows.right; tap > 0; --tap, column -= across.dilation) {
      const Columns columns = offsets + splat(static_cast<std::int32_t>(column));
      const auto inside = hn::BitCast(Tag<std::uint32_t>(), columns) < width;
      Vector<float> value;
      if constexpr (Stride == 0) {
        value = hn::GatherIndex(Tag<float>(), rows.plane + row,
                                hn::IfThenElseZero(hn::RebindMask(Tag<std::int32_t>(), inside), columns));
      } else {
        value = load(rows.plane + row + column);
#if HWY_TARGET != HWY_SCALAR
        if (Stride == 2) value = hn::ConcatEven(Tag<float>(), load(rows.plane + row + column + lanes<float>), value);
#endif
      }
      const auto wins = hn::And(hn::RebindMask(Tag<float>(), inside), hn::Or(value >= best.values, hn::IsNaN(value)));
      best.values = hn::IfThenElse(wins, value, best.values);
      if (Locates) {
        best.positions = hn::IfThenElse(hn::RebindMask(Tag<std::int32_t>(), wins),
                                        columns + splat(static_cast<std::int32_t>(row)), best.positions);
      }
    }
  }
  return best;
}

template <int Stride, bool Locates>
HWY_NOINLINE void largest_with_stride(const MaxPooling job, std::int64_t begin, std::int64_t end) {
  const WindowAxis& down = job.down;
  const WindowAxis& across = job.across;
  const std::int64_t plane_size = down.inputs * across.inputs;
  const std::int64_t row_step = down.dilation * across.inputs;
  const Columns offsets = hn::Iota(Tag<std::int32_t>(), 0) * splat(static_cast<std::int32_t>(across.stride));
  std::int64_t column = begin % across.outputs;
  std::int64_t row = begin / across.outputs % down.outputs;
  std::int64_t plane = begin / across.outputs / down.outputs * plane_size;
  for (std::int64_t index = begin; index < end; column = 0) {
    WindowRows rows = {job.input + plane, down.source(row, 0) * across.inputs,
                       down.source(row, down.taps - 1) * across.inputs, 0};
    while (rows.top < 0) rows.top += row_step;
    while (rows.bottom >= plane_size) rows.bottom -= row_step;
    for (; column < across.outputs && index < end; column += lanes<float>) {
      rows.right = across.source(column, across.taps - 1);
      const bool readable = plane + rows.top + across.source(column, 0) >= 0 &&
                            plane + rows.bottom + rows.right + Stride * lanes<float> <= job.planes * plane_size;
      const Winners best = readable ? winners_of<Stride, Locates>(across, row_step, offsets, rows)
                                    : winners_of<0, Locates>(across, row_step, offsets, rows);
      // Spare lanes land on results that are still to be written.
      if (end - index >= lanes<float>) {
        store<float>(best.values, job.values + index);
        if (Locates) store<std::int32_t>(best.positions, job.positions + index);
      } else {
        store_first<float>(best.values, job.values + index, end - index);
        if (Locates) store_first<std::int32_t>(best.positions, job.positions + index, end - index);
      }
      index += HWY_MIN(lanes<float>, across.outputs - column);
    }
    if (++row < down.outputs) continue;
    row = 0;
    plane += plane_size;
  }
}

template <bool Locates>
void largest_with_any_stride(const MaxPooling& job, std::int64_t begin, std::int64_t end) {
  if (job.across.stride == 1) return largest_with_stride<1, Locates>(job, begin, end);
  if (job.across.stride == 2) return largest_with_stride<2, Locates>(job, begin, end);
  largest_with_stride<0, Locates>(job, begin, end);
}

void largest_of_windows(const MaxPooling& pooling, std::int64_t begin, std::int64_t end) {
  (pooling.positions != nullptr ? largest_with_any_stride<true> : largest_with_any_stride<false>)(pooling, begin, end);
}

LargestKernel choose_largest_kernel() { return largest_of_windows; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_largest_kernel);

LargestKernel largest_kernel() { return HWY_DYNAMIC_DISPATCH(choose_largest_kernel)(); }

}  // namespace kiln::detail::cpu
#endif
