// Decides when Winograd's method pays, and divides it among threads.
#include "backend/cpu/convolution/winograd.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <span>

#include "backend/backend.h"
#include "backend/cpu/convolution/filters.h"
#include "backend/cpu/convolution/winograd_fallback.h"
#include "backend/cpu/convolution/winograd_tiling.h"
#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/parallel/scratch.h"

namespace kiln::detail::cpu {
namespace {

/// The input tiles of a region are transformed into a buffer. Each panel of filters then makes one pass over that
/// buffer. No sum depends on how the work is divided.
class WinogradConvolution {
  /// A panel is followed by the energies of its filters.
  auto packer() const {
    return [this](std::int64_t channel, std::int64_t channels, float* panel) {
      pack_filters(shape_, weight_, channel, channels, width_, panel);
      float* energies = panel + depth_ * filter_taps * width_;
      kernels_.measure_filters(panel, depth_, energies);
      std::fill(energies + depth_ * width_, energies + round_up(depth_, kernels_.lanes) * width_, 0.0F);
    };
  }

 public:
  WinogradConvolution(const DirectProblem& problem, const float* input, const Array& weight,
                      const BoundProgram* epilogue, float* out)
      : shape_(problem),
        input_(input),
        weight_(first_element<const float>(weight)),
        out_(out),
        depth_(problem.input_channels),
        blocks_(ceil_div(depth_, block_depth)),
        width_(filter_vectors * kernels_.lanes),
        panels_(ceil_div(problem.output_channels, width_)),
        // A region needs enough tiles to pay for transforming the filters, even if those tiles then leave L2.
        tiling_(problem, std::clamp<std::int64_t>(16384 / depth_, 16, 64)),
        filters_(problem, weight, Packing::winograd_filters, width_,
                 (depth_ * filter_taps + round_up(depth_, kernels_.lanes)) * width_, tiling_.regions().size() > 1,
                 packer()) {
    if (epilogue != nullptr) epilogue_.emplace(*epilogue);
  }

  void run() const {
    const std::int64_t threads = threads_for(shape_.multiplications());
    const std::int64_t parts = tiling_.regions().size() * shape_.groups;
    if (parts >= threads) {
      return parallel_shares(parts * panels_, threads, 2 * panels_,
                             [&](std::int64_t begin, std::int64_t end) { run_tasks(begin, end); });
    }
    // There are too few regions for each thread to have its own, so they transform each one together.
    const RegionInputs inputs(*this);
    for (std::int64_t part = 0; part < parts; ++part) {
      const OutputRegion region = tiling_.regions()[part / shape_.groups];
      const std::int64_t group = part % shape_.groups;
      parallel_shares(blocks_, threads, blocks_, [&](std::int64_t begin, std::int64_t end) {
        const Scratch<float> scratch(scratch_size());
        for (std::int64_t block = begin; block < end; ++block) {
          transform_inputs(region, group, block, inputs, scratch.data());
        }
      });
      parallel_shares(panels_, threads, panels_, [&](std::int64_t begin, std::int64_t end) {
        Workspace work(*this);
        work.fallback.move_to(tiling_.positions_of(region), group);
        for (std::int64_t panel = begin; panel < end; ++panel) apply_panel(region, group, panel, inputs, work);
      });
    }
  }

 private:
  /// The transformed tiles and the peaks of one group in one region.
  struct RegionInputs {
    explicit RegionInputs(const WinogradConvolution& method)
        : values(method.blocks_ * all_points * point_stride(method.most_tiles(), block_depth)),
          peaks(method.blocks_ * method.most_tiles()) {}

    Scratch<float> values;
    Scratch<TilePeaks> peaks;
  };

  /// One thread's buffers for a panel.
  struct Workspace {
    explicit Workspace(const WinogradConvolution& method)
        : sums(all_points * point_stride(method.most_tiles(), method.width_)),
          rejected(method.most_tiles()),
          panel(method.filters_.scratch_size()),
          scratch(method.scratch_size()),
          fallback(method.shape_, method.input_, method.out_) {}

