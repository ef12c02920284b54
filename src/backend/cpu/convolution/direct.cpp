// Divides a direct convolution among threads, and runs the kernels on each region of the output. Each result is summed
// in the same order however the work is divided, so the division may depend on the number of threads.
#include "backend/cpu/convolution/direct.h"

#include <optional>
#include <type_traits>

#include "backend/backend.h"
#include "backend/cpu/convolution/filters.h"
#include "backend/cpu/convolution/patch.h"
#include "backend/cpu/convolution/regions.h"
#include "backend/cpu/matmul/pair_kernels.h"
#include "backend/cpu/parallel/scratch.h"

namespace kiln::detail::cpu {
namespace {

/// Writing a result takes about as long as this many multiplications.
constexpr double result_cost = 8;

std::int64_t direct_threads(const DirectProblem& problem) {
  const auto results = static_cast<double>(problem.axes[0].outputs * problem.result_image());
  return threads_for(problem.multiplications() + result_cost * results);
}

/// Computes one output channel at a time, with vectors along the rows. A patch should then fit in L1.
template <class T>
void convolve_few_channels(const DirectProblem& shape, const T* input, const T* weight, const BoundLoop* epilogue,
                           T* out) {
  const DirectKernels<T> kernels = direct_kernels<T>(Bf16Dot::none);
  const std::int64_t phases = std::ssize(shape.phases);
  const std::int64_t reads = (std::int64_t{16} << 10) / (shape.input_channels * std::int64_t{sizeof(T)});
  const OutputRegions regions(shape.axes, std::max<std::int64_t>(4096 / phases, 64),
                              std::max<std::int64_t>(reads, 512));
  const std::int64_t enough = ceil_div(1 << 14, regions.largest());
  parallel_shares(
      regions.size() * shape.groups, direct_threads(shape), enough, [&](std::int64_t begin, std::int64_t end) {
        Patch<T> patch(shape, shape.input_channels, kernels.lanes);
        RegionResults results(shape, 1);
        const Scratch<T> filter(shape.input_channels * shape.taps());
        const Scratch<T> buffer(shape.is_plain() ? 1 : 1 + phases * regions.largest());
        buffer[0] = 0;
        OutputRegion region = {};
        for (std::int64_t task = begin; task < end; ++task) {
          const std::int64_t group = task % shape.groups;
          if (task == begin || group == 0) {
            region = regions[task / shape.groups];
            patch.move_to(region);
            results.move_to(region);
          }
          const T* elements = patch.load(input, group * shape.input_channels, shape.input_channels);
          const auto runs = patch.runs(shape.is_plain() ? shape.result_image() : region.size() / region.count[0]);
          const std::int64_t first = group * shape.output_channels;
          for (std::int64_t channel = first; channel < first + shape.output_channels; ++channel) {
            copy_filter(shape, weight, channel, filter.data());
            T* to = out + results.offset(channel);
            T* sums = shape.is_plain() ? to : buffer.data() + 1;
            for (std::int64_t phase = 0, done = 0; phase < phases; ++phase) {
              const std::int64_t depth = shape.input_channels * std::ssize(shape.phases[phase].kernel_taps);
              kernels.convolve_runs(elements, runs, patch.taps().subspan(done, depth), filter.data() + done,
                                    sums + phase * region.size());
              done += depth;
            }
            if (shape.is_plain()) continue;
            const PixelCopy copy = results.copy(1);
            const std::int64_t* slot = copy.slots;
            for (const PixelRun run : copy.runs) {
              for (std::int64_t i = 0; i < run.count; ++i) to[run.offset + i] = sums[*slot++];
            }
          }
          if (epilogue != nullptr) results.apply(*epilogue, first, shape.output_channels, out);
        }
      });
}

/// Computes a panel of output channels at a time.
template <class T>
class DirectConvolution {
  auto packer() const {
    return [this](std::int64_t channel, std::int64_t channels, T* panel) {
      if constexpr (std::is_same_v<T, float>) {
        if (dot_ != Bf16Dot::none) {
          const Scratch<float> unrounded(shape_.input_channels * shape_.taps() * width_);
          pack_filters(shape_, weight_, channel, channels, width_, unrounded.data());
          return pair_filters(shape_, unrounded.data(), width_, panel);
        }
      }
      pack_filters(shape_, weight_, channel, channels, width_, panel);
    };
  }

