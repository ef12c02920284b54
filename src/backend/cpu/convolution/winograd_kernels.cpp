// Winograd's input, filter and output transforms, and the products between them.
#include "backend/cpu/convolution/winograd_kernels.h"

#include <algorithm>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/convolution/winograd_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/convolution/winograd_guard-inl.h"
#include "backend/cpu/simd/interleave-inl.h"
#include "backend/cpu/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

using Channels = Vector<float>;
constexpr std::int64_t channel_lanes = lanes<float>;

/// The interpolation point c and its powers. Rounding errors grow least near this value, and its powers are exact in
/// f32.
constexpr float c1 = 0.6875F;
constexpr float c2 = c1 * c1;
constexpr float c3 = c2 * c1;

HWY_INLINE Channels plus_times(Channels sum, float factor, Channels x) { return hn::MulAdd(splat(factor), x, sum); }
HWY_INLINE Channels minus_times(Channels sum, float factor, Channels x) { return hn::NegMulAdd(splat(factor), x, sum); }

/// The input transform along one axis. It weights the elements by the coefficients of each point's Lagrange polynomial.
HWY_INLINE void input_transform_1d(const Channels (&line)[tile_inputs], Channels (&values)[tile_inputs]) {
  constexpr double scale = 1 / (2.0 * c2 * (1.0 - c2 * c2));
  KILN_UNROLLED
  for (int triple = 0; triple < 2; ++triple) {
    Channels x[tile_inputs];
    KILN_UNROLLED
    for (int i = 0; i < tile_inputs; ++i) x[i] = line[triple == 0 ? i : tile_inputs - 1 - i];
    Channels* to = values + 3 * triple;
    const Channels even = minus_times(x[2], c2, x[4]) * splat(static_cast<float>(scale));
    const Channels odd = minus_times(x[1], c2, x[3]);
    to[0] = minus_times(x[0] + x[4], static_cast<float>(c2 + 1.0 / c2), x[2]);
    to[1] = plus_times(even, static_cast<float>(scale * c1), odd);
    to[2] = minus_times(even, static_cast<float>(scale * c1), odd);
  }
}

/// The output transform along one axis. It is the transpose of evaluating a polynomial with four coefficients.
HWY_INLINE void output_transform_1d(const Channels (&values)[tile_inputs], Channels (&line)[tile_outputs]) {
  const Channels even[] = {values[1] + values[2], values[4] + values[5]};
  const Channels odd[] = {values[1] - values[2], values[4] - values[5]};
  line[0] = plus_times(values[0] + even[0], c3, odd[1]);
  line[1] = plus_times(odd[0] * splat(c1), c2, even[1]);
  line[2] = plus_times(odd[1] * splat(c1), c2, even[0]);
  line[3] = plus_times(values[3] + even[1], c3, odd[0]);
}

HWY_INLINE void transform_input_tile(float* const (&rows)[tile_inputs], std::int64_t offset,
                                     const TransformedTiles to) {
  Channels halfway[tile_inputs][tile_inputs];
  Channels values[tile_inputs];
  KILN_UNROLLED
  for (int column = 0; column < tile_inputs; ++column) {
    Channels line[tile_inputs];
    KILN_UNROLLED
    for (int row = 0; row < tile_inputs; ++row) line[row] = load(rows[row] + offset + column * channel_lanes);
    input_transform_1d(line, values);
    KILN_UNROLLED
    for (int row = 0; row < tile_inputs; ++row) halfway[row][column] = values[row];
  }
  KILN_UNROLLED
  for (int row = 0; row < tile_inputs; ++row) {
    input_transform_1d(halfway[row], values);
    KILN_UNROLLED
    for (int column = 0; column < tile_inputs; ++column) store<float>(values[column], to.at(0, row * 6 + column));
  }
}

