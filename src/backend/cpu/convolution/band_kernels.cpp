// Sums and maxima of small windows of rows that are read in place. The padding at the ends of a row is masked out.
#include "backend/cpu/convolution/band_kernels.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/convolution/band_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// How many elements ahead the input and the results are prefetched.
constexpr std::int64_t band_ahead = 1024;

/// The columns of a vector of windows are read from here as their elements are.
constexpr std::array<float, 32> counting = [] {
  std::array<float, 32> values = {};
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}();

/// The loads of `Lanes` windows that are `Stride` apart.
template <int Lanes, int Stride>
struct WindowVectors {
  using D = hn::CappedTag<float, Lanes>;
  using V = hn::Vec<D>;

  /// What `tap` reads in the windows that start at `row`. Nothing beyond the last window is loaded. The first and the
  /// last window are in their own lanes, and the others in the order that `in_order` undoes.
  static HWY_INLINE V read(const float* row, int tap) {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (Stride == 2) {
      const V low = hn::LoadU(D(), row + HWY_MAX(tap - 1, 0));
      const V high = hn::LoadU(D(), row + HWY_MAX(tap - 1, 0) + Lanes);
#if HWY_TARGET == HWY_AVX2
      // Shuffles across the halves of a vector are slow, so only the results get one.
      if constexpr (Lanes == 8) {
        return {tap == 0 ? _mm256_shuffle_ps(low.raw, high.raw, 0x88) : _mm256_shuffle_ps(low.raw, high.raw, 0xDD)};
      }
#endif
      return tap == 0 ? hn::ConcatEven(D(), high, low) : hn::ConcatOdd(D(), high, low);
    }
#endif
    return hn::LoadU(D(), row + tap);
  }

  static HWY_INLINE V in_order(V results) {
#if HWY_TARGET == HWY_AVX2
    if constexpr (Stride == 2 && Lanes == 8) {
      results.raw = _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(results.raw), 0xD8));
    }
#endif
    return results;
  }

  /// The mask of all lanes, but for `lane` if `hides`.
  static HWY_INLINE hn::Mask<D> all_but(int lane, bool hides) {
    return hn::Iota(D(), 0) != hn::Set(D(), static_cast<float>(hides ? lane : -1));
  }
};

enum class Reducing : std::uint8_t { sum, max, max_with_indices };

/// The results of a vector of windows. The bits of each index are kept as those of a float.
template <class V>
struct WindowResults {
  /// Keeps the first largest value or NaN.
  HWY_INLINE void take_larger(const WindowResults& later) {
    const auto stays = hn::Or(later.values <= values, hn::IsNaN(values));
    values = hn::IfThenElse(stays, values, later.values);
    indices = hn::IfThenElse(stays, indices, later.indices);
  }

  V values = {};
  V indices = {};
};

/// Computes the vector at `column` of `band_rows_at_once` rows. The masks are for the first and last taps of a row.
/// Padding has the index of the nearest element, since a window of minus infinities may choose it.
template <Reducing What, int Side, int Stride, int Lanes, bool IsMasked, class V, class M>
HWY_INLINE void reduce_windows(const Band& band, const V* weights, std::int64_t column, M first_mask, M last_mask) {
  using Windows = WindowVectors<Lanes, Stride>;
  const typename Windows::D tag;
  const hn::RebindToSigned<decltype(tag)> integers;
  constexpr bool is_max = What != Reducing::sum;
  const V padding = hn::Set(tag, is_max ? -std::numeric_limits<float>::infinity() : 0.0F);
  const std::int64_t left = column * Stride - band.padding;
  const auto lefts =
      hn::ConvertTo(integers, Windows::read(counting.data(), 0)) + hn::Set(integers, static_cast<std::int32_t>(left));
  WindowResults<V> results[band_rows_at_once] = {};
  KILN_UNROLLED
  for (auto& result : results) result.values = padding;
  KILN_UNROLLED
  for (int row = 0; row < (band_rows_at_once - 1) * Stride + Side; ++row) {
    const float* from = band.inputs[row] + left;
    if (row >= Side - Stride && Lanes == lanes<float>) prefetch(from, band_ahead);
    WindowResults<V> of_row = {};
    KILN_UNROLLED
    for (int tap = 0; tap < Side; ++tap) {
      V x = Windows::read(from, tap);
      if (IsMasked && (tap == 0 || tap == Side - 1)) {
        const M inside = tap == 0 ? first_mask : last_mask;
        x = is_max ? hn::IfThenElse(inside, x, padding) : hn::IfThenElseZero(inside, x);
      }
      if constexpr (is_max) {
        const V columns = hn::BitCast(tag, hn::Max(lefts + hn::Set(integers, tap), hn::Zero(integers)));
        if (tap == 0) of_row = {x, columns};
        if (tap > 0) of_row.take_larger({x, columns});
      } else {
        KILN_UNROLLED
        for (int i = 0; i < band_rows_at_once; ++i) {
          const int down = row - i * Stride;
          if (down < 0 || down >= Side) continue;
          results[i].values = hn::MulAdd(weights[down * Side + tap], x, results[i].values);
        }
      }
    }
    if constexpr (What == Reducing::max_with_indices) {
      const auto start = static_cast<std::int32_t>(std::max<std::int64_t>(band.top + row, 0) * band.input_width);
      of_row.indices = hn::BitCast(tag, hn::BitCast(integers, of_row.indices) + hn::Set(integers, start));
    }
    KILN_UNROLLED
    for (int i = 0; i < band_rows_at_once; ++i) {
      const int down = row - i * Stride;
      if (is_max && down == 0) results[i] = of_row;
      if (is_max && down > 0 && down < Side) results[i].take_larger(of_row);
    }
  }
  KILN_UNROLLED
  for (int i = 0; i < band_rows_at_once; ++i) {
    const std::int64_t offset = i * band.width + column;
    if (i * Lanes * std::int64_t{sizeof(float)} % cache_line == 0) {
      prefetch(band.out, band_rows_at_once * column + i * Lanes + band_ahead);
    }
    hn::StoreU(Windows::in_order(results[i].values), tag, band.out + offset);
    if constexpr (What == Reducing::max_with_indices) {
      hn::StoreU(hn::BitCast(integers, Windows::in_order(results[i].indices)), integers, band.indices + offset);
    }
  }
}

