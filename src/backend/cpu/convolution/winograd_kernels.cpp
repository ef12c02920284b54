// Winograd's input, filter and output transforms, and the products between them.
#include "backend/cpu/convolution/winograd_kernels.h"

#include <algorithm>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/convolution/winograd_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/convolution/winograd_guard-inl.h"
#include "backend/cpu/simd/interleave-inl.h"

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

/// The input rows for one row of tiles go through a ring buffer, so that they stay in L1.
void transform_inputs(const float* planes, const TileGrid& grid, const TransformedTiles& to, float* energies,
                      std::int64_t energy_stride, float* scratch) {
  const std::int64_t length = (grid.columns - 1) * tile_outputs + tile_inputs;
  const std::int64_t begin = std::clamp<std::int64_t>(-grid.left, 0, length);
  const std::int64_t end = std::clamp(grid.width - grid.left, begin, length);
  const auto ring = [&](std::int64_t row) { return scratch + row % tile_inputs * length * channel_lanes; };
  for (std::int64_t tile_row = 0, row = 0; tile_row < grid.rows; ++tile_row) {
    for (; row < tile_row * tile_outputs + tile_inputs; ++row) {
      const std::int64_t source = grid.top + row;
      const bool inside = source >= 0 && source < grid.height && begin < end;
      if (inside) {
        vectors_from_lines(planes + source * grid.width + grid.left + begin,
                           {grid.channels, grid.height * grid.width, end - begin}, ring(row) + begin * channel_lanes,
                           channel_lanes);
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
      store<float>(tile_energy(rows, column * tile_outputs * channel_lanes), energies + tile * energy_stride);
    }
  }
}

void transform_outputs(const TransformedTiles& from, const float* bounds, const TileGrid& grid, float* planes,
                       std::uint16_t* rejected, float* scratch) {
  const std::int64_t pitch = grid.columns * tile_outputs * channel_lanes;
  const Lines lines = {grid.channels, grid.height * grid.width,
                       HWY_MIN(grid.columns * tile_outputs, grid.width - grid.left)};
  for (std::int64_t tile_row = 0, tile = 0; tile_row < grid.rows; ++tile_row) {
    for (std::int64_t column = 0; column < grid.columns; ++column, ++tile) {
      float* outputs = scratch + column * tile_outputs * channel_lanes;
      transform_output_tile(from.from(tile), outputs, pitch);
      rejected[tile] = rejected_outputs(outputs, pitch, bounds + tile * bound_vectors * channel_lanes);
    }
    const std::int64_t top = grid.top + tile_row * tile_outputs;
    for (std::int64_t row = 0; row < HWY_MIN(tile_outputs, grid.height - top); ++row) {
      lines_from_vectors(scratch + row * pitch, lines, planes + (top + row) * grid.width + grid.left);
    }
  }
}

/// The arguments of the products at one triple of points, for a few tiles.
struct TripleProduct {
  /// Three vectors for each input channel: its filters, transformed along the vertical axis only.
  const float* filters;
  bool reversed;
  const float* inputs;
  /// The inputs of the next call, for prefetching.
  const float* next_inputs;
  float* sums;
  const float* to_prefetch;
  std::int64_t prefetch_step;
};

constexpr int triple_tiles = vector_registers == 32 ? 8 : 3;

/// The micro-kernel. It finishes the filter transform in registers, which adds three operations to the three for each
/// tile. In return, the 36 transformed values of a filter never pass through a cache, which for a small image would
/// take longer than the products do.
template <int Tiles>
HWY_NOINLINE void multiply_triples(const FilterBlock& block, const TripleProduct& product) {
  Channels sums[3 * Tiles];
#pragma GCC unroll 24
  for (Channels& sum : sums) sum = splat(0.0F);
  const float* middle = product.filters + channel_lanes;
  const std::int64_t to_last = product.reversed ? -channel_lanes : channel_lanes;
  const std::int64_t step = product.prefetch_step;
  std::int64_t fetched = 0;
  const float* inputs = product.inputs;
  for (std::int64_t left = block.depth; left > 0; left -= channel_lanes) {
    const float* next = left > channel_lanes ? inputs + block.input_stride : product.next_inputs;
    const float* ahead = next;
    for (const float* end = inputs + HWY_MIN(left, channel_lanes); inputs < end; ++inputs) {
      KILN_UNROLLED
      for (int i = 0; i < 3 * Tiles; i += cache_line / sizeof(float)) prefetch(ahead, i);
      ahead += 3 * Tiles;
      __builtin_prefetch(product.to_prefetch + fetched, 0, 2);
      fetched += step;
      const Channels first = load(middle - to_last);
      const Channels even = plus_times(first, c2, load(middle + to_last));
      const Channels values[] = {first, plus_times(even, c1, load(middle)), minus_times(even, c1, load(middle))};
      middle += 3 * channel_lanes;
#pragma GCC unroll 24
      for (int i = 0; i < 3 * Tiles; ++i) sums[i] = plus_times(sums[i], inputs[i * channel_lanes], values[i % 3]);
    }
    inputs = next;
  }
  float* to = product.sums;
  if (block.accumulate) {
#pragma GCC unroll 24
    for (int i = 0; i < 3 * Tiles; ++i) sums[i] = sums[i] + load(to + i * channel_lanes);
  }
#pragma GCC unroll 24
  for (int i = 0; i < 3 * Tiles; ++i) store<float>(sums[i], to + i * channel_lanes);
}

template <int Tiles = triple_tiles>
HWY_INLINE void multiply_triples_of(std::int64_t tiles, const FilterBlock& block, const TripleProduct& product) {
  if constexpr (Tiles > 1) {
    if (tiles < Tiles) return multiply_triples_of<Tiles - 1>(tiles, block, product);
  }
  multiply_triples<Tiles>(block, product);
}

/// Transforms `depth` filters along the vertical axis, for one interpolation point.
HWY_INLINE void transform_filters(const float* filters, std::int64_t depth, std::int64_t point, float* to) {
  const std::int64_t to_last = (point < 3 ? 3 : -3) * channel_lanes;
  const float x = point % 3 == 1 ? c1 : -c1;
  const float* middle = filters + 3 * channel_lanes;
  for (std::int64_t i = 0; i < depth; ++i, middle += 6 * channel_lanes) {
    KILN_UNROLLED
    for (int column = 0; column < 3; ++column, middle += channel_lanes, to += channel_lanes) {
      const Channels first = load(middle - to_last);
      store<float>(point % 3 == 0 ? first : plus_times(plus_times(first, c2, load(middle + to_last)), x, load(middle)),
                   to);
    }
  }
}

void apply_filters(const FilterBlock& block, float* scratch) {
  constexpr std::int64_t filter_size = filter_taps * channel_lanes;
  if (block.transposed) {
    for (std::int64_t i = 0; i < block.depth; ++i) {
      vectors_from_lines(block.weights + i * block.stride, {block.channels, filter_taps, filter_taps},
                         scratch + (i + 1) * filter_size - channel_lanes, -channel_lanes);
    }
  } else {
    vectors_from_lines(block.weights, {block.channels, block.stride, block.depth * filter_taps}, scratch,
                       channel_lanes);
  }
  float* halfway = scratch + block.depth * filter_size;
  const std::int64_t groups = (block.tiles + triple_tiles - 1) / triple_tiles;
  const std::int64_t fewest = block.tiles / groups;
  const std::int64_t larger_groups = block.tiles % groups;
  const std::int64_t step = filter_size / (tile_triples * groups);
  const float* to_prefetch = block.to_prefetch;
  for (std::int64_t triple = 0; triple < tile_triples; ++triple) {
    if (triple % 2 == 0) transform_filters(scratch, block.depth, triple / 2, halfway);
    for (std::int64_t group = 0, tile = 0; group < groups; ++group, to_prefetch += step * block.depth) {
      const std::int64_t tiles = fewest + (group < larger_groups ? 1 : 0);
      const float* next =
          group + 1 < groups ? block.inputs.at(tile + tiles, 3 * triple) : block.inputs.at(0, (3 * triple + 3) % 36);
      multiply_triples_of(tiles, block,
                          {halfway, triple % 2 == 1, block.inputs.at(tile, 3 * triple), next,
                           block.sums.at(tile, 3 * triple), to_prefetch, step});
      tile += tiles;
    }
  }
  add_to_bounds(block, scratch);
}

WinogradKernels choose_winograd_kernels() {
  return {channel_lanes, transform_inputs, find_peaks, apply_filters, transform_outputs};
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
