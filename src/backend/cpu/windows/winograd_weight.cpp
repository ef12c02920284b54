// The gradient of the weight by Winograd's method: the same products, with outputs in the place of filters.
#include <algorithm>
#include <atomic>

#include "backend/cpu/scratch.h"
#include "backend/cpu/share_sums.h"
#include "backend/cpu/thread_pool.h"
#include "backend/cpu/windows/tiling.h"
#include "backend/cpu/windows/winograd.h"

namespace kiln::detail::cpu {
namespace {

/// At each point, the weight's gradient is a matrix product over the tiles. It is cut into blocks whose 36 matrices
/// stay in L2 beside the values of a box, and the boxes into shares, neither of which depends on the number of threads.
class TiledWeightSums {
 public:
  TiledWeightSums(const Convolution& convolution, const float* input, const float* output)
      : shape_(convolution), input_(input), output_(output), tiling_(convolution, 32) {
    for (std::int64_t i = 0; i < block_inputs; ++i) {
      rows_.push_back(i / kernels_.lanes * tiling_.values_size() + i % kernels_.lanes);
    }
    for (std::int64_t i = 0; i < tiling_.boxes().largest(); ++i) depth_.push_back(i * 3 * kernels_.lanes);
  }

  bool write_to(float* out) const {
    const std::int64_t input_blocks = ceil_div(shape_.input_channels, block_inputs);
    const std::int64_t output_blocks = ceil_div(shape_.output_channels, block_outputs);
    const std::int64_t blocks = shape_.groups * input_blocks * output_blocks;
    const std::int64_t boxes = tiling_.boxes().size();
    const std::int64_t shares = std::min(ceil_div(32, blocks), ceil_div(boxes, 4));
    const ShareSums<float> sums(out, shape_.groups * shape_.output_channels * shape_.input_channels * filter_taps,
                                shares);
    std::atomic<bool> finite = true;
    parallel_for(shares * blocks, [&](std::int64_t task) {
      const std::int64_t share = task / blocks;
      const std::int64_t block = task % blocks;
      if (!sum_block(block / output_blocks / input_blocks, block / output_blocks % input_blocks * block_inputs,
                     block % output_blocks * block_outputs, boxes * share / shares, boxes * (share + 1) / shares,
                     sums.of(share))) {
        finite = false;
      }
    });
    sums.add_up();
    return finite;
  }

 private:
  static constexpr std::int64_t block_inputs = 32;
  static constexpr std::int64_t block_outputs = 64;

  bool sum_block(std::int64_t group, std::int64_t input, std::int64_t output, std::int64_t first_box,
                 std::int64_t end_box, float* out) const {
    const std::int64_t lanes = kernels_.lanes;
    const std::int64_t inputs = std::min(block_inputs, shape_.input_channels - input);
    const std::int64_t outputs = std::min(block_outputs, shape_.output_channels - output);
    const std::int64_t first_output = group * shape_.output_channels + output;
    const std::int64_t most_tiles = tiling_.boxes().largest();
    // A panel at each point. One more vector spreads them over the cache's sets.
    const auto panels_size = [&](std::int64_t rows) { return tile_points * (rows * products_.panel_width + lanes); };
    const auto panels_in = [&](float* memory, std::int64_t rows, std::int64_t width) {
      return PointValues{memory, width, 3 * (rows * width + lanes), rows * width + lanes};
    };
    const Scratch<float> values(ceil_div(inputs, lanes) * tiling_.values_size());
    const Scratch<float> gradients(panels_size(most_tiles));
    const Scratch<float> sums(ceil_div(outputs, products_.panel_width) * panels_size(inputs));
    const Scratch<float> scratch(WinogradKernels::scratch_vectors(most_tiles, inputs) * lanes);
    const auto for_each_panel = [&](const auto& visit) {
      float* memory = sums.data();
      for (std::int64_t done = 0; done < outputs; done += products_.panel_width, memory += panels_size(inputs)) {
        const std::int64_t channels = std::min(products_.panel_width, outputs - done);
        visit(first_output + done, channels, panels_in(memory, inputs, round_up(channels, lanes)));
      }
    };

    for (std::int64_t index = first_box; index < end_box; ++index) {
      const Box box = tiling_.boxes()[index];
      tiling_.evaluate_inputs(input_, box, group * shape_.input_channels + input, inputs, values.data(),
                              scratch.data());
      for_each_panel([&](std::int64_t channel, std::int64_t channels, const PointValues& totals) {
        const std::int64_t width = totals.tile_stride;
        for (std::int64_t done = 0; done < channels; done += lanes) {
          const PointValues to = panels_in(gradients.data() + done, most_tiles, width);
          tiling_.for_each_image(box, false, channel + done, channels - done,
                                 [&](std::int64_t offset, const TileGrid& grid, std::int64_t tile) {
                                   kernels_.evaluate_outputs(output_ + offset, grid, to.from(tile), scratch.data());
                                 });
        }
        for (std::int64_t point = 0; point < tile_points; ++point) {
          products_.multiply({tiling_.values_in(values.data()).at(0, point), Offsets(rows_).first(inputs),
                              Offsets(depth_).first(box.size()),
                              panels_in(gradients.data(), most_tiles, width).at(0, point), totals.at(0, point), width,
                              index > first_box});
        }
      });
    }

    bool finite = true;
    const std::int64_t stride = shape_.input_channels * filter_taps;
    for_each_panel([&](std::int64_t channel, std::int64_t channels, PointValues totals) {
      for (std::int64_t done = 0; done < channels; done += lanes, totals.first += lanes) {
        finite = finite &&
                 kernels_.interpolate_filters(totals, inputs, std::min(lanes, channels - done), stride,
                                              out + (channel + done) * stride + input * filter_taps, scratch.data());
      }
    });
    return finite;
  }

  WinogradKernels kernels_ = winograd_kernels();
  WindowKernels<float> products_ = window_kernels<float>();
  const Convolution& shape_;
  const float* input_;
  const float* output_;
  Tiling tiling_;
  /// Of each input channel and of each tile, in a box's values.
  PoolVector<std::int64_t> rows_;
  PoolVector<std::int64_t> depth_;
};

}  // namespace

bool weight_by_tiles(const Convolution& convolution, const float* input, const float* output, float* out) {
  const auto& [batch, groups, inputs, outputs, windows, dtype] = convolution;
  return gains_from_tiles(convolution) &&
         !(are_whole_numbers(input, batch * groups * inputs * windows.inputs()) &&
           are_whole_numbers(output, batch * groups * outputs * windows.outputs())) &&
         TiledWeightSums(convolution, input, output).write_to(out);
}

}  // namespace kiln::detail::cpu