/// The last vector of a row, and the last rows, overlap those before them.
template <Reducing What, int Side, int Stride, int Lanes>
void reduce_band(const Band& whole) {
  using Windows = WindowVectors<Lanes, Stride>;
  const Band band = whole;
  typename Windows::V weights[Side * Side];
  KILN_UNROLLED
  for (int i = 0; i < Side * Side; ++i) {
    weights[i] = hn::Set(typename Windows::D(), What == Reducing::sum ? band.weights[i] : 0);
  }
  constexpr bool may_pad = most_band_padding(Side) > 0;
  const std::int64_t last = band.width - Lanes;
  const auto all = Windows::all_but(0, false);
  const auto first_mask = Windows::all_but(0, band.padding > 0);
  const auto last_mask = Windows::all_but(Lanes - 1, band.overhangs);
  for (std::int64_t next = 0; next < band.height; next += band_rows_at_once) {
    const std::int64_t done = HWY_MIN(next, band.height - band_rows_at_once);
    Band rows = band;
    rows.inputs += done * Stride;
    rows.top += done * Stride;
    rows.out += done * band.width;
    if (What == Reducing::max_with_indices) rows.indices += done * band.width;
    if (last > 0) reduce_windows<What, Side, Stride, Lanes, may_pad>(rows, weights, 0, first_mask, all);
    for (std::int64_t column = Lanes; column < last; column += Lanes) {
      reduce_windows<What, Side, Stride, Lanes, false>(rows, weights, column, all, all);
    }
    reduce_windows<What, Side, Stride, Lanes, may_pad>(rows, weights, last, last == 0 ? first_mask : all, last_mask);
  }
}

/// Each input gives a square of 2x2 results.
template <int Lanes>
void spread_band(const Band& whole) {
  const hn::CappedTag<float, Lanes> tag;
  const Band band = whole;
  decltype(hn::Zero(tag)) weights[4];
  KILN_UNROLLED
  for (int i = 0; i < 4; ++i) weights[i] = hn::Set(tag, band.weights[3 - i]);
  for (std::int64_t row = 0; row < band.height; ++row) {
    const float* from = band.inputs[row];
    for (std::int64_t next = 0; next < band.width; next += Lanes) {
      const std::int64_t column = HWY_MIN(next, band.width - Lanes);
      const auto x = hn::LoadU(tag, from + column);
      KILN_UNROLLED
      for (int i = 0; i < 4; i += 2) {
        float* to = band.out + (4 * row + i) * band.width + 2 * column;
        prefetch(to, band_ahead);
        hn::StoreInterleaved2(hn::MulAdd(weights[i], x, hn::Zero(tag)), hn::MulAdd(weights[i + 1], x, hn::Zero(tag)),
                              tag, to);
      }
    }
  }
}

/// Short rows take narrower vectors if the stride is 2. Otherwise it is faster to run vectors across the planes.
template <int Side, int Stride, int Lanes = lanes<float>>
BandKernels band_kernels_of(std::int64_t width) {
  if (width < Lanes) {
    if constexpr (Stride == 2 && Lanes > 4) return band_kernels_of<Side, Stride, Lanes / 2>(width);
    return {};
  }
  BandKernels kernels = {reduce_band<Reducing::sum, Side, Stride, Lanes>,
                         reduce_band<Reducing::max, Side, Stride, Lanes>};
  if constexpr (Lanes == lanes<float>)
    kernels.max_with_indices = reduce_band<Reducing::max_with_indices, Side, Stride, Lanes>;
  if constexpr (Side == Stride) kernels.spread = spread_band<Lanes>;
  return kernels;
}

BandKernels choose_band_kernels(std::int64_t side, std::int64_t stride, std::int64_t width) {
  if (side == 3 && stride == 1) return band_kernels_of<3, 1>(width);
  if (side == 3 && stride == 2) return band_kernels_of<3, 2>(width);
  return side == 2 && stride == 2 ? band_kernels_of<2, 2>(width) : BandKernels{};
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_band_kernels);

BandKernels band_kernels(std::int64_t side, std::int64_t stride, std::int64_t width) {
  return HWY_DYNAMIC_DISPATCH(choose_band_kernels)(side, stride, width);
}

}  // namespace kiln::detail::cpu
#endif
