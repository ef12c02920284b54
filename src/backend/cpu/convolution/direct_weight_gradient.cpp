// The gradient of a convolution's weight. It takes the same kernels as the output does, with the roles of output
// positions and filter taps exchanged.
#include "backend/cpu/convolution/direct.h"
#include "backend/cpu/convolution/panel.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/split_sums.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/transpose_kernels.h"

namespace kiln::detail::cpu {
namespace {

/// The weight is divided into blocks that fit in L2. If that gives too few tasks, the output positions are split too,
/// and the sums of the splits are added at the end. The division does not depend on the number of threads.
template <class T>
class DirectWeightGradient {
 public:
  DirectWeightGradient(const DirectProblem& problem, const T* input, const T* output)
      : shape_(problem),
        input_(input),
        output_(output),
        depth_(problem.input_channels * problem.taps()),
        block_inputs_(even_block_size(problem.input_channels, std::clamp<std::int64_t>(576 / problem.taps(), 1, 128))),
        block_outputs_(std::min(problem.output_channels, 2 * kernels_.panel_width)),
        input_blocks_(ceil_div(problem.input_channels, block_inputs_)),
        output_blocks_(ceil_div(problem.output_channels, block_outputs_)),
        regions_(problem.axes, problem.runs_along_rows() ? 4096 : 512,
                 (std::int64_t{problem.runs_along_rows() ? 16 : 256} << 10) / block_inputs_ / std::int64_t{sizeof(T)} +
                     256) {}

  void write_to(T* out) const {
    constexpr std::int64_t enough_tasks = 32;
    constexpr std::int64_t min_split_positions = 1024;
    const std::int64_t blocks = shape_.groups * input_blocks_ * output_blocks_;
    const std::int64_t splits =
        std::min({ceil_div(enough_tasks, blocks), ceil_div(shape_.positions(), min_split_positions), regions_.size()});
    const std::int64_t size = shape_.groups * shape_.output_channels * depth_;
    const SplitSums<T> totals(out, size, splits);

    const double task_work =
        static_cast<double>(size) * static_cast<double>(shape_.positions()) / static_cast<double>(splits * blocks);
    const auto grain = static_cast<std::int64_t>((1 << 17) / task_work) + 1;
    parallel_ranges(splits * blocks, grain, [&](std::int64_t begin, std::int64_t end) {
      Patch<T> patch(shape_.axes, block_inputs_, shape_.runs_along_rows() ? kernels_.lanes : 1);
      // Along rows, the blocks of one split visit each region together, so that the patch can reuse its offset tables.
      for (std::int64_t task = begin; task < end;) {
        const std::int64_t split = task / blocks;
        const std::int64_t count = shape_.runs_along_rows() ? std::min(end, (split + 1) * blocks) - task : 1;
        const Span regions = {regions_.size() * split / splits, regions_.size() * (split + 1) / splits};
        T* sums = totals.of(split);
        if (shape_.runs_along_rows()) {
          along_rows(patch, {task % blocks, task % blocks + count}, regions, sums);
        } else {
          across_channels(patch, block_at(task % blocks), regions, sums);
        }
        task += count;
      }
    });
    totals.add_up();
  }

 private:
  struct Span {
    std::int64_t begin;
    std::int64_t end;
  };

  /// A range of input and output channels of one group. Channels are numbered across all groups.
  struct WeightBlock {
    std::int64_t input;
    std::int64_t inputs;
    Span outputs;
    /// The block's start and length within the filter of each output channel.
    std::int64_t tap;
    std::int64_t taps;
  };

  static std::int64_t even_block_size(std::int64_t total, std::int64_t most) {
    return ceil_div(total, ceil_div(total, most));
  }

  WeightBlock block_at(std::int64_t index) const {
    const std::int64_t group = index / output_blocks_ / input_blocks_;
    const std::int64_t input = index / output_blocks_ % input_blocks_ * block_inputs_;
    const std::int64_t inputs = std::min(block_inputs_, shape_.input_channels - input);
    const std::int64_t output = group * shape_.output_channels + index % output_blocks_ * block_outputs_;
    return {group * shape_.input_channels + input,
            inputs,
            {output, std::min(output + block_outputs_, (group + 1) * shape_.output_channels)},
            input * shape_.taps(),
            inputs * shape_.taps()};
  }