 public:
  DirectConvolution(const DirectProblem& problem, const T* input, const Array& weight, const BoundLoop* epilogue,
                    T* out)
      : shape_(problem),
        input_(input),
        weight_(first_element<const T>(weight)),
        epilogue_(epilogue),
        out_(out),
        dot_(std::is_same_v<T, float> ? direct_dot_for(problem) : Bf16Dot::none),
        kernels_(direct_kernels<T>(dot_)),
        planes_(dot_ == Bf16Dot::none ? problem.input_channels : pair_count(problem.input_channels)),
        width_(panel_width_of(kernels_, problem)),
        panels_(ceil_div(problem.output_channels, width_)),
        runs_along_rows_(suits_rows()),
        regions_(divide_output()),
        filters_(problem, weight, dot_ == Bf16Dot::none ? Packing::convolution_filters : Packing::convolution_pairs,
                 width_, planes_ * problem.taps() * width_, regions_.size() > 1, packer()) {}

  void run() const {
    const std::int64_t region_tasks = shape_.groups * panels_;
    // Building a patch's tables takes about a hundredth of the time of this many multiplications.
    constexpr std::int64_t range_work = std::int64_t{48} << 20;
    const std::int64_t task_work = regions_.largest() * planes_ * shape_.taps() * width_;
    const std::int64_t enough = std::max(2 * panels_, range_work / task_work);
    parallel_shares(regions_.size() * region_tasks, direct_threads(shape_), enough,
                    [&](std::int64_t begin, std::int64_t end) { run_tasks(begin, end); });
  }

 private:
  /// A task is one panel in one region.
  void run_tasks(std::int64_t begin, std::int64_t end) const {
    Patch<T> patch(shape_, shape_.input_channels, runs_along_rows_ ? kernels_.lanes : 1, dot_ != Bf16Dot::none);
    RegionResults results(shape_, width_);
    const Scratch<T> scratch(filters_.scratch_size());
    const Scratch<T> buffer((runs_along_rows_ ? 1 : 1 + std::ssize(shape_.phases) * regions_.largest()) * width_);
    std::fill_n(buffer.data(), width_, T{0});
    const T* elements = nullptr;
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t index = task % (shape_.groups * panels_);
      const std::int64_t group = index / panels_;
      const std::int64_t within = index % panels_ * width_;
      if (task == begin || within == 0) {
        const OutputRegion region = regions_[task / (shape_.groups * panels_)];
        patch.move_to(region);
        results.move_to(region);
        elements = patch.load(input_, group * shape_.input_channels, shape_.input_channels);
      }
      const std::int64_t channel = group * shape_.output_channels + within;
      const std::int64_t channels = std::min(width_, shape_.output_channels - within);
      const T* panel = filters_.get(index, scratch.data(), packer());
      if (runs_along_rows_) {
        kernels_.multiply_runs({elements, patch.runs(shape_.result_image()), patch.taps(), panel, width_, channels,
                                out_ + results.offset(channel), shape_.result_plane()});
      } else {
        T* sums = buffer.data() + width_;
        multiply(patch, elements, index, panel, round_up(channels, kernels_.lanes), sums);
        for (std::int64_t done = 0; done < channels; done += kernels_.lanes) {
          copies_.deinterleave(results.copy(std::min(kernels_.lanes, channels - done)), sums + done,
                               out_ + results.offset(channel + done));
        }
      }
      if (epilogue_ != nullptr) results.apply(*epilogue_, channel, channels, out_);
    }
  }