    Scratch<float> sums;
    Scratch<std::uint16_t> rejected;
    Scratch<float> panel;
    Scratch<float> scratch;
    WinogradFallback fallback;
    PoolVector<std::int64_t> rejected_positions;
  };

  std::int64_t most_tiles() const { return tiling_.regions().largest(); }
  std::int64_t scratch_size() const { return WinogradKernels::scratch_vectors(most_tiles()) * kernels_.lanes; }

  /// A stride of an odd number of cache lines spreads the points over the sets of the cache.
  static std::int64_t point_stride(std::int64_t tiles, std::int64_t channels) {
    constexpr std::int64_t line = allocation_alignment / sizeof(float);
    return (ceil_div(tiles * channels, line) | 1) * line;
  }

  /// The transformed tiles of the vector of input channels that starts at `channel`.
  TransformedTiles inputs_of(const RegionInputs& inputs, std::int64_t tiles, std::int64_t channel) const {
    const std::int64_t stride = point_stride(tiles, block_depth);
    return {&inputs.values[channel / block_depth * all_points * stride + channel % block_depth * tiles], kernels_.lanes,
            stride};
  }

  TransformedTiles sums_of(const Workspace& work, std::int64_t tiles, std::int64_t channel) const {
    return {&work.sums[channel], width_, point_stride(tiles, width_)};
  }

  /// A task is one panel in one region.
  void run_tasks(std::int64_t begin, std::int64_t end) const {
    const RegionInputs inputs(*this);
    Workspace work(*this);
    for (std::int64_t task = begin; task < end; ++task) {
      const OutputRegion region = tiling_.regions()[task / (shape_.groups * panels_)];
      const std::int64_t group = task / panels_ % shape_.groups;
      if (task == begin || task % panels_ == 0) {
        for (std::int64_t block = 0; block < blocks_; ++block) {
          transform_inputs(region, group, block, inputs, work.scratch.data());
        }
        work.fallback.move_to(tiling_.positions_of(region), group);
      }
      apply_panel(region, group, task % panels_, inputs, work);
    }
  }

  void transform_inputs(const OutputRegion& region, std::int64_t group, std::int64_t block, const RegionInputs& inputs,
                        float* scratch) const {
    const std::int64_t begin = block * block_depth;
    const std::int64_t end = std::min(begin + block_depth, depth_);
    for (std::int64_t done = begin; done < end; done += kernels_.lanes) {
      const TransformedTiles values = inputs_of(inputs, region.size(), done);
      tiling_.for_each_image(region, true, group * depth_ + done, std::min(kernels_.lanes, end - done),
                             [&](std::int64_t offset, const TileGrid& grid, std::int64_t tile) {
                               kernels_.transform_inputs(input_ + offset, grid, values.from(tile), scratch);
                             });
    }
    TilePeaks* peaks = &inputs.peaks[block * region.size()];
    tiling_.for_each_image(region, true, group * depth_ + begin, end - begin,
                           [&](std::int64_t offset, const TileGrid& grid, std::int64_t tile) {
                             kernels_.find_peaks(input_ + offset, grid, peaks + tile, scratch);
                           });
  }

  /// Computes the outputs of the panel that is number `within` of its group.
  void apply_panel(const OutputRegion& region, std::int64_t group, std::int64_t within, const RegionInputs& inputs,
                   Workspace& work) const {
    const std::int64_t index = group * panels_ + within;
    const float* panel = filters_.get(index, work.panel.data(), packer());
    multiply(region.size(), index, panel, inputs, work);
    write_out(region, panel, group * shape_.output_channels + within * width_,
              std::min(width_, shape_.output_channels - within * width_), inputs, work);
  }

  void multiply(std::int64_t tiles, std::int64_t index, const float* panel, const RegionInputs& inputs,
                const Workspace& work) const {
    const std::int64_t filter_size = filter_taps * width_;
    for (std::int64_t done = 0; done < depth_; done += block_depth) {
      const std::int64_t depth = std::min(block_depth, depth_ - done);
      kernels_.apply_filters({.filters = panel + done * filter_size,
                              .energies = panel + depth_ * filter_size + done * width_,
                              .depth = depth,
                              .to_prefetch = filters_.to_prefetch(index, done * filter_size, depth * filter_size),
                              .tiles = tiles,
                              .inputs = inputs_of(inputs, tiles, done),
                              .sums = sums_of(work, tiles, 0),
                              .accumulate = done > 0},
                             work.scratch.data());
    }
  }

