// Decides when Winograd's method pays, and divides it among threads.
#include "backend/cpu/convolution/winograd.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <optional>
#include <span>

#include "backend/cpu/convolution/winograd_fallback.h"
#include "backend/cpu/convolution/winograd_tiling.h"
#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

constexpr std::array<std::int64_t, filter_taps> reversed_taps = {8, 7, 6, 5, 4, 3, 2, 1, 0};

/// The input tiles of a region are transformed into a buffer in L2. Each vector of output channels then makes one pass
/// over that buffer. The filters are transformed again for each region, directly from the weight. No sum depends on how
/// the work is divided.
class WinogradConvolution {
 public:
  WinogradConvolution(const Convolution& convolution, bool transposed, const float* input, const float* weight,
                      const BoundProgram* epilogue, float* out)
      : shape_(convolution),
        transposed_(transposed),
        input_(input),
        weight_(weight),
        out_(out),
        problem_(direct_problem_of(convolution)),
        weights_(transposed
                     ? FilterMatrix(weight, shape_.input_channels, shape_.output_channels, filter_taps, reversed_taps)
                     : FilterMatrix(weight, shape_.output_channels, shape_.input_channels * filter_taps)),
        // A region needs enough tiles to pay for transforming the filters, even if those tiles then fill L2.
        tiling_(convolution, std::clamp<std::int64_t>(8192 / convolution.input_channels, 8, 64)) {
    if (epilogue != nullptr) epilogue_.emplace(*epilogue);
  }

  void run() const {
    // Threads that split the channels of one region each transform its tiles, so they only do so if there are few
    // regions.
    const std::int64_t lanes = kernels_.lanes;
    const std::int64_t regions = tiling_.regions().size();
    const std::int64_t units = shape_.groups * regions;
    const std::int64_t vectors = ceil_div(shape_.output_channels, lanes);
    const std::int64_t threads = thread_count();
    const std::int64_t splits =
        units >= 4 * threads ? 1
                             : std::min({threads / std::gcd(threads, units), ceil_div(4 * threads, units), vectors});
    parallel_ranges(units * splits, 1, [&](std::int64_t begin, std::int64_t end) {
      Workspace work(*this, tiling_.regions().largest());
      for (std::int64_t task = begin; task < end; ++task) {
        const OutputRegion region = tiling_.regions()[task / splits % regions];
        const std::int64_t group = task / splits / regions;
        const std::int64_t split = task % splits;
        transform_inputs(region, group, work);
        work.fallback.move_to(tiling_.positions_of(region), group);
        for (std::int64_t vector = vectors * split / splits; vector < vectors * (split + 1) / splits; ++vector) {
          multiply(region, group, vector * lanes, work);
          write_out(region, group, vector * lanes, work);
        }
      }
    });
  }

 private:
  /// One thread's buffers for a region.
  struct Workspace {
    Workspace(const WinogradConvolution& method, std::int64_t tiles)
        : energy_stride(round_up(method.shape_.input_channels, method.kernels_.lanes)),
          inputs(energy_stride / method.kernels_.lanes * method.tiling_.values_size()),
          energies(tiles * energy_stride),
          peaks(tiles * ceil_div(method.shape_.input_channels, block_depth)),
          sums(method.tiling_.values_size()),
          bounds(tiles * bound_vectors * method.kernels_.lanes),
          rejected(tiles),
          scratch(WinogradKernels::scratch_vectors(tiles) * method.kernels_.lanes),
          fallback(method.problem_, method.input_, method.weights_, method.out_) {}

    std::int64_t energy_stride;
    Scratch<float> inputs;
    Scratch<float> energies;
    /// The peaks, as [blocks of input channels, tiles].
    Scratch<TilePeaks> peaks;
    /// These three hold the results for one vector of output channels.
    Scratch<float> sums;
    Scratch<float> bounds;
    Scratch<std::uint16_t> rejected;
    Scratch<float> scratch;
    WinogradFallback fallback;
    PoolVector<std::int64_t> rejected_positions;
  };

