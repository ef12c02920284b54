// Sums small windows of rows that are read in place. The padding at the ends of a row is masked out.
#include "backend/cpu/convolution/depthwise_rows_kernels.h"

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/convolution/depthwise_rows_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// What tap number `tap` reads in a vector of windows that starts at `row`. Nothing beyond the last window is loaded.
template <int Stride>
HWY_INLINE Floats load_tap(const float* row, int tap) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (Stride == 2) {
    if (tap == 0) return hn::ConcatEven(Tag<float>(), load(row + lanes<float>), load(row));
    return hn::ConcatOdd(Tag<float>(), load(row + tap - 1 + lanes<float>), load(row + tap - 1));
  }
#endif
  return load(row + tap);
}

/// All bits are set in each lane, except in `lane` if `hides`.
HWY_INLINE Floats mask_without(std::int64_t lane, bool hides) {
  const Integers hidden = splat(static_cast<std::int32_t>(hides ? lane : -1));
  return hn::BitCast(Tag<float>(), hn::IfThenZeroElse(hn::Iota(Tag<std::int32_t>(), 0) == hidden, splat(-1)));
}

/// Computes the vector at `column` of `band_rows_at_once` rows. The masks are for the first and last taps of a row.
template <int Side, int Stride, bool IsMasked>
HWY_INLINE void sum_band_vector(const Band& band, const Floats (&weights)[Side * Side], std::int64_t column,
                                Floats first_mask, Floats last_mask) {
  constexpr std::int64_t ahead = 1024;
  Floats sums[band_rows_at_once];
  KILN_UNROLLED
  for (Floats& sum : sums) sum = splat(0.0F);
  KILN_UNROLLED
  for (int row = 0; row < (band_rows_at_once - 1) * Stride + Side; ++row) {
    const float* from = band.inputs[row] + (column * Stride - band.padding);
    if (row >= Side - Stride) prefetch(from, ahead);
    KILN_UNROLLED
    for (int tap = 0; tap < Side; ++tap) {
      Floats x = load_tap<Stride>(from, tap);
      if (IsMasked && tap == 0) x = hn::And(x, first_mask);
      if (IsMasked && tap == Side - 1) x = hn::And(x, last_mask);
      KILN_UNROLLED
      for (int i = 0; i < band_rows_at_once; ++i) {
        const int down = row - i * Stride;
        if (down >= 0 && down < Side) sums[i] = hn::MulAdd(weights[down * Side + tap], x, sums[i]);
      }
    }
  }
  KILN_UNROLLED
  for (int i = 0; i < band_rows_at_once; ++i) {
    prefetch(band.out, i * band.width + column + ahead);
    store<float>(sums[i], band.out + i * band.width + column);
  }
}

/// The last vector of a row, and the last rows, overlap those before them.
template <int Side, int Stride>
void sum_band(const Band& whole) {
  Floats weights[Side * Side];
  KILN_UNROLLED
  for (int i = 0; i < Side * Side; ++i) weights[i] = splat(whole.weights[i]);
  const Band band = whole;
  const std::int64_t last = band.width - lanes<float>;
  const Floats all = mask_without(0, false);
  const Floats first_mask = mask_without(0, band.padding > 0);
  const Floats last_mask = mask_without(lanes<float> - 1, band.overhangs);
  for (std::int64_t next = 0; next < band.height; next += band_rows_at_once) {
    const std::int64_t top = HWY_MIN(next, band.height - band_rows_at_once);
    Band rows = band;
    rows.inputs += top * Stride;
    rows.out += top * band.width;
    if (last > 0) sum_band_vector<Side, Stride, true>(rows, weights, 0, first_mask, all);
    for (std::int64_t column = lanes<float>; column < last; column += lanes<float>) {
      sum_band_vector<Side, Stride, false>(rows, weights, column, all, all);
    }
    sum_band_vector<Side, Stride, true>(rows, weights, last, last == 0 ? first_mask : all, last_mask);
  }
}

BandKernel choose_band_kernel(std::int64_t side, std::int64_t stride) {
  if (side == 3 && stride == 1) return sum_band<3, 1>;
  if (side == 3 && stride == 2) return sum_band<3, 2>;
  return side == 2 && stride == 2 ? sum_band<2, 2> : nullptr;
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_band_kernel);

BandKernel band_kernel(std::int64_t side, std::int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(choose_band_kernel)(side, stride);
}

}  // namespace kiln::detail::cpu
#endif
