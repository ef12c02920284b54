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
inline constexpr std::int64_t tile_triples = tile_points / 3;
inline constexpr std::int64_t tile_pixels = tile_outputs * tile_outputs;

/// The number of input channels whose filters stay in L1 together. It must be a power of two.
inline constexpr std::int64_t block_depth = 32;

/// The number of vectors that the accuracy check keeps for a tile: a lower bound for each output, and the tile's
/// energy.
inline constexpr std::int64_t bound_vectors = tile_pixels + 1;

/// A rectangle of tiles in some channels of one row-major image. The tiles may reach beyond the image.
struct TileGrid {
  std::int64_t channels;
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
  float* at(std::int64_t tile, std::int64_t point) const {
    return first + tile * tile_stride + point / 3 * triple_stride + point % 3 * point_stride;
  }
  TransformedTiles from(std::int64_t tile) const { return {at(tile, 0), tile_stride, triple_stride, point_stride}; }

  float* first;
  std::int64_t tile_stride;
  std::int64_t triple_stride;
  std::int64_t point_stride;
};

/// For each pixel of an input tile, the largest magnitude within a block of input channels, and the offset of the
/// filter of the channel that has it.
struct TilePeaks {
  float magnitudes[tile_points];
  std::int32_t filters[tile_points];
};

/// The arguments for applying a block of filters to some tiles. The block has `depth` input channels and at most one
/// vector of output channels.
struct FilterBlock {
  const float* weights;
  std::int64_t channels;
  std::int64_t depth;
  /// Whether the weights are [depth, channels, taps] and rotated by 180 degrees, instead of [channels, depth, taps].
  bool transposed;
  /// The stride of the first axis of the weights.
  std::int64_t stride;
  /// The kernel prefetches into L2 as many weights from here as the block has.
  const float* to_prefetch;
  std::int64_t tiles;
  /// Both are laid out as [triples, tiles, 3, lanes].
  TransformedTiles inputs;
  TransformedTiles sums;
  /// The stride of `inputs` from one vector of input channels to the next.
  std::int64_t input_stride;
  /// The data of the accuracy check, for each tile. `energies` is [tiles, input channels], with row stride
  /// `energy_stride`.
  const float* energies;
  std::int64_t energy_stride;
  const TilePeaks* peaks;
  float* bounds;
  /// Whether to add to the sums and the bounds instead of overwriting them.
  bool accumulate;
};

/// Each kernel needs `scratch` with room for `scratch_vectors` vectors. Lanes past the last channel repeat that
/// channel.
struct WinogradKernels {
  static constexpr std::int64_t scratch_vectors(std::int64_t tiles) {
    return tile_inputs * (tile_outputs * tiles + 2) + (filter_taps + 3) * block_depth;
  }

  std::int64_t lanes;
  /// Transforms the input tiles of at most one vector of channels, and writes a vector of energies for each tile,
  /// `energy_stride` apart. Elements outside the image count as zero.
  void (*transform_inputs)(const float* planes, const TileGrid& grid, const TransformedTiles& to, float* energies,
                           std::int64_t energy_stride, float* scratch);
  /// Finds the peaks of each tile, among at most `block_depth` channels.
  void (*find_peaks)(const float* planes, const TileGrid& grid, TilePeaks* peaks, float* scratch);
  void (*apply_filters)(const FilterBlock& block, float* scratch);
  /// Transforms the sums back into the outputs of at most one vector of channels. Each tile's entry of `rejected` gets
  /// a bit for each of its outputs, in row-major order, which is set if that output must be recomputed directly.
  void (*transform_outputs)(const TransformedTiles& from, const float* bounds, const TileGrid& grid, float* planes,
                            std::uint16_t* rejected, float* scratch);
};

WinogradKernels winograd_kernels();

}  // namespace kiln::detail::cpu