  void transform_inputs(const OutputRegion& region, std::int64_t group, const Workspace& work) const {
    const std::int64_t depth = shape_.input_channels;
    const std::int64_t lanes = kernels_.lanes;
    for (std::int64_t done = 0; done < depth; done += lanes) {
      const TransformedTiles values = tiling_.values_in(&work.inputs[done / lanes * tiling_.values_size()]);
      tiling_.for_each_image(region, true, group * depth + done, std::min(lanes, depth - done),
                             [&](std::int64_t offset, const TileGrid& grid, std::int64_t tile) {
                               kernels_.transform_inputs(input_ + offset, grid, values.from(tile),
                                                         &work.energies[tile * work.energy_stride + done],
                                                         work.energy_stride, work.scratch.data());
                             });
    }
    for (std::int64_t done = 0; done < depth; done += block_depth) {
      TilePeaks* peaks = &work.peaks[done / block_depth * region.size()];
      tiling_.for_each_image(region, true, group * depth + done, std::min(block_depth, depth - done),
                             [&](std::int64_t offset, const TileGrid& grid, std::int64_t tile) {
                               kernels_.find_peaks(input_ + offset, grid, peaks + tile, work.scratch.data());
                             });
    }
  }

  void multiply(const OutputRegion& region, std::int64_t group, std::int64_t channel, const Workspace& work) const {
    const std::int64_t depth = shape_.input_channels;
    const std::int64_t channels = shape_.output_channels;
    const std::int64_t lanes = kernels_.lanes;
    const float* weight = weight_ + group * depth * channels * filter_taps;
    // The filters of the next vector of channels are prefetched only if they are contiguous: not in a transpose.
    const std::int64_t to_prefetch = !transposed_ && channel + 2 * lanes <= channels ? channel + lanes : 0;
    for (std::int64_t done = 0; done < depth; done += block_depth) {
      kernels_.apply_filters(
          {.weights = weight + (transposed_ ? done * channels + channel : channel * depth + done) * filter_taps,
           .channels = std::min(lanes, channels - channel),
           .depth = std::min(block_depth, depth - done),
           .transposed = transposed_,
           .stride = (transposed_ ? channels : depth) * filter_taps,
           .to_prefetch = weight + (to_prefetch * depth + done * lanes) * filter_taps,
           .tiles = region.size(),
           .inputs = tiling_.values_in(&work.inputs[done / lanes * tiling_.values_size()]),
           .sums = tiling_.values_in(work.sums.data()),
           .input_stride = tiling_.values_size(),
           .energies = &work.energies[done],
           .energy_stride = work.energy_stride,
           .peaks = &work.peaks[done / block_depth * region.size()],
           .bounds = work.bounds.data(),
           .accumulate = done > 0},
          work.scratch.data());
    }
  }

  void write_out(const OutputRegion& region, std::int64_t group, std::int64_t channel, Workspace& work) const {
    const std::int64_t first = group * shape_.output_channels + channel;
    const std::int64_t channels = std::min(kernels_.lanes, shape_.output_channels - channel);
    tiling_.for_each_image(region, false, first, channels,
                           [&](std::int64_t offset, const TileGrid& grid, std::int64_t tile) {
                             kernels_.transform_outputs(tiling_.values_in(work.sums.data()).from(tile),
                                                        &work.bounds[tile * bound_vectors * kernels_.lanes], grid,
                                                        out_ + offset, &work.rejected[tile], work.scratch.data());
                           });
    list_rejected(region, work.rejected.data(), work.rejected_positions);
    work.fallback.compute(work.rejected_positions, channel, channels);
    if (!epilogue_) return;
    tiling_.for_each_image(
        region, false, first, channels,
        [&](std::int64_t offset, const TileGrid& grid, std::int64_t) { apply_epilogue(offset, grid); });
  }

  /// Lists the outputs that `rejected` marks, as row-major indices among the output positions of `region`.
  void list_rejected(const OutputRegion& region, const std::uint16_t* rejected,
                     PoolVector<std::int64_t>& positions) const {
    const auto [images, layers, height, width] = tiling_.positions_of(region).count;
    positions.clear();
    for (std::int64_t image = 0; image < images; ++image) {
      for (std::int64_t top = 0; top < height; top += tile_outputs) {
        for (std::int64_t left = 0; left < width; left += tile_outputs) {
          for (unsigned bits = *rejected++; bits != 0; bits &= bits - 1) {
            const std::int64_t row = top + std::countr_zero(bits) / tile_outputs;
            const std::int64_t column = left + std::countr_zero(bits) % tile_outputs;
            if (row < height && column < width) positions.push_back((image * height + row) * width + column);
          }
        }
      }
    }
  }