HWY_INLINE void transform_output_tile(const TransformedTiles from, float* to, std::int64_t row_stride) {
  Channels halfway[tile_outputs][tile_inputs];
  Channels line[tile_outputs];
  KILN_UNROLLED
  for (int column = 0; column < tile_inputs; ++column) {
    Channels values[tile_inputs];
    KILN_UNROLLED
    for (int row = 0; row < tile_inputs; ++row) values[row] = load(from.at(0, row * 6 + column));
    output_transform_1d(values, line);
    KILN_UNROLLED
    for (int row = 0; row < tile_outputs; ++row) halfway[row][column] = line[row];
  }
  KILN_UNROLLED
  for (int row = 0; row < tile_outputs; ++row) {
    output_transform_1d(halfway[row], line);
    KILN_UNROLLED
    for (int column = 0; column < tile_outputs; ++column) {
      store<float>(line[column], to + row * row_stride + column * channel_lanes);
    }
  }
}

HWY_INLINE void load_pixels(const float* from, const TileGrid& grid, std::int64_t count, float* to) {
  if (grid.channel_stride != 1)
    return vectors_from_lines(from, {grid.channels, grid.channel_stride, count}, to, channel_lanes);
  for (std::int64_t i = 0; i < count; ++i, from += grid.pixel_stride) {
    store<float>(grid.channels == channel_lanes ? load(from) : load_first(from, grid.channels, from[grid.channels - 1]),
                 to + i * channel_lanes);
  }
}

/// The input rows for one row of tiles go through a ring buffer, so that they stay in L1.
void transform_inputs(const float* image, const TileGrid& grid, const TransformedTiles& to, float* scratch) {
  const std::int64_t length = (grid.columns - 1) * tile_outputs + tile_inputs;
  const std::int64_t begin = std::clamp<std::int64_t>(-grid.left, 0, length);
  const std::int64_t end = std::clamp(grid.width - grid.left, begin, length);
  const auto ring = [&](std::int64_t row) { return scratch + row % tile_inputs * length * channel_lanes; };
  for (std::int64_t tile_row = 0, row = 0; tile_row < grid.rows; ++tile_row) {
    for (; row < tile_row * tile_outputs + tile_inputs; ++row) {
      const std::int64_t source = grid.top + row;
      const bool inside = source >= 0 && source < grid.height && begin < end;
      if (inside) {
        load_pixels(image + (source * grid.width + grid.left + begin) * grid.pixel_stride, grid, end - begin,
                    ring(row) + begin * channel_lanes);
      }
      for (std::int64_t i = 0; i < length; ++i) {
        if (inside && i == begin) i = end;
        if (i < length) store<float>(splat(0.0F), ring(row) + i * channel_lanes);
      }
    }
    float* rows[tile_inputs];
    for (int i = 0; i < tile_inputs; ++i) rows[i] = ring(tile_row * tile_outputs + i);
    for (std::int64_t column = 0; column < grid.columns; ++column) {
      const std::int64_t tile = tile_row * grid.columns + column;
      transform_input_tile(rows, column * tile_outputs * channel_lanes, to.from(tile));
      store<float>(tile_energy(rows, column * tile_outputs * channel_lanes), to.at(tile, energy_point));
    }
  }
}

void transform_outputs(const TransformedTiles& from, const PeakTerms& terms, const TileGrid& grid, float* planes,
                       std::uint16_t* rejected, float* scratch) {
  const std::int64_t pitch = grid.columns * tile_outputs * channel_lanes;
  const Lines lines = {grid.channels, grid.channel_stride,
                       HWY_MIN(grid.columns * tile_outputs, grid.width - grid.left)};
  for (std::int64_t tile_row = 0, tile = 0; tile_row < grid.rows; ++tile_row) {
    const std::int64_t top = grid.top + tile_row * tile_outputs;
    for (std::int64_t column = 0; column < grid.columns; ++column, ++tile) {
      float* outputs = scratch + column * tile_outputs * channel_lanes;
      transform_output_tile(from.from(tile), outputs, pitch);
      const unsigned unchecked =
          outputs_within(grid.height - top, lines.length - column * tile_outputs) & ~rejected[tile];
      rejected[tile] |= rejected_outputs(outputs, pitch, load(from.at(tile, energy_point)), unchecked, terms, tile);
    }
    for (std::int64_t row = 0; row < HWY_MIN(tile_outputs, grid.height - top); ++row) {
      lines_from_vectors(scratch + row * pitch, lines, planes + (top + row) * grid.width + grid.left);
    }
  }
}

