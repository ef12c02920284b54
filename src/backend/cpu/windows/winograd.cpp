#include "backend/cpu/windows/winograd.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <optional>

#include "backend/cpu/runner.h"
#include "backend/cpu/scratch.h"
#include "backend/cpu/thread_pool.h"
#include "backend/cpu/windows/tiling.h"

namespace kiln::detail::cpu {
namespace {

/// A box's tiles are evaluated into L2, and each vector of output channels then passes over them. Its filters are
/// evaluated anew for each box, straight from the weight. No sum depends on how the work is cut.
class TiledConvolution {
 public:
  TiledConvolution(const Convolution& convolution, bool transposed, const float* input, const float* weight,
                   const Program* epilogue, float* out)
      : shape_(convolution),
        transposed_(transposed),
        input_(input),
        weight_(weight),
        out_(out),
        // Enough tiles to pay for evaluating the filters, even where their values then fill L2.
        tiling_(convolution, std::clamp<std::int64_t>(8192 / convolution.input_channels, 8, 64)) {
    if (epilogue != nullptr) epilogue_.emplace(*epilogue);
  }

  bool run() const {
    // Threads that share the channels of a box each evaluate its tiles, so they do that only if boxes are few.
    const std::int64_t lanes = kernels_.lanes;
    const std::int64_t boxes = tiling_.boxes().size();
    const std::int64_t units = shape_.groups * boxes;
    const std::int64_t vectors = ceil_div(shape_.output_channels, lanes);
    const std::int64_t threads = thread_count();
    const std::int64_t shares =
        units >= 4 * threads ? 1
                             : std::min({threads / std::gcd(threads, units), ceil_div(4 * threads, units), vectors});
    std::atomic<bool> finite = true;
    parallel_ranges(units * shares, 1, [&](std::int64_t begin, std::int64_t end) {
      const Scratch<float> values((ceil_div(shape_.input_channels, lanes) + 1) * tiling_.values_size());
      const Scratch<float> scratch(WinogradKernels::scratch_vectors(tiling_.boxes().largest(), block_depth) * lanes);
      for (std::int64_t task = begin; task < end && finite; ++task) {
        const Box box = tiling_.boxes()[task / shares % boxes];
        const std::int64_t group = task / shares / boxes;
        const std::int64_t share = task % shares;
        float* sums = values.data();
        float* inputs = sums + tiling_.values_size();
        tiling_.evaluate_inputs(input_, box, group * shape_.input_channels, shape_.input_channels, inputs,
                                scratch.data());
        for (std::int64_t vector = vectors * share / shares; vector < vectors * (share + 1) / shares; ++vector) {
          multiply(box, group, vector * lanes, inputs, sums, scratch.data());
          if (!write_out(box, group, vector * lanes, sums, scratch.data())) finite = false;
        }
      }
    });
    return finite;
  }

 private:
  /// The filters of a block stay in L1.
  static constexpr std::int64_t block_depth = 32;

  void multiply(const Box& box, std::int64_t group, std::int64_t channel, float* inputs, float* sums,
                float* scratch) const {
    const std::int64_t depth = shape_.input_channels;
    const std::int64_t channels = shape_.output_channels;
    const std::int64_t lanes = kernels_.lanes;
    const float* weight = weight_ + group * depth * channels * filter_taps;
    // The weights of the next vector are adjacent, unless they are transposed.
    const std::int64_t upcoming = !transposed_ && channel + 2 * lanes <= channels ? channel + lanes : 0;
    for (std::int64_t done = 0; done < depth; done += block_depth) {
      kernels_.apply_filters(
          {.weights = weight + (transposed_ ? done * channels + channel : channel * depth + done) * filter_taps,
           .channels = std::min(lanes, channels - channel),
           .depth = std::min(block_depth, depth - done),
           .transposed = transposed_,
           .stride = (transposed_ ? channels : depth) * filter_taps,
           .upcoming = weight + (upcoming * depth + done * lanes) * filter_taps,
           .tiles = box.size(),
           .inputs = tiling_.values_in(inputs + done / lanes * tiling_.values_size()),
           .sums = tiling_.values_in(sums),
           .input_stride = tiling_.values_size(),
           .accumulate = done > 0},
          scratch);
    }
  }

  bool write_out(const Box& box, std::int64_t group, std::int64_t channel, float* sums, float* scratch) const {
    bool finite = true;
    tiling_.for_each_image(box, false, group * shape_.output_channels + channel, shape_.output_channels - channel,
                           [&](std::int64_t offset, const TileGrid& grid, std::int64_t tile) {
                             finite = finite && kernels_.interpolate_outputs(tiling_.values_in(sums).from(tile), grid,
                                                                             out_ + offset, scratch);
                             if (finite && epilogue_) finish(offset, grid);
                           });
    return finite;
  }

  void finish(std::int64_t offset, const TileGrid& grid) const {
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
  Tiling tiling_;
  std::optional<Plan> epilogue_;
};

/// The convolution that a transpose is, but for the order of its weight.
Convolution reversed(Convolution convolution) {
  std::swap(convolution.input_channels, convolution.output_channels);
  for (WindowAxis& axis : convolution.windows.axes) {
    std::swap(axis.inputs, axis.outputs);
    axis.padding = axis.span() - 1 - axis.padding;
  }
  return convolution;
}

}  // namespace

bool convolve_by_tiles(const Convolution& convolution, bool transposed, const float* planes, const float* weight,
                       const Program* epilogue, float* out) {
  const Convolution shape = transposed ? reversed(convolution) : convolution;
  if (!gains_from_tiles(shape) ||
      are_whole_numbers(weight, shape.groups * shape.output_channels * shape.input_channels * filter_taps)) {
    return false;
  }
  return TiledConvolution(shape, transposed, planes, weight, epilogue, out).run();
}

}  // namespace kiln::detail::cpu
