// The gradient of a convolution's weight. It takes the same kernels as the output does, with the roles of output
// positions and filter taps exchanged.
#include <algorithm>
#include <bit>
#include <type_traits>

#include "backend/cpu/convolution/direct.h"
#include "backend/cpu/convolution/patch.h"
#include "backend/cpu/convolution/regions.h"
#include "backend/cpu/matmul/pair_kernels.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/split_sums.h"
#include "backend/cpu/strided/transpose_kernels.h"

namespace kiln::detail::cpu {
namespace {

/// The weight is divided into blocks that fit in L2. If that gives too few tasks, the output positions are split too,
/// and the sums of the splits are added at the end. Only the blocks' output channels, on which no sum depends, depend
/// on the number of threads.
template <class T>
class DirectWeightGradient {
 public:
  DirectWeightGradient(const DirectProblem& problem, const T* input, const T* output)
      : shape_(problem),
        input_(input),
        output_(output),
        dot_(choose_dot()),
        kernels_(direct_kernels<T>(dot_)),
        depth_(problem.input_channels * problem.taps()),
        width_(panel_width_of(kernels_, problem)),
        block_inputs_(even_block_size(problem.input_channels, std::clamp<std::int64_t>(576 / problem.taps(), 1, 192))),
        input_blocks_(ceil_div(problem.input_channels, block_inputs_)),
        regions_(divide_output()) {}

  void write_to(T* out) {
    constexpr std::int64_t enough_tasks = 32;
    constexpr std::int64_t min_split_positions = 1024;
    const std::int64_t panels = ceil_div(shape_.output_channels, width_);
    const std::int64_t most_panels = std::max<std::int64_t>(128 / width_, 1);
    const std::int64_t columns = shape_.groups * input_blocks_;
    const std::int64_t most_splits = std::min({ceil_div(enough_tasks, columns * ceil_div(panels, most_panels)),
                                               ceil_div(shape_.positions(), min_split_positions), regions_.size()});
    // A power of two divides evenly among the usual numbers of threads.
    const auto splits = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(most_splits)));
    const std::int64_t threads = threads_for(shape_.multiplications());
    // With few tasks, their number should be a multiple of the threads.
    output_blocks_ = ceil_div(panels, most_panels);
    while (output_blocks_ < panels && splits * columns * output_blocks_ < 8 * threads &&
           splits * columns * output_blocks_ % threads != 0) {
      ++output_blocks_;
    }