  void multiply(const Patch<T>& patch, const T* elements, std::int64_t index, const T* panel, std::int64_t columns,
                T* sums) const {
    std::int64_t first = 0;
    for (const Phase& phase : shape_.phases) {
      const std::int64_t depth = planes_ * std::ssize(phase.kernel_taps);
      // A block also reads a cache line or two of each of its planes.
      constexpr std::int64_t most_planes = 128;
      const std::int64_t block = std::min(block_rows(kernels_, depth), ceil_div(depth, ceil_div(planes_, most_planes)));
      for (std::int64_t done = 0; done < depth; done += block) {
        const std::int64_t rows = std::min(block, depth - done);
        const std::int64_t offset = (first + done) * width_;
        kernels_.multiply({elements, patch.positions(), patch.taps().subspan(first + done, rows), panel + offset, sums,
                           columns, width_, done > 0, filters_.to_prefetch(index, offset, rows * width_)});
      }
      first += depth;
      sums += std::ssize(patch.positions()) * width_;
    }
  }

  /// Transposing the results costs about as much as eight more terms in each sum, and the lanes past the end of a row
  /// are wasted.
  bool suits_rows() const {
    constexpr std::int64_t longest_sum = 160;
    const std::int64_t depth = planes_ * shape_.taps();
    const std::int64_t columns = shape_.axes.back().outputs;
    return kernels_.multiply_runs != nullptr && shape_.is_plain() && depth <= longest_sum &&
           round_up(columns, kernels_.lanes) * depth * round_up(shape_.output_channels, 4) <
               columns * (depth + 8) * round_up(shape_.output_channels, kernels_.lanes);
  }

  /// If vectors run along rows, a patch should be about as large as L1. Otherwise it shares L2 with the filters.
  OutputRegions divide_output() const {
    constexpr std::int64_t small_patch_bytes = std::int64_t{48} << 10;
    constexpr std::int64_t large_patch_bytes = std::int64_t{192} << 10;
    const std::int64_t pixel_bytes = planes_ * std::int64_t{sizeof(T)};
    const std::int64_t split = ceil_div(shape_.positions(), ceil_div(direct_threads(shape_), shape_.groups * panels_));
    if (runs_along_rows_) {
      return {shape_.axes, std::min<std::int64_t>(split, 2048),
              std::max<std::int64_t>(small_patch_bytes / pixel_bytes, 256)};
    }
    const std::int64_t positions = std::max<std::int64_t>(800 / std::ssize(shape_.phases), 48);
    return {shape_.axes, std::min(split, positions), std::max<std::int64_t>(large_patch_bytes / pixel_bytes, 128)};
  }

  const DirectProblem& shape_;
  const T* input_;
  const T* weight_;
  const BoundLoop* epilogue_;
  T* out_;
  Bf16Dot dot_;
  DirectKernels<T> kernels_;
  PatchKernels<T> copies_ = patch_kernels<T>();
  /// The planes of a patch, and the width and the number of one group's panels.
  std::int64_t planes_;
  std::int64_t width_;
  std::int64_t panels_;
  bool runs_along_rows_;
  OutputRegions regions_;
  FilterPanels<T> filters_;
};

}  // namespace

// Rounding an input costs about as much as four multiplications, and saves up to half of those that it takes part in.
Bf16Dot direct_dot_for(const DirectProblem& problem) {
  const std::int64_t saved = problem.input_channels / 2 * problem.taps() * problem.output_channels;
  std::int64_t rounded = problem.input_channels;
  for (const BatchedAxis& axis : problem.axes) rounded *= std::min(axis.stride, axis.taps);
  return has_few_channels(problem) || saved <= 8 * rounded ? Bf16Dot::none : bf16_dot_for(problem.precision);
}

template <class T>
void direct_convolution(const DirectProblem& problem, const T* input, const Array& weight, const BoundProgram* epilogue,
                        T* out) {
  std::optional<BoundLoop> loop;
  if (epilogue != nullptr) loop.emplace(*epilogue);
  const BoundLoop* finish = loop ? &*loop : nullptr;
  if (has_few_channels(problem))
    return convolve_few_channels(problem, input, first_element<const T>(weight), finish, out);
  DirectConvolution<T>(problem, input, weight, finish, out).run();
}

template void direct_convolution(const DirectProblem&, const float*, const Array&, const BoundProgram*, float*);
template void direct_convolution(const DirectProblem&, const double*, const Array&, const BoundProgram*, double*);

}  // namespace kiln::detail::cpu