  void write_out(const OutputRegion& region, const float* panel, std::int64_t first, std::int64_t channels,
                 const RegionInputs& inputs, Workspace& work) const {
    std::fill_n(work.rejected.data(), region.size(), std::uint16_t{0});
    for (std::int64_t done = 0; done < channels; done += kernels_.lanes) {
      const TransformedTiles sums = sums_of(work, region.size(), done);
      tiling_.for_each_image(region, false, first + done, std::min(kernels_.lanes, channels - done),
                             [&](std::int64_t offset, const TileGrid& grid, std::int64_t tile) {
                               kernels_.transform_outputs(
                                   sums.from(tile), {&inputs.peaks[tile], region.size(), blocks_, panel + done}, grid,
                                   out_ + offset, &work.rejected[tile], work.scratch.data());
                             });
    }
    list_rejected(region, work.rejected.data(), work.rejected_positions);
    work.fallback.compute(work.rejected_positions, panel, first, channels);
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
            positions.push_back((image * height + row) * width + column);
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
  const DirectProblem& shape_;
  const float* input_;
  const float* weight_;
  float* out_;
  std::int64_t depth_;
  std::int64_t blocks_;
  /// The width and the number of one group's panels.
  std::int64_t width_;
  std::int64_t panels_;
  WinogradTiling tiling_;
  FilterPanels<float> filters_;
  std::optional<BoundLoop> epilogue_;
};

/// Whether the method applies, and is estimated to take at most 85% of the direct method's time.
bool gains_from_tiles(const DirectProblem& problem) {
  const auto& [images, layers, rows, columns] = problem.axes;
  const auto is_plain = [](const ConvolutionAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  const std::int64_t inputs = problem.input_channels;
  const std::int64_t outputs = problem.output_channels;
  if (!problem.is_plain() || layers.inputs > 1 || !layers.is_pointwise() || !is_plain(rows) || !is_plain(columns) ||
      std::min(inputs, outputs) < 16) {
    return false;
  }
  // These measured costs are in units of one multiply-add of the direct method in f32.
  constexpr double per_product = 1.3;
  constexpr double per_tile_and_channel = 800;
  constexpr double per_filter = 70;
  const auto filters = static_cast<double>(inputs * outputs);
  const auto padded = static_cast<double>(inputs * round_up(outputs, filter_vectors * winograd_kernels().lanes));
  const double per_tile =
      per_product * tile_points * padded + per_tile_and_channel * static_cast<double>(inputs + outputs);
  const double per_term = direct_dot_for(problem) == Bf16Dot::none ? 1 : 0.55;
  return static_cast<double>(tiles_along(rows) * tiles_along(columns)) * per_tile + per_filter * padded <
         0.85 * per_term * filter_taps * filters * static_cast<double>(problem.result_plane());
}

}  // namespace

bool suits_winograd(const DirectProblem& problem, const float* weight) {
  if (!gains_from_tiles(problem)) return false;
  const std::span weights(weight, problem.groups * problem.input_channels * problem.output_channels * filter_taps);
  // A masked weight usually has a zero among its first elements. The accuracy check finds any later zero, at a higher
  // cost.
  const auto first = weights.first(std::min<std::size_t>(weights.size(), 1 << 14));
  int zeros = 0;
  for (const float value : first) zeros |= value == 0 ? 1 : 0;
  return zeros == 0 && !std::ranges::all_of(weights, [](float value) { return std::trunc(value) == value; });
}

void convolve_by_winograd(const DirectProblem& problem, const float* input, const Array& weight,
                          const BoundProgram* epilogue, float* out) {
  WinogradConvolution(problem, input, weight, epilogue, out).run();
}

}  // namespace kiln::detail::cpu
