// The accuracy check of Winograd's method, which finds the outputs that must be recomputed. Included once for each
// target.
//
// The rounding error of a direct sum is proportional to S, the sum of |x||w| over the terms of that one output. The
// error of Winograd's method is proportional to the size of the whole tile and the whole filters. An output is
// therefore accepted only if a lower bound on its S reaches an estimate of that size:
//
// - The estimate is the square root of the sum, over the input channels, of the tile's *energy* (its sum of squares)
//   times the filter's. If the terms of all channels have the same sign, their errors add up faster than that. The
//   tile's largest output reveals this case, so it counts too.
// - One lower bound is the output's own magnitude. The other is a part of S itself: for each pixel and each block of
//   channels, the term of the channel with the largest input, which is called the *peak*. The peaks are a large part of
//   S exactly when few terms dominate S. Blocks are added only until their sum is large enough.
#if defined(KILN_WINOGRAD_GUARD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_WINOGRAD_GUARD_INL_H
#undef KILN_WINOGRAD_GUARD_INL_H
#else
#define KILN_WINOGRAD_GUARD_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "backend/cpu/convolution/winograd_kernels.h"
#include "backend/cpu/simd/interleave-inl.h"
#include "backend/cpu/simd/loops-inl.h"
#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

inline constexpr std::int64_t filter_width = filter_vectors * lanes<float>;

/// A floor is added to each energy and the sum is scaled, so that neither energies nor their products underflow. As a
/// result, outputs are rejected if the data is so small that the floor dominates, or so large that a product overflows.
inline constexpr float energy_floor = 0x1p-100F;
inline constexpr float energy_scale = 0x1p37F;

/// The transforms amplify rounding errors most for the inputs in the middle of a tile and for the outputs at its edge.
/// Along one axis, `input_gains` is the variance that an input adds, from the edge to the middle and normalized to a
/// mean of 1. `output_gains` is the relative size of the error in each output.
inline constexpr float input_gains[] = {0.175F, 0.545F, 2.28F};
inline constexpr float output_gains[] = {1, 0.75F, 0.75F, 1};

/// The factors by which the estimate, and the tile's largest output, may exceed the sum over the peaks.
inline constexpr float estimate_margin = 3;
inline constexpr float largest_output_margin = 12;
/// The weight of an output's own magnitude as a bound. It is small because that magnitude is often all of S, while the
/// margins allow for peaks that are only a small part of S.
inline constexpr float own_share = 0.2F;

HWY_INLINE Vector<float> scaled_energy(Vector<float> squares) {
  return hn::MulAdd(squares, splat(energy_scale), splat(energy_floor * energy_scale));
}

/// The energy of the tile that starts at `offset` in `rows`. It is zero only if all of the tile's elements are zero.
HWY_INLINE Vector<float> tile_energy(float* const (&rows)[tile_inputs], std::int64_t offset) {
  Vector<float> total = splat(0.0F);
  Vector<float> bits = splat(0.0F);
  KILN_UNROLLED
  for (int row = 0; row < tile_inputs / 2; ++row) {
    KILN_UNROLLED
    for (int column = 0; column < tile_inputs / 2; ++column) {
      // The four inputs that have the same distances to the edges share a gain.
      Vector<float> squares = splat(0.0F);
      KILN_UNROLLED
      for (int i = 0; i < 4; ++i) {
        const Vector<float> x = load(rows[i / 2 == 0 ? row : tile_inputs - 1 - row] + offset +
                                     (i % 2 == 0 ? column : tile_inputs - 1 - column) * lanes<float>);
        squares = hn::MulAdd(x, x, squares);
        bits = hn::Or(bits, x);
      }
      total = hn::MulAdd(squares, splat(input_gains[row] * input_gains[column]), total);
    }
  }
  return hn::IfThenZeroElse(bits == splat(0.0F), scaled_energy(total));
}

/// Magnitudes are compared as integers, with the channel's index in their lowest bits, so that one maximum gives both.
HWY_INLINE Integers peak_key(Floats values, Integers channels) {
  constexpr auto magnitude_bits = static_cast<std::int32_t>(0x7FFFFFFF & -block_depth);
  return hn::Or(hn::And(hn::BitCast(Tag<std::int32_t>(), values), splat(magnitude_bits)), channels);
}