    const std::int64_t blocks = columns * output_blocks_;
    const SplitSums<T> totals(out, shape_.groups * shape_.output_channels * depth_, splits);
    parallel_shares(splits * blocks, threads, 2, [&](std::int64_t begin, std::int64_t end) {
      Patch<T> patch(shape_, block_inputs_, has_few_channels(shape_) ? kernels_.lanes : 1);
      RegionResults results(shape_, width_);
      // Along rows, the blocks of one split visit each region together, so that the patch can reuse its offset tables.
      for (std::int64_t task = begin; task < end;) {
        const std::int64_t split = task / blocks;
        const std::int64_t count = has_few_channels(shape_) ? std::min(end, (split + 1) * blocks) - task : 1;
        const Span regions = {regions_.size() * split / splits, regions_.size() * (split + 1) / splits};
        if (has_few_channels(shape_)) {
          along_rows(patch, results, {task % blocks, task % blocks + count}, regions, totals.of(split));
        } else {
          across_channels(patch, results, block_at(task % blocks), regions, totals.of(split));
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

  /// The pairs of bf16 are neighbours in a row of positions. Both operands must be reused enough to pay for rounding.
  Bf16Dot choose_dot() const {
    const bool pays = shape_.axes.back().outputs >= 2 && shape_.input_channels * shape_.taps() >= 16 &&
                      !has_few_channels(shape_) && shape_.output_channels * shape_.taps() >= 16;
    return std::is_same_v<T, float> && pays ? bf16_dot_for(shape_.precision) : Bf16Dot::none;
  }

  /// Along rows a patch should fit in L1. Otherwise a panel of the output's gradient should, and the patch in L2.
  OutputRegions divide_output() const {
    const bool is_along_rows = has_few_channels(shape_);
    const std::int64_t patch_bytes = std::int64_t{is_along_rows ? 16 : 256} << 10;
    return {shape_.axes, is_along_rows ? 4096 : 320, patch_bytes / block_inputs_ / std::int64_t{sizeof(T)} + 128};
  }

  static std::int64_t even_block_size(std::int64_t total, std::int64_t most) {
    return ceil_div(total, ceil_div(total, most));
  }

  WeightBlock block_at(std::int64_t index) const {
    const std::int64_t group = index / output_blocks_ / input_blocks_;
    const std::int64_t input = index / output_blocks_ % input_blocks_ * block_inputs_;
    const std::int64_t inputs = std::min(block_inputs_, shape_.input_channels - input);
    const auto output = [&](std::int64_t block) {
      const std::int64_t panel = ceil_div(shape_.output_channels, width_) * block / output_blocks_;
      return group * shape_.output_channels + std::min(panel * width_, shape_.output_channels);
    };
    return {group * shape_.input_channels + input,
            inputs,
            {output(index % output_blocks_), output(index % output_blocks_ + 1)},
            input * shape_.taps(),
            inputs * shape_.taps()};
  }

  void along_rows(Patch<T>& patch, RegionResults& results, Span blocks, Span regions, T* out) const {
    for (std::int64_t region = regions.begin; region < regions.end; ++region) {
      patch.move_to(regions_[region]);
      results.move_to(regions_[region]);
      for (std::int64_t index = blocks.begin; index < blocks.end; ++index) {
        const WeightBlock block = block_at(index);
        const T* elements = patch.load(input_, block.input, block.inputs);
        for (std::int64_t channel = block.outputs.begin; channel < block.outputs.end; ++channel) {
          T* sums = out + channel * depth_ + block.tap;
          if (region == regions.begin) std::fill_n(sums, block.taps, T{0});
          kernels_.add_tap_gradients(elements, patch.runs(shape_.result_image()), patch.taps().first(block.taps),
                                     output_ + results.offset(channel), sums);
        }
      }
    }
  }

  void across_channels(Patch<T>& patch, RegionResults& results, const WeightBlock& block, Span regions, T* out) const {
    // With a single region, each panel's sums are finished at once, and so all can use the same memory.
    const std::int64_t sums_stride = regions.end - regions.begin > 1 ? block.taps : 0;
    const Scratch<T> panel(regions_.largest() * width_);
    const Scratch<T> all_sums((block.outputs.end - block.outputs.begin) * sums_stride + block.taps * width_);
    for (std::int64_t index = regions.begin; index < regions.end; ++index) {
      const OutputRegion region = regions_[index];
      patch.move_to(region);
      results.move_to(region);
      const T* elements = patch.load(input_, block.input, block.inputs);
      Offsets positions = patch.positions();
      if (dot_ != Bf16Dot::none) {
        const auto paired = patch.pair_positions(block.inputs);
        elements = paired.elements;
        positions = paired.positions;
      }
      const std::int64_t step = block_rows(kernels_, std::ssize(positions));
      for (std::int64_t channel = block.outputs.begin; channel < block.outputs.end; channel += width_) {
        const std::int64_t channels = std::min(width_, block.outputs.end - channel);
        const std::int64_t columns = round_up(channels, kernels_.lanes);
        pack_outputs(results, region, channel, channels, panel.data());
        T* sums = all_sums.data() + (channel - block.outputs.begin) * sums_stride;
        for (std::int64_t done = 0; done < std::ssize(positions); done += step) {
          kernels_.multiply({elements, patch.taps().first(block.taps),
                             positions.subspan(done, std::min(step, std::ssize(positions) - done)),
                             panel.data() + done * width_, sums, columns, width_, index > regions.begin || done > 0});
        }
        if (index + 1 < regions.end) continue;
        transpose_kernel(sizeof(T))(sums, width_, out + channel * depth_ + block.tap, depth_, block.taps, channels);
      }
    }
  }

  /// Packs the output's gradient in a region as a panel [positions, channels].
  void pack_outputs(const RegionResults& results, const OutputRegion& region, std::int64_t channel,
                    std::int64_t channels, T* panel) const {
    for (std::int64_t done = 0; done < channels; done += kernels_.lanes) {
      copies_.interleave(results.copy(std::min(kernels_.lanes, channels - done)),
                         output_ + results.offset(channel + done), panel + done);
    }
    if constexpr (std::is_same_v<T, float>) {
      if (dot_ == Bf16Dot::none) return;
      const std::int64_t length = region.count.back();
      for (std::int64_t row = 0; row < region.size() / length; ++row) {
        pair_kernels(DType::f32)
            .pair_rows(panel + row * length * width_, width_, length, round_up(channels, kernels_.lanes),
                       panel + row * pair_count(length) * width_, width_);
      }
    }
  }

  const DirectProblem& shape_;
  const T* input_;
  const T* output_;
  Bf16Dot dot_;
  DirectKernels<T> kernels_;
  PatchKernels<T> copies_ = patch_kernels<T>();
  std::int64_t depth_;
  std::int64_t width_;
  std::int64_t block_inputs_;
  std::int64_t input_blocks_;
  std::int64_t output_blocks_ = 1;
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
