// Divides the images of a convolution into the 4x4 output tiles of Winograd's method.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "backend/convolution.h"
#include "backend/cpu/convolution/patch.h"
#include "backend/cpu/convolution/winograd_kernels.h"
#include "backend/rounding.h"

namespace kiln::detail::cpu {

inline std::int64_t tiles_along(const ConvolutionAxis& axis) { return ceil_div(axis.outputs, tile_outputs); }

/// The tiles of a convolution, grouped into regions. These regions count tiles, not output positions.
class WinogradTiling {
 public:
  WinogradTiling(const Convolution& convolution, std::int64_t max_tiles)
      : shape_(convolution), regions_(axes_of_tiles(convolution), max_tiles, max_tiles * tile_points) {}

  const OutputRegions& regions() const { return regions_; }

  /// The number of floats that the transformed tiles of any region need, for one vector of channels. The layout is
  /// [triples, tiles, 3, lanes]. Padding to an odd number of tiles spreads the triples over the sets of the cache.
  std::int64_t values_size() const { return tile_points * (regions_.largest() | 1) * lanes_; }
  TransformedTiles values_in(float* memory) const { return {memory, 3 * lanes_, values_size() / tile_triples, lanes_}; }

  /// The output positions that the tiles of `region` cover.
  OutputRegion positions_of(OutputRegion region) const {
    for (int axis = 2; axis < batched_rank; ++axis) {
      region.first[axis] *= tile_outputs;
      region.count[axis] =
          std::min(region.count[axis] * tile_outputs, shape_.geometry.axes[axis - 1].outputs - region.first[axis]);
    }
    return region;
  }

  /// Calls `visit(offset, grid, first_tile)` for each image of `region`. The grid covers `channels` channels, starting
  /// at `channel`, of the input if `of_input` and else of the output.
  template <class Visit>
  void for_each_image(const OutputRegion& region, bool of_input, std::int64_t channel, std::int64_t channels,
                      const Visit& visit) const {
    const ConvolutionAxis& down = shape_.geometry.axes[1];
    const ConvolutionAxis& across = shape_.geometry.axes[2];
    const TileGrid grid = {channels,
                           of_input ? down.inputs : down.outputs,
                           of_input ? across.inputs : across.outputs,
                           region.first[2] * tile_outputs - (of_input ? down.padding : 0),
                           region.first[3] * tile_outputs - (of_input ? across.padding : 0),
                           region.count[2],
                           region.count[3]};
    const std::int64_t planes = shape_.groups * (of_input ? shape_.input_channels : shape_.output_channels);
    for (std::int64_t image = 0; image < region.count[0]; ++image) {
      visit(((region.first[0] + image) * planes + channel) * grid.height * grid.width, grid,
            image * grid.rows * grid.columns);
    }
  }

 private:
  static BatchedAxes axes_of_tiles(const Convolution& convolution) {
    ConvolutionGeometry tiles = convolution.geometry;
    for (ConvolutionAxis& axis : std::span(tiles.axes).last(2)) {
      axis = {axis.inputs, tiles_along(axis), tile_inputs, tile_outputs};
    }
    return batched_axes_of(tiles, convolution.batch, 1, 1);
  }

  std::int64_t lanes_ = winograd_kernels().lanes;
  const Convolution& shape_;
  OutputRegions regions_;
};

}  // namespace kiln::detail::cpu