/// The keys of the peaks of `count` pixels, at most a vector of them, whose channels are contiguous.
HWY_INLINE Floats interleaved_peak_keys(const float* pixels, const TileGrid& grid, std::int64_t count) {
  Floats keys[lanes<float>];
  KILN_UNROLLED
  for (Floats& key : keys) key = splat(0.0F);
  const auto larger = [](Floats a, Integers b) HWY_ATTR {
    return hn::BitCast(Tag<float>(), hn::Max(hn::BitCast(Tag<std::int32_t>(), a), b));
  };
  for_each_vector<float>(grid.channels, [&](std::int64_t first, auto part) HWY_ATTR {
    const Integers channels = hn::Min(hn::Iota(Tag<std::int32_t>(), 0) + splat(static_cast<std::int32_t>(first)),
                                      splat(static_cast<std::int32_t>(grid.channels - 1)));
    KILN_UNROLLED
    for (std::int64_t i = 0; i < lanes<float>; ++i) {
      keys[i] =
          larger(keys[i], peak_key(part.read(pixels + HWY_MIN(i, count - 1) * grid.pixel_stride + first), channels));
    }
  });
  transpose_vectors(keys);
  KILN_UNROLLED
  for (std::int64_t i = 1; i < lanes<float>; ++i) keys[0] = larger(keys[0], hn::BitCast(Tag<std::int32_t>(), keys[i]));
  return keys[0];
}

/// The keys of the peaks of a vector of contiguous pixels.
template <bool Short>
HWY_INLINE Vector<float> peak_keys(const float* pixels, const TileGrid& grid, std::int64_t count) {
  Vector<std::int32_t> keys = splat(0);
  Vector<std::int32_t> channel = splat(0);
  for (std::int64_t i = 0; i < grid.channels; ++i, channel = channel + splat(1)) {
    const float* from = pixels + i * grid.channel_stride;
    keys = hn::Max(keys, peak_key(Short ? load_first(from, count) : load(from), channel));
  }
  return hn::BitCast(Tag<float>(), keys);
}

static HWY_NOINLINE void find_peaks(const float* image, const TileGrid& grid, TilePeaks* peaks, float* scratch) {
  const std::int64_t height = grid.rows * tile_outputs + 2;
  const std::int64_t length = grid.columns * tile_outputs + 2;
  const std::int64_t begin = std::clamp<std::int64_t>(-grid.left, 0, length);
  const std::int64_t count = std::clamp(grid.width - grid.left, begin, length) - begin;
  std::fill_n(scratch, height * length, 0.0F);
  for (std::int64_t row = HWY_MAX(-grid.top, 0); count > 0 && row < HWY_MIN(height, grid.height - grid.top); ++row) {
    const float* from = image + ((grid.top + row) * grid.width + grid.left + begin) * grid.pixel_stride;
    float* to = scratch + row * length + begin;
    if (grid.channel_stride == 1) {
      for_each_vector<float>(count, [&](std::int64_t i, auto part) HWY_ATTR {
        part.write(interleaved_peak_keys(from + i * grid.pixel_stride, grid, count - i), to + i);
      });
      continue;
    }
    if (count < lanes<float>) {
      // A whole vector can be loaded if enough rows follow this one in memory.
      const bool is_readable = (grid.height - grid.top - row - 1) * grid.width >= lanes<float>;
      store_first<float>(is_readable ? peak_keys<false>(from, grid, count) : peak_keys<true>(from, grid, count), to,
                         count);
      continue;
    }
    for (std::int64_t next = 0; next < count; next += lanes<float>) {
      const std::int64_t first = HWY_MIN(next, count - lanes<float>);
      store<float>(peak_keys<false>(from + first, grid, count), to + first);
    }
  }
  for (std::int64_t tile = 0; tile < grid.rows * grid.columns; ++tile) {
    const float* corner = scratch + (tile / grid.columns * length + tile % grid.columns) * tile_outputs;
    for (std::int64_t row = 0; row < tile_inputs; ++row) {
      for (std::int64_t column = 0; column < tile_inputs; ++column) {
        const auto key = std::bit_cast<std::int32_t>(corner[row * length + column]);
        const auto channel = static_cast<std::int32_t>(key & (block_depth - 1));
        peaks[tile].magnitudes[row * tile_inputs + column] = std::bit_cast<float>(key - channel);
        peaks[tile].filters[row * tile_inputs + column] =
            channel * static_cast<std::int32_t>(filter_taps * filter_width);
      }
    }
  }
}

/// A filter with a zero tap gets infinite energy, because Winograd's method would let the inputs under that tap affect
/// the last bits of the result.
static HWY_NOINLINE void measure_filters(const float* panel, std::int64_t depth, float* energies) {
  const Floats infinity = splat(std::numeric_limits<float>::infinity());
  for (std::int64_t i = 0; i < depth; ++i, panel += filter_taps * filter_width, energies += filter_width) {
    KILN_UNROLLED
    for (int v = 0; v < filter_width; v += lanes<float>) {
      Floats squares = splat(0.0F);
      Floats least = infinity;
      KILN_UNROLLED
      for (int tap = 0; tap < filter_taps; ++tap) {
        const Floats magnitude = hn::Abs(load(panel + tap * filter_width + v));
        squares = hn::MulAdd(magnitude, magnitude, squares);
        least = hn::Min(least, magnitude);
      }
      store<float>(hn::IfThenElse(least == splat(0.0F), infinity, scaled_energy(squares)), energies + v);
    }
  }
}