  const T* output_of(const Patch<T>& patch, std::int64_t channel) const {
    return output_ + patch.output_offset() + channel * shape_.output_plane;
  }

  void along_rows(Patch<T>& patch, Span blocks, Span regions, T* out) const {
    for (std::int64_t region = regions.begin; region < regions.end; ++region) {
      patch.move_to(regions_[region]);
      for (std::int64_t index = blocks.begin; index < blocks.end; ++index) {
        const WeightBlock block = block_at(index);
        const T* elements = patch.load(input_ + block.input * shape_.input_plane(), block.inputs);
        for (std::int64_t channel = block.outputs.begin; channel < block.outputs.end; ++channel) {
          T* sums = out + channel * depth_ + block.tap;
          if (region == regions.begin) std::fill_n(sums, block.taps, T{0});
          kernels_.add_tap_gradients(elements, patch.runs(), patch.taps().first(block.taps), output_of(patch, channel),
                                     sums);
        }
      }
    }
  }

  void across_channels(Patch<T>& patch, const WeightBlock& block, Span regions, T* out) const {
    const std::int64_t panel_width = kernels_.panel_width;
    const std::int64_t sum_rows = block.taps;
    const Scratch<T> scratch((regions_.largest() + 2 * sum_rows) * panel_width);
    T* panel = scratch.data();
    const auto for_each_panel = [&](const auto& visit) {
      T* sums = panel + regions_.largest() * panel_width;
      for (std::int64_t channel = block.outputs.begin; channel < block.outputs.end; channel += panel_width) {
        const std::int64_t channels = std::min(panel_width, block.outputs.end - channel);
        visit(channel, channels, round_up(channels, kernels_.lanes), sums);
        sums += sum_rows * panel_width;
      }
    };

    for (std::int64_t region = regions.begin; region < regions.end; ++region) {
      patch.move_to(regions_[region]);
      const T* elements = patch.load(input_ + block.input * shape_.input_plane(), block.inputs);
      const auto positions = std::ssize(patch.positions());
      const std::int64_t step = block_rows(kernels_, positions);
      for_each_panel([&](std::int64_t channel, std::int64_t channels, std::int64_t width, T* sums) {
        for_each_strided_range(patch.runs(), 1, [&](std::int64_t index, std::int64_t offset, std::int64_t count) {
          pack_panel(output_of(patch, channel) + offset, shape_.output_plane, channels, count, width,
                     panel + index * width);
        });
        for (std::int64_t done = 0; done < positions; done += step) {
          kernels_.multiply({elements, patch.taps().first(block.taps),
                             patch.positions().subspan(done, std::min(step, positions - done)), panel + done * width,
                             sums, width, region > regions.begin || done > 0});
        }
      });
    }
    for_each_panel([&](std::int64_t channel, std::int64_t channels, std::int64_t width, T* sums) {
      transpose_kernel(sizeof(T))(sums, width, out + channel * depth_ + block.tap, depth_, block.taps, channels);
    });
  }

  DirectKernels<T> kernels_ = direct_kernels<T>();
  const DirectProblem& shape_;
  const T* input_;
  const T* output_;
  std::int64_t depth_;
  std::int64_t block_inputs_;
  std::int64_t block_outputs_;
  std::int64_t input_blocks_;
  std::int64_t output_blocks_;
  OutputRegions regions_;
};

}  // namespace

template <class T>
void direct_weight_gradient(const DirectProblem& problem, const T* input, const T* output, T* out) {
  DirectWeightGradient<T>(problem, input, output).write_to(out);
}

template void direct_weight_gradient(const DirectProblem&, const float*, const float*, float*);
template void direct_weight_gradient(const DirectProblem&, const double*, const double*, double*);

}  // namespace kiln::detail::cpu
