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
inline constexpr std::int64_t tile_pixels = tile_outputs * tile_outputs;

/// The input channels whose filters stay in L1 together. It is a power of two.
inline constexpr std::int64_t block_depth = 32;

/// A tile's bounds, from which winograd_guard-inl.h judges its outputs: one for each output, and one for the tile.
inline constexpr std::int64_t bound_vectors = tile_pixels + 1;

/// Tiles that lie side by side in some row-major planes, and may reach beyond them.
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

/// At each pixel of a tile, the largest magnitude in a block of input channels, and the offset of that channel's
/// filter.
struct TilePeaks {
  float magnitudes[tile_points];
  std::int32_t filters[tile_points];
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
  /// Of each tile: the energies of its input channels, `energy_stride` after the last tile's, and its peaks and bounds.
  const float* energies;
  std::int64_t energy_stride;
  const TilePeaks* peaks;
  float* bounds;
  /// Whether the sums and the bounds grow, rather than start here.
  bool accumulate;
};

/// Each takes `scratch` for `scratch_vectors`. Spare lanes repeat the last channel.
struct WinogradKernels {
  static constexpr std::int64_t scratch_vectors(std::int64_t tiles) {
    return tile_inputs * (tile_outputs * tiles + 2) + (filter_taps + 3) * block_depth;
  }

  std::int64_t lanes;
  /// Evaluates the tiles of up to a vector of channels, and writes a vector of energies for each, `energy_stride` after
  /// the last. What is outside the planes is zero.
  void (*evaluate_inputs)(const float* planes, const TileGrid& grid, const PointValues& to, float* energies,
                          std::int64_t energy_stride, float* scratch);
  /// For up to a block of channels.
  void (*find_peaks)(const float* planes, const TileGrid& grid, TilePeaks* peaks, float* scratch);
  void (*apply_filters)(const FilterBlock& block, float* scratch);
  /// Turns sums of products into the outputs of up to a vector of channels. Each tile's entry of `doubts` gets a bit
  /// for each of its outputs, in row-major order, that must be summed directly instead.
  void (*interpolate_outputs)(const PointValues& from, const float* bounds, const TileGrid& grid, float* planes,
                              std::uint16_t* doubts, float* scratch);
};

WinogradKernels winograd_kernels();

}  // namespace kiln::detail::cpu