/// The outputs of a tile are checked two rows at a time, so that their bounds fit in registers.
inline constexpr int half_tile = 2 * tile_outputs;

/// Subtracts the terms of the peaks from what the bounds of two rows of outputs lack, starting at row `top`.
HWY_INLINE void subtract_peaks(const TilePeaks& peaks, std::int64_t top, const float* filters,
                               Floats (&lacks)[half_tile]) {
  KILN_UNROLLED
  for (int row = 0; row < 4; ++row) {
    KILN_UNROLLED
    for (int column = 0; column < tile_inputs; ++column) {
      const std::int64_t pixel = (top + row) * tile_inputs + column;
      const Floats magnitude = splat(peaks.magnitudes[pixel]);
      const float* filter = filters + peaks.filters[pixel];
      KILN_UNROLLED
      for (int i = 0; i < half_tile; ++i) {
        const std::int64_t down = row - i / tile_outputs;
        const std::int64_t across = column - i % tile_outputs;
        if (down < 0 || down > 2 || across < 0 || across > 2) continue;
        lacks[i] = hn::NegMulAdd(magnitude, hn::Abs(load(filter + (3 * down + across) * filter_width)), lacks[i]);
      }
    }
  }
}

/// A mask with one bit for each output of a tile, in row-major order, of those in its first `rows` and `columns`.
HWY_INLINE unsigned outputs_within(std::int64_t rows, std::int64_t columns) {
  const unsigned row = (1U << HWY_MIN(columns, tile_outputs)) - 1;
  return row * 0x1111U & ((1U << HWY_MIN(rows, tile_outputs) * tile_outputs) - 1);
}

/// Returns the mask of those `unchecked` outputs of a tile that fail the check in any channel.
HWY_INLINE std::uint16_t rejected_outputs(const float* outputs, std::int64_t row_stride, Floats energy,
                                          unsigned unchecked, const PeakTerms& terms, std::int64_t tile) {
  // If the energy is finite, the outputs and the bounds are finite too.
  if (!hn::AllTrue(Tag<float>(), energy < splat(std::numeric_limits<float>::infinity()))) {
    return static_cast<std::uint16_t>(unchecked);
  }
  const auto magnitude = [&](std::int64_t i) HWY_ATTR {
    return hn::Abs(load(outputs + i / tile_outputs * row_stride + i % tile_outputs * lanes<float>));
  };
  Floats largest[] = {magnitude(0), magnitude(1)};
  KILN_UNROLLED
  for (int i = 2; i < tile_pixels; ++i) largest[i % 2] = hn::Max(largest[i % 2], magnitude(i));
  // Dividing by 6 makes the estimate equal to the standard deviation of an output, for random data.
  const Floats needed = hn::Max(hn::Sqrt(energy) * splat(1 / (6 * energy_scale * estimate_margin)),
                                hn::Max(largest[0], largest[1]) * splat(1 / largest_output_margin));
  unsigned rejected = 0;
  for (std::int64_t top = 0; top < tile_outputs; top += 2) {
    const std::int64_t first = top * tile_outputs;
    Floats lacks[half_tile];
    KILN_UNROLLED
    for (int i = 0; i < half_tile; ++i) {
      const float gain = output_gains[top + i / tile_outputs] * output_gains[i % tile_outputs];
      const Floats bound = (unchecked >> (first + i) & 1) != 0 ? needed * splat(gain) : splat(0.0F);
      lacks[i] = hn::IfThenZeroElse(magnitude(first + i) * splat(own_share) >= bound, bound);
    }
    for (std::int64_t block = 0;; ++block) {
      const Floats most = hn::Max(hn::Max(hn::Max(lacks[0], lacks[1]), hn::Max(lacks[2], lacks[3])),
                                  hn::Max(hn::Max(lacks[4], lacks[5]), hn::Max(lacks[6], lacks[7])));
      if (hn::AllTrue(Tag<float>(), most <= splat(0.0F))) break;
      if (block == terms.blocks) {
        KILN_UNROLLED
        for (int i = 0; i < half_tile; ++i) {
          rejected |= hn::AllTrue(Tag<float>(), lacks[i] <= splat(0.0F)) ? 0U : 1U << (first + i);
        }
        break;
      }
      subtract_peaks(terms.peaks[block * terms.stride + tile], top,
                     terms.filters + block * block_depth * filter_taps * filter_width, lacks);
    }
  }
  return static_cast<std::uint16_t>(rejected);
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
