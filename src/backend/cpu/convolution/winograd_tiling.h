// Divides the images of a convolution into the 4x4 output tiles of Winograd's method.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "backend/cpu/convolution/direct_problem.h"
#include "backend/cpu/convolution/regions.h"
#include "backend/cpu/convolution/winograd_kernels.h"
#include "backend/rounding.h"

namespace kiln::detail::cpu {

inline std::int64_t tiles_along(const ConvolutionAxis& axis) { return ceil_div(axis.outputs, tile_outputs); }

/// The tiles of a convolution, grouped into regions. These regions count tiles, not output positions.
class WinogradTiling {
 public:
  WinogradTiling(const DirectProblem& problem, std::int64_t max_tiles)
      : shape_(problem), regions_(axes_of_tiles(problem.axes), max_tiles, max_tiles * tile_points) {}

  const OutputRegions& regions() const { return regions_; }

  /// The output positions that the tiles of `region` cover.
  OutputRegion positions_of(OutputRegion region) const {
    for (int axis = 2; axis < batched_rank; ++axis) {
      region.first[axis] *= tile_outputs;
      region.count[axis] = std::min(region.count[axis] * tile_outputs, shape_.axes[axis].outputs - region.first[axis]);
    }
    return region;
  }

  /// Calls `visit(offset, grid, first_tile)` for each image of `region`. The grid covers `channels` channels, starting
  /// at `channel`, of the input if `of_input` and else of the output.
  template <class Visit>
  void for_each_image(const OutputRegion& region, bool of_input, std::int64_t channel, std::int64_t channels,
                      const Visit& visit) const {
    const ConvolutionAxis& down = shape_.axes[2];
    const ConvolutionAxis& across = shape_.axes[3];
    const TileGrid grid = {channels,
                           of_input ? shape_.channel_stride : shape_.result_plane(),
                           of_input ? shape_.pixel_stride() : 1,
                           of_input ? down.inputs : down.outputs,
                           of_input ? across.inputs : across.outputs,
                           region.first[2] * tile_outputs - (of_input ? down.padding : 0),
                           region.first[3] * tile_outputs - (of_input ? across.padding : 0),
                           region.count[2],
                           region.count[3]};
    const std::int64_t image_stride = of_input ? shape_.axes[0].input_stride : shape_.result_image();
    for (std::int64_t image = 0; image < region.count[0]; ++image) {
      visit((region.first[0] + image) * image_stride + channel * grid.channel_stride, grid,
            image * grid.rows * grid.columns);
    }
  }

 private:
  static BatchedAxes axes_of_tiles(BatchedAxes axes) {
    for (BatchedAxis& axis : std::span(axes).last(2))
      axis = {{axis.inputs, tiles_along(axis), tile_inputs, tile_outputs}};
    return axes;
  }

  const DirectProblem& shape_;
  OutputRegions regions_;
};

}  // namespace kiln::detail::cpu
