// What the directions of Winograd's method share: when it is used, and cutting planes into tiles.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "backend/convolution_kernels.h"
#include "backend/cpu/kernels/winograd.h"
#include "backend/cpu/windows/patch.h"
#include "backend/rounding.h"

namespace kiln::detail::cpu {

inline std::int64_t tiles_along(const WindowAxis& axis) { return ceil_div(axis.outputs, tile_outputs); }

inline std::int64_t tile_count(const Convolution& convolution) {
  return convolution.batch * tiles_along(convolution.windows.axes[1]) * tiles_along(convolution.windows.axes[2]);
}

/// Whether tiles take at most three quarters of the direct method's time.
inline bool gains_from_tiles(const Convolution& convolution) {
  const auto& [batch, groups, inputs, outputs, windows, dtype] = convolution;
  const auto is_plain = [](const WindowAxis& axis) { return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1; };
  if (windows.axes[0].inputs > 1 || !windows.axes[0].is_pointwise() || !is_plain(windows.axes[1]) ||
      !is_plain(windows.axes[2]) || std::min(inputs, outputs) < 16) {
    return false;
  }
  // In multiply-adds of the direct method, as measured.
  constexpr double per_product = 1.25;
  constexpr double per_tile_and_channel = 280;
  constexpr double per_filter = 100;
  const auto filters = static_cast<double>(inputs * outputs);
  const double per_tile =
      per_product * tile_points * filters + per_tile_and_channel * static_cast<double>(inputs + outputs);
  return static_cast<double>(tile_count(convolution)) * per_tile + per_filter * filters <
         0.75 * filter_taps * filters * static_cast<double>(batch * windows.outputs());
}

inline bool are_whole_numbers(const float* values, std::int64_t count) {
  return std::all_of(values, values + count, [](float value) { return std::trunc(value) == value; });
}

/// The tiles of a convolution, in boxes.
class Tiling {
 public:
  Tiling(const Convolution& convolution, std::int64_t most_tiles)
      : shape_(convolution), boxes_(sweep_of_tiles(convolution), most_tiles, most_tiles * tile_points) {}

  const Boxes& boxes() const { return boxes_; }

  /// Room for one vector of channels of any box, where the vectors of a triple and then the tiles are adjacent. An odd
  /// number of tiles spreads the triples over the cache's sets.
  std::int64_t values_size() const { return tile_points * (boxes_.largest() | 1) * kernels_.lanes; }
  PointValues values_in(float* memory) const {
    return {memory, 3 * kernels_.lanes, values_size() / tile_triples, kernels_.lanes};
  }

  /// Calls `visit(offset, grid, first_tile)` for each image of `box`, for `channels` planes from `channel` on.
  template <class Visit>
  void for_each_image(const Box& box, bool of_input, std::int64_t channel, std::int64_t channels,
                      const Visit& visit) const {
    const WindowAxis& down = shape_.windows.axes[1];
    const WindowAxis& across = shape_.windows.axes[2];
    const TileGrid grid = {std::min(channels, kernels_.lanes),
                           of_input ? down.inputs : down.outputs,
                           of_input ? across.inputs : across.outputs,
                           box.first[2] * tile_outputs - (of_input ? down.padding : 0),
                           box.first[3] * tile_outputs - (of_input ? across.padding : 0),
                           box.count[2],
                           box.count[3]};
    const std::int64_t planes = shape_.groups * (of_input ? shape_.input_channels : shape_.output_channels);
    for (std::int64_t image = 0; image < box.count[0]; ++image) {
      visit(((box.first[0] + image) * planes + channel) * grid.height * grid.width, grid,
            image * grid.rows * grid.columns);
    }
  }

  /// Writes `values_size()` elements for each vector of `channels`.
  void evaluate_inputs(const float* input, const Box& box, std::int64_t channel, std::int64_t channels, float* to,
                       float* scratch) const {
    for (std::int64_t done = 0; done < channels; done += kernels_.lanes, to += values_size()) {
      for_each_image(box, true, channel + done, channels - done,
                     [&](std::int64_t offset, const TileGrid& grid, std::int64_t tile) {
                       kernels_.evaluate_inputs(input + offset, grid, values_in(to).from(tile), scratch);
                     });
    }
  }

 private:
  static Sweep sweep_of_tiles(const Convolution& convolution) {
    Windows tiles = convolution.windows;
    for (WindowAxis& axis : std::span(tiles.axes).last(2)) {
      axis = {axis.inputs, tiles_along(axis), tile_inputs, tile_outputs};
    }
    return sweep_of(tiles, convolution.batch, 1, 1);
  }

  WinogradKernels kernels_ = winograd_kernels();
  const Convolution& shape_;
  Boxes boxes_;
};

}  // namespace kiln::detail::cpu