/// The most tiles whose sums at one point fit in three quarters of the registers.
constexpr int product_tiles = vector_registers * 3 / 4 / filter_vectors;

/// The number of cache lines of filters that the micro-kernel prefetches for each vector of input channels. If it runs
/// once for each point, they add up to about a block.
constexpr std::int64_t prefetched_lines = HWY_MAX(channel_lanes * channel_lanes / 32, 1);

/// The arguments of the products at one point, for a few tiles.
struct PointProduct {
  const float* filters;
  const float* inputs;
  float* sums;
  const float* to_prefetch;
  std::int64_t prefetch_step;
};

/// The micro-kernel, which computes `groups` groups of tiles. It prefetches the inputs of the next point.
template <int Tiles>
HWY_INLINE void multiply_tiles(const FilterBlock& block, PointProduct& product, std::int64_t groups) {
  constexpr std::int64_t line = cache_line / sizeof(float);
  const std::int64_t vector_stride = block.tiles * channel_lanes;
  for (; groups > 0; --groups, product.inputs += Tiles * channel_lanes, product.sums += Tiles * filter_width) {
    Channels sums[Tiles][filter_vectors];
    KILN_UNROLLED
    for (int tile = 0; tile < Tiles; ++tile) {
      KILN_UNROLLED
      for (int v = 0; v < filter_vectors; ++v) {
        sums[tile][v] = splat(0.0F);
        if (v * channel_lanes % line == 0) prefetch(product.sums, tile * filter_width + v * channel_lanes);
      }
    }
    const float* filters = product.filters;
    const float* inputs = product.inputs;
    for (std::int64_t left = block.depth; left > 0; left -= channel_lanes, inputs += vector_stride) {
      KILN_UNROLLED
      for (int i = 0; i < Tiles * channel_lanes; i += line) prefetch_to_l2(inputs, block.inputs.point_stride + i);
      KILN_UNROLLED
      for (int i = 0; i < prefetched_lines; ++i) prefetch_to_l2(product.to_prefetch, i * line);
      product.to_prefetch += product.prefetch_step;
#pragma GCC unroll 2
      for (int channel = 0; channel < channel_lanes; ++channel, filters += filter_width) {
        const Channels weights[] = {load(filters), load(filters + channel_lanes)};
        KILN_UNROLLED
        for (int tile = 0; tile < Tiles; ++tile) {
          const Channels input = splat(inputs[tile * channel_lanes + channel]);
          KILN_UNROLLED
          for (int v = 0; v < filter_vectors; ++v) sums[tile][v] = hn::MulAdd(input, weights[v], sums[tile][v]);
        }
      }
    }
    float* first = product.sums;
    const bool accumulate = block.accumulate;
    KILN_UNROLLED
    for (int tile = 0; tile < Tiles; ++tile) {
      KILN_UNROLLED
      for (int v = 0; v < filter_vectors; ++v) {
        float* to = first + tile * filter_width + v * channel_lanes;
        store<float>(accumulate ? sums[tile][v] + load(to) : sums[tile][v], to);
      }
    }
  }
}

template <int Tiles>
HWY_NOINLINE void multiply_groups(const FilterBlock& block, PointProduct& product, std::int64_t groups) {
  PointProduct in_registers = product;
  multiply_tiles<Tiles>(FilterBlock(block), in_registers, groups);
  product = in_registers;
}

template <int Tiles = product_tiles>
HWY_INLINE auto multiply_groups_of(std::int64_t tiles) {
  if constexpr (Tiles > 1) {
    if (tiles < Tiles) return multiply_groups_of<Tiles - 1>(tiles);
  }
  return multiply_groups<Tiles>;
}

