// The inner loops of Winograd's F(4x4, 3x3), in f32, with vectors that run across channels.
//
// The transforms evaluate tiles and filters at 6x6 interpolation points, where a tile's convolution takes 36
// multiplications instead of 144. Along each axis the points form two *triples*: 0 and ±c, and their reciprocals.
// Evaluating at the second triple is the same as evaluating the reversed elements at the first, so they share their
// code.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

inline constexpr std::int64_t tile_outputs = 4;
inline constexpr std::int64_t tile_inputs = 6;
inline constexpr std::int64_t filter_taps = 9;
inline constexpr std::int64_t tile_points = tile_inputs * tile_inputs;
inline constexpr std::int64_t tile_pixels = tile_outputs * tile_outputs;

/// The number of input channels whose filters stay in L1 together. It must be a power of two.
inline constexpr std::int64_t block_depth = 32;

/// The energies of the accuracy check are multiplied and summed as if they were one more point.
inline constexpr std::int64_t energy_point = tile_points;
inline constexpr std::int64_t all_points = tile_points + 1;

/// The number of vectors of output channels in a panel of filters.
inline constexpr std::int64_t filter_vectors = 2;

/// A rectangle of tiles in some channels of one image. The tiles may reach beyond the image.
struct TileGrid {
  std::int64_t channels;
  /// One of these is 1. In the output it is the second.
  std::int64_t channel_stride;
  std::int64_t pixel_stride;
  /// The size of the image.
  std::int64_t height;
  std::int64_t width;
  /// The coordinates of the first element of the first tile.
  std::int64_t top;
  std::int64_t left;
  /// The size of the rectangle, in tiles.
  std::int64_t rows;
  std::int64_t columns;
};

/// Tiles in the Winograd domain, with one vector of channels for each point of each tile.
struct TransformedTiles {
  float* at(std::int64_t tile, std::int64_t point) const { return first + tile * tile_stride + point * point_stride; }
  TransformedTiles from(std::int64_t tile) const { return {at(tile, 0), tile_stride, point_stride}; }

  float* first;
  std::int64_t tile_stride;
  std::int64_t point_stride;
};

/// For each pixel of an input tile, the largest magnitude within a block of input channels, and the offset of the
/// filters of the channel that has it, in the block's part of a panel.
struct TilePeaks {
  float magnitudes[tile_points];
  std::int32_t filters[tile_points];
};

/// The arguments for applying a block of `depth` input channels of a panel to some tiles.
struct FilterBlock {
  /// [depth, taps, width]
  const float* filters;
  /// [depth, width], with rows of zeros up to a whole vector of input channels.
  const float* energies;
  std::int64_t depth;
  /// The kernel prefetches into L2 as many elements from here as `filters` has, unless this is null.
  const float* to_prefetch;
  std::int64_t tiles;
  /// [points, vectors of input channels, tiles, lanes]
  TransformedTiles inputs;
  /// [points, tiles, width]
  TransformedTiles sums;
  /// Whether to add to the sums instead of overwriting them.
  bool accumulate;
};

/// What the accuracy check needs to bound the sums of some tiles from below.
struct PeakTerms {
  /// [blocks, `stride` tiles]
  const TilePeaks* peaks;
  std::int64_t stride;
  std::int64_t blocks;
  /// One vector of columns of a panel.
  const float* filters;
};

/// Each kernel needs `scratch` with room for `scratch_vectors` vectors. Lanes past the last channel repeat that
/// channel.
struct WinogradKernels {
  static constexpr std::int64_t scratch_vectors(std::int64_t tiles) {
    return tile_inputs * (tile_outputs * tiles + 2 + filter_vectors * block_depth);
  }

  std::int64_t lanes;
  /// Writes the energies of a panel's filters.
  void (*measure_filters)(const float* panel, std::int64_t depth, float* energies);
  /// Transforms the input tiles of at most one vector of channels. Elements outside the image count as zero.
  void (*transform_inputs)(const float* image, const TileGrid& grid, const TransformedTiles& to, float* scratch);
  /// Finds the peaks of each tile, among at most `block_depth` channels.
  void (*find_peaks)(const float* image, const TileGrid& grid, TilePeaks* peaks, float* scratch);
  void (*apply_filters)(const FilterBlock& block, float* scratch);
  /// Transforms the sums back into the outputs of at most one vector of channels. Each tile's entry of `rejected` has a
  /// bit for each of its outputs, in row-major order. It sets those of the outputs that must be recomputed directly.
  void (*transform_outputs)(const TransformedTiles& from, const PeakTerms& terms, const TileGrid& grid, float* planes,
                            std::uint16_t* rejected, float* scratch);
};

WinogradKernels winograd_kernels();

}  // namespace kiln::detail::cpu