  void apply_epilogue(std::int64_t offset, const TileGrid& grid) const {
    Runner runner(*epilogue_);
    const std::int64_t rows = std::min(grid.rows * tile_outputs, grid.height - grid.top);
    const std::int64_t columns = std::min(grid.columns * tile_outputs, grid.width - grid.left);
    const std::int64_t rows_at_once = columns == grid.width ? rows : 1;
    const std::int64_t channels_at_once = columns == grid.width && rows == grid.height ? grid.channels : 1;
    for (std::int64_t channel = 0; channel < grid.channels; channel += channels_at_once) {
      for (std::int64_t row = 0; row < rows; row += rows_at_once) {
        const std::int64_t index = offset + (channel * grid.height + grid.top + row) * grid.width + grid.left;
        runner.evaluate(index, channels_at_once * rows_at_once * columns, reinterpret_cast<std::byte*>(out_ + index));
      }
    }
  }

  WinogradKernels kernels_ = winograd_kernels();
  const Convolution& shape_;
  bool transposed_;
  const float* input_;
  const float* weight_;
  float* out_;
  DirectProblem problem_;
  FilterMatrix<float> weights_;
  WinogradTiling tiling_;
  std::optional<BoundLoop> epilogue_;
};

/// The plain convolution that equals the transpose of `convolution`, if its weight is flipped and transposed.
Convolution reversed(Convolution convolution) {
  std::swap(convolution.input_channels, convolution.output_channels);
  for (ConvolutionAxis& axis : convolution.geometry.axes) {
    std::swap(axis.inputs, axis.outputs);
    axis.padding = axis.span() - 1 - axis.padding;
  }
  return convolution;
}

/// Whether the method applies, and is estimated to take at most 85% of the direct method's time.
bool gains_from_tiles(const Convolution& convolution) {
  const auto& [batch, groups, inputs, outputs, geometry, dtype] = convolution;
  const auto is_plain = [](const ConvolutionAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (geometry.axes[0].inputs > 1 || !geometry.axes[0].is_pointwise() || !is_plain(geometry.axes[1]) ||
      !is_plain(geometry.axes[2]) || std::min(inputs, outputs) < 16) {
    return false;
  }
  // These measured costs are in units of one multiply-add of the direct method.
  constexpr double per_product = 1.85;
  constexpr double per_tile_and_channel = 900;
  const auto filters = static_cast<double>(inputs * outputs);
  const double per_tile =
      per_product * tile_points * filters + per_tile_and_channel * static_cast<double>(inputs + outputs);
  return static_cast<double>(tiles_along(geometry.axes[1]) * tiles_along(geometry.axes[2])) * per_tile <
         0.85 * filter_taps * filters * static_cast<double>(geometry.outputs());
}

}  // namespace

bool suits_winograd(const Convolution& convolution, bool transposed, const float* weight) {
  if (!gains_from_tiles(transposed ? reversed(convolution) : convolution)) return false;
  const std::span weights(weight, convolution.weights());
  // A masked weight usually has a zero among its first elements. The accuracy check finds any later zero, at a higher
  // cost.
  const auto first = weights.first(std::min<std::size_t>(weights.size(), 1 << 16));
  int zeros = 0;
  for (const float value : first) zeros |= value == 0 ? 1 : 0;
  return zeros == 0 && !std::ranges::all_of(weights, [](float value) { return std::trunc(value) == value; });
}

void convolve_by_winograd(const Convolution& convolution, bool transposed, const float* planes, const float* weight,
                          const BoundProgram* epilogue, float* out) {
  const Convolution shape = transposed ? reversed(convolution) : convolution;
  WinogradConvolution(shape, transposed, planes, weight, epilogue, out).run();
}

}  // namespace kiln::detail::cpu
