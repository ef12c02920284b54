// The vector loops of max pooling.
#include "backend/cpu/pooling/pooling_kernels.h"

#include <limits>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/pooling/pooling_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

using Columns = Vector<std::int32_t>;

/// The part of the input that one vector of pooling windows reads.
struct WindowRows {
  const float* plane;
  /// The offsets in the plane of the windows' first and last rows that are not padding.
  std::int64_t top;
  std::int64_t bottom;
  /// The column of the first window's last tap.
  std::int64_t right;
};

struct WindowMaxima {
  Vector<float> values;
  Columns positions;
};

/// Finds the maximum of each of a vector of windows. Lanes that fall outside the row load neighbouring memory, and are
/// masked out. Taps are visited backwards and win ties, so the first maximum is chosen, and even a window of -inf gets
/// an index. A `Stride` of 0 means any stride: that version gathers, and reads nothing outside the row.
template <int Stride, bool WithIndices>
HWY_INLINE WindowMaxima max_of_windows(const ConvolutionAxis& across, std::int64_t row_step, Columns offsets,
                                       const WindowRows& rows) {
  WindowMaxima best = {splat(-std::numeric_limits<float>::infinity()), splat(0)};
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
      if (WithIndices) {
        best.positions = hn::IfThenElse(hn::RebindMask(Tag<std::int32_t>(), wins),
                                        columns + splat(static_cast<std::int32_t>(row)), best.positions);
      }
    }
  }
  return best;
}

template <int Stride, bool WithIndices>
HWY_NOINLINE void max_pool_with_stride(const MaxPooling job, std::int64_t begin, std::int64_t end) {
  const ConvolutionAxis& down = job.down;
  const ConvolutionAxis& across = job.across;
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
      const WindowMaxima best = readable ? max_of_windows<Stride, WithIndices>(across, row_step, offsets, rows)
                                         : max_of_windows<0, WithIndices>(across, row_step, offsets, rows);
      // Lanes past the end of the row land on outputs that are written later.
      if (end - index >= lanes<float>) {
        store<float>(best.values, job.values + index);
        if (WithIndices) store<std::int32_t>(best.positions, job.positions + index);
      } else {
        store_first<float>(best.values, job.values + index, end - index);
        if (WithIndices) store_first<std::int32_t>(best.positions, job.positions + index, end - index);
      }
      index += HWY_MIN(lanes<float>, across.outputs - column);
    }
    if (++row < down.outputs) continue;
    row = 0;
    plane += plane_size;
  }
}

template <bool WithIndices>
void max_pool_with_any_stride(const MaxPooling& job, std::int64_t begin, std::int64_t end) {
  if (job.across.stride == 1) return max_pool_with_stride<1, WithIndices>(job, begin, end);
  if (job.across.stride == 2) return max_pool_with_stride<2, WithIndices>(job, begin, end);
  max_pool_with_stride<0, WithIndices>(job, begin, end);
}

void max_pool_range(const MaxPooling& pooling, std::int64_t begin, std::int64_t end) {
  (pooling.positions != nullptr ? max_pool_with_any_stride<true> : max_pool_with_any_stride<false>)(pooling, begin,
                                                                                                    end);
}

MaxPoolKernel choose_max_pool_kernel() { return max_pool_range; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_max_pool_kernel);

MaxPoolKernel max_pool_kernel() { return HWY_DYNAMIC_DISPATCH(choose_max_pool_kernel)(); }

}  // namespace kiln::detail::cpu
#endif