/// Evaluates a polynomial with three coefficients at 0, c or -c.
template <int Point>
HWY_INLINE Channels evaluated(Channels first, Channels middle, Channels last) {
  return Point == 0 ? first : plus_times(plus_times(first, c2, last), Point == 1 ? c1 : -c1, middle);
}

/// Transforms the filters of a block for one row of points, into [points, `block_depth`, width]. `Point` is the row's
/// place in its triple.
template <int Point>
HWY_NOINLINE void transform_filters(const float* filters, std::int64_t depth, bool is_second_triple, float* to) {
  constexpr std::int64_t point_stride = block_depth * filter_width;
  const std::int64_t to_last = (is_second_triple ? -3 : 3) * filter_width;
  const float* middle = filters + 3 * filter_width;
  for (std::int64_t i = 0; i < depth; ++i, middle += filter_taps * filter_width, to += filter_width) {
    KILN_UNROLLED
    for (int v = 0; v < filter_width; v += channel_lanes) {
      Channels row[3];
      KILN_UNROLLED
      for (int column = 0; column < 3; ++column) {
        const float* tap = middle + column * filter_width + v;
        row[column] = evaluated<Point>(load(tap - to_last), load(tap), load(tap + to_last));
      }
      KILN_UNROLLED
      for (int triple = 0; triple < 2; ++triple) {
        const Channels first = row[2 * triple];
        const Channels last = row[2 - 2 * triple];
        float* values = to + 3 * triple * point_stride + v;
        store<float>(evaluated<0>(first, row[1], last), values);
        store<float>(evaluated<1>(first, row[1], last), values + point_stride);
        store<float>(evaluated<2>(first, row[1], last), values + 2 * point_stride);
      }
    }
  }
}

/// The filters are transformed into L1, a row of points at a time. Keeping all 36 values of each would quadruple the
/// memory that a layer reads, which for a small image would take longer than the products do.
void apply_filters(const FilterBlock& block, float* scratch) {
  constexpr std::int64_t point_stride = block_depth * filter_width;
  constexpr decltype(&transform_filters<0>) transforms[] = {transform_filters<0>, transform_filters<1>,
                                                            transform_filters<2>};
  // The micro-kernel takes whole vectors of input channels.
  for (std::int64_t point = 0; point < tile_inputs && block.depth % channel_lanes != 0; ++point) {
    std::fill(scratch + point * point_stride + block.depth * filter_width, scratch + (point + 1) * point_stride, 0.0F);
  }
  const std::int64_t groups = (block.tiles + product_tiles - 1) / product_tiles;
  const std::int64_t larger_groups = block.tiles % groups;
  const auto multiply_smaller = multiply_groups_of(block.tiles / groups);
  const auto multiply_larger = multiply_groups_of(block.tiles / groups + 1);
  const std::int64_t steps = all_points * groups * ((block.depth + channel_lanes - 1) / channel_lanes);
  PointProduct product = {nullptr, nullptr, nullptr, block.to_prefetch != nullptr ? block.to_prefetch : block.filters,
                          block.to_prefetch != nullptr ? block.depth * filter_taps * filter_width / steps : 0};
  for (std::int64_t point = 0; point < all_points; ++point) {
    const std::int64_t row = point / tile_inputs;
    if (point % tile_inputs == 0 && point != energy_point)
      transforms[row % 3](block.filters, block.depth, row >= 3, scratch);
    product.filters = point == energy_point ? block.energies : scratch + point % tile_inputs * point_stride;
    product.inputs = block.inputs.at(0, point);
    product.sums = block.sums.at(0, point);
    prefetch_to_l2(block.energies, point * block_depth * filter_width / all_points);
    if (larger_groups > 0) multiply_larger(block, product, larger_groups);
    multiply_smaller(block, product, groups - larger_groups);
  }
}

WinogradKernels choose_winograd_kernels() {
  return {channel_lanes, measure_filters, transform_inputs, find_peaks, apply_filters, transform_outputs};
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_winograd_kernels);

WinogradKernels winograd_kernels() { return HWY_DYNAMIC_DISPATCH(choose_winograd_kernels)(); }

}  // namespace kiln::detail::cpu
#endif
