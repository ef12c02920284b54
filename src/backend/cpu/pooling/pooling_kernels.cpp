// The vector loops of max pooling.
#include "backend/cpu/pooling/pooling_kernels.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/pooling/pooling_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/loops-inl.h"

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

/// The maximum of a plane, unless it has a NaN or infinities of both signs, which give NaN.
HWY_INLINE float max_or_nan(const float* plane, std::int64_t size) {
  if (size < lanes<float>) return std::numeric_limits<float>::quiet_NaN();
  Floats largest[] = {load(plane), load(plane + size - lanes<float>)};
  Floats sums[] = {largest[0], largest[1]};
  for (std::int64_t i = lanes<float>; i + lanes<float> < size; i += 2 * lanes<float>) {
    KILN_UNROLLED
    for (int k = 0; k < 2; ++k) {
      const Floats values = load(plane + HWY_MIN(i + k * lanes<float>, size - lanes<float>));
      largest[k] = hn::Max(largest[k], values);
      sums[k] = sums[k] + values;
    }
  }
  if (!hn::AllFalse(Tag<float>(), hn::IsNaN(sums[0] + sums[1]))) return std::numeric_limits<float>::quiet_NaN();
  return extreme_lane<true, float>(hn::Max(largest[0], largest[1]));
}

/// The index of the first largest element or NaN, given what `max_or_nan` found.
HWY_INLINE std::int64_t index_of_max(const float* plane, std::int64_t size, float largest) {
  if (std::isnan(largest)) {
    const float* nan = std::find_if(plane, plane + size, [](float value) { return std::isnan(value); });
    return (nan != plane + size ? nan : std::max_element(plane, plane + size)) - plane;
  }
  for (std::int64_t next = 0;; next += lanes<float>) {
    const std::int64_t first = HWY_MIN(next, size - lanes<float>);
    const auto lane = hn::FindFirstTrue(Tag<float>(), load(plane + first) == splat(largest));
    if (lane >= 0) return first + lane;
  }
}

void max_of_planes(const MaxPooling& job, std::int64_t begin, std::int64_t end) {
  const std::int64_t size = job.down.inputs * job.across.inputs;
  for (std::int64_t i = begin; i < end; ++i) {
    const float* plane = job.input + i * size;
    const float largest = job.values[i] = max_or_nan(plane, size);
    // Which zero comes first decides the sign of a zero maximum.
    if (job.positions == nullptr && std::abs(largest) > 0) continue;
    const std::int64_t index = index_of_max(plane, size, largest);
    job.values[i] = plane[index];
    if (job.positions != nullptr) job.positions[i] = static_cast<std::int32_t>(index);
  }
}

/// A window of minus infinities chooses its first tap, which may be padding. Its index is then too small.
template <bool WithIndices>
HWY_NOINLINE void max_of_vector_windows(const VectorWindows job) {
  for (std::size_t first = 0; first < job.positions.size(); first += max_windows_at_once) {
    const auto position = [&](std::size_t i) { return HWY_MIN(first + i, job.positions.size() - 1); };
    const float* inputs[max_windows_at_once];
    Floats best[max_windows_at_once];
    Integers indices[max_windows_at_once];
    KILN_UNROLLED
    for (int i = 0; i < max_windows_at_once; ++i) {
      inputs[i] = job.patch + job.positions[position(i)];
      best[i] = load(inputs[i] + job.taps[0]);
      indices[i] = splat(0);
    }
    for (std::size_t tap = 1; tap < job.taps.size(); ++tap) {
      KILN_UNROLLED
      for (int i = 0; i < max_windows_at_once; ++i) {
        const Floats value = load(inputs[i] + job.taps[tap]);
        const auto stays = hn::Or(value <= best[i], hn::IsNaN(best[i]));
        best[i] = hn::IfThenElse(stays, best[i], value);
        if constexpr (WithIndices) {
          indices[i] =
              hn::IfThenElse(hn::RebindMask(Tag<std::int32_t>(), stays), indices[i], splat(job.tap_indices[tap]));
        }
      }
    }
    KILN_UNROLLED
    for (int i = 0; i < max_windows_at_once; ++i) {
      store<float>(best[i], job.values + (first + i) * lanes<float>);
      if constexpr (WithIndices) {
        const Integers index =
            hn::Max(indices[i] + splat(job.position_indices[position(i)]), splat(job.least_indices[position(i)]));
        store<float>(hn::BitCast(Tag<float>(), index), job.indices + (first + i) * lanes<float>);
      }
    }
  }
}

void max_across_planes(const VectorWindows& windows) {
  (windows.indices != nullptr ? max_of_vector_windows<true> : max_of_vector_windows<false>)(windows);
}

MaxPoolKernels choose_max_pool_kernels() { return {max_pool_range, max_of_planes, max_across_planes}; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_max_pool_kernels);

MaxPoolKernels max_pool_kernels() { return HWY_DYNAMIC_DISPATCH(choose_max_pool_kernels)(); }

}  // namespace kiln::detail::cpu
#endif
