// The inner loops of Winograd's F(4x4, 3x3), in f32, with vectors across channels.
//
// Tiles and filters are evaluated at 6 x 6 points, where a convolution is 36 products instead of 144. Along each axis
// the points are two triples: 0 and ±c, and their reciprocals. The second triple is the first with the elements
// reversed, so that one piece of code serves both.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

inline constexpr std::int64_t tile_outputs = 4;
inline constexpr std::int64_t tile_inputs = 6;
inline constexpr std::int64_t filter_taps = 9;
inline constexpr std::int64_t tile_points = tile_inputs * tile_inputs;
inline constexpr std::int64_t tile_triples = tile_points / 3;

/// Tiles that lie side by side in up to a vector of row-major planes, and may reach beyond them.
struct TileGrid {
  std::int64_t channels;
  /// Of a plane.
  std::int64_t height;
  std::int64_t width;
  /// The first element of the first tile.
  std::int64_t top;
  std::int64_t left;
  /// In tiles.
  std::int64_t rows;
  std::int64_t columns;
};

/// A vector for each point of some tiles.
struct PointValues {
  float* at(std::int64_t tile, std::int64_t point) const {
    return first + tile * tile_stride + point / 3 * triple_stride + point % 3 * point_stride;
  }
  PointValues from(std::int64_t tile) const { return {at(tile, 0), tile_stride, triple_stride, point_stride}; }

  float* first;
  std::int64_t tile_stride;
  std::int64_t triple_stride;
  std::int64_t point_stride;
};

/// The filters from `depth` input channels to up to a vector of output channels, applied to some tiles.
struct FilterBlock {
  const float* weights;
  std::int64_t channels;
  std::int64_t depth;
  /// The weights are [depth, channels, taps] and turned by half a circle, rather than [channels, depth, taps].
  bool transposed;
  /// Of their first axis.
  std::int64_t stride;
  /// As many weights as these, to be brought into L2 meanwhile.
  const float* upcoming;
  std::int64_t tiles;
  /// Both have the vectors of a triple, and then the tiles, adjacent.
  PointValues inputs;
  PointValues sums;
  /// From one vector of input channels to the next.
  std::int64_t input_stride;
  bool accumulate;
};

/// Each takes `scratch` for `scratch_vectors`. Spare lanes repeat the last channel.
struct WinogradKernels {
  static constexpr std::int64_t scratch_vectors(std::int64_t columns, std::int64_t depth) {
    return tile_inputs * (tile_outputs * columns + 2) + (filter_taps + 3) * depth;
  }

  std::int64_t lanes;
  /// Evaluate tiles of 6 x 6 inputs, and of 4 x 4 gradients of outputs. What is outside the planes is zero.
  void (*evaluate_inputs)(const float* planes, const TileGrid& grid, const PointValues& to, float* scratch);
  void (*evaluate_outputs)(const float* planes, const TileGrid& grid, const PointValues& to, float* scratch);
  void (*apply_filters)(const FilterBlock& block, float* scratch);
  /// Turn sums of products into tiles of outputs, and into the gradients of `depth` filters for each of `channels`
  /// that are `stride` apart. They return whether all results are finite.
  bool (*interpolate_outputs)(const PointValues& from, const TileGrid& grid, float* planes, float* scratch);
  bool (*interpolate_filters)(const PointValues& from, std::int64_t depth, std::int64_t channels, std::int64_t stride,
                              float* filters, float* scratch);
};

WinogradKernels winograd_kernels();

}  // namespace kiln::detail::cpu
