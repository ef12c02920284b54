// Divides a direct convolution among threads, and runs the kernels on each region of the output.
#include "backend/cpu/convolution/direct.h"

#include <optional>

#include "backend/cpu/convolution/panel.h"
#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/transpose_kernels.h"

namespace kiln::detail::cpu {
namespace {

/// Each output is summed in the same order however the work is divided, so the division may depend on the number of
/// threads.
template <class T>
class DirectConvolution {
 public:
  DirectConvolution(const DirectProblem& problem, const T* input, const FilterMatrix<T>& weights,
                    const BoundProgram* epilogue, T* out)
      : shape_(problem),
        input_(input),
        weights_(weights),
        out_(out),
        depth_(problem.input_channels * problem.taps()),
        regions_(divide_output()) {
    if (epilogue != nullptr) epilogue_.emplace(*epilogue);
  }

  void run() const {
    // A task is one region and a range of output channels. The range covers several groups, or one, or part of one if
    // threads would otherwise be idle.
    const std::int64_t group_size = shape_.output_channels;
    const std::int64_t splits = ceil_div(threads() > 1 ? 2 * threads() : 1, regions_.size() * shape_.groups);
    const std::int64_t task_channels =
        shape_.runs_along_rows() ? group_size * std::min(ceil_div(8192, regions_.largest() * group_size), shape_.groups)
                                 : std::min(round_up(ceil_div(group_size, splits), kernels_.panel_width), group_size);
    const std::int64_t span = std::max(task_channels, group_size);
    const std::int64_t span_tasks = ceil_div(span, task_channels);
    const std::int64_t region_tasks = ceil_div(shape_.groups * group_size, span) * span_tasks;
    const std::int64_t tasks = regions_.size() * region_tasks;

    parallel_ranges(tasks, threads() > 1 ? 1 : tasks, [&](std::int64_t begin, std::int64_t end) {
      Patch<T> patch(shape_.axes, shape_.input_channels, shape_.runs_along_rows() ? kernels_.lanes : 1);
      const Scratch<T> scratch(scratch_size());
      for (std::int64_t task = begin; task < end; ++task) {
        const OutputRegion region = regions_[task / region_tasks];
        const std::int64_t span_start = task % region_tasks / span_tasks * span;
        const std::int64_t first = span_start + task % span_tasks * task_channels;
        const std::int64_t last = std::min({first + task_channels, span_start + span, shape_.groups * group_size});
        patch.move_to(region);
        if (shape_.runs_along_rows()) {
          along_rows(patch, first, last, scratch.data());
          apply_epilogue(region, first, last);
        } else {
          across_channels(patch, region, first, last, scratch.data());
        }
      }
    });
  }

 private:
  std::int64_t threads() const {
    constexpr double worth_a_thread = 1 << 17;
    const double work = static_cast<double>(shape_.positions() * shape_.groups * shape_.output_channels) *
                        static_cast<double>(depth_ + 8);
    return static_cast<std::int64_t>(std::clamp<double>(work / worth_a_thread, 1, thread_count()));
  }

  // If vectors run along rows, a patch should fit in L1. If they run across channels, it should fit in L2, and a region
  // needs enough positions to pay for packing the filters again.
  OutputRegions divide_output() const {
    const std::int64_t element_bytes = shape_.input_channels * std::int64_t{sizeof(T)};
    if (shape_.runs_along_rows()) {
      return {shape_.axes, 4096, std::max<std::int64_t>((std::int64_t{16} << 10) / element_bytes, 512)};
    }
    const std::int64_t panels = shape_.groups * ceil_div(shape_.output_channels, kernels_.panel_width);
    const std::int64_t split = ceil_div(shape_.positions(), ceil_div(threads(), panels));
    return {shape_.axes, std::min<std::int64_t>(split, 800),
            std::max<std::int64_t>((std::int64_t{544} << 10) / element_bytes, 128)};
  }

  std::int64_t scratch_size() const {
    if (shape_.runs_along_rows()) return depth_;
    const std::int64_t rows = block_rows(kernels_, depth_) + regions_.largest();
    return rows * kernels_.panel_width;
  }

  const T* load_group(Patch<T>& patch, std::int64_t channel) const {
    const std::int64_t group = channel / shape_.output_channels;
    return patch.load(input_ + group * shape_.input_channels * shape_.input_plane(), shape_.input_channels);
  }

  void along_rows(Patch<T>& patch, std::int64_t first, std::int64_t last, T* scratch) const {
    for (std::int64_t channel = first; channel < last;) {
      const T* elements = load_group(patch, channel);
      for (const std::int64_t end = channel + shape_.output_channels; channel < end; ++channel) {
        kernels_.convolve_runs(elements, patch.runs(), patch.taps(), weights_.row(channel, depth_, scratch),
                               out_ + patch.output_offset() + channel * shape_.output_plane,
                               shape_.axes.back().output_stride);
      }
    }
  }

  void across_channels(Patch<T>& patch, const OutputRegion& region, std::int64_t first, std::int64_t last,
                       T* scratch) const {
    const T* elements = load_group(patch, first);
    const std::int64_t block = block_rows(kernels_, depth_);
    T* sums = scratch + block * kernels_.panel_width;
    const auto part_at = [&](std::int64_t channel, std::int64_t done) -> typename FilterMatrix<T>::Part {
      return {channel, std::min(kernels_.panel_width, last - channel), done, std::min(block, depth_ - done)};
    };
    const std::int64_t image_positions = region.size() / region.count[0];
    const std::int64_t start = patch.runs()[0].in_output;
    const std::int64_t span = patch.runs()[image_positions - 1].in_output + 1 - start;
    PoolVector<const T*> to_prefetch;
    for (std::int64_t channel = first; channel < last; channel += kernels_.panel_width) {
      const std::int64_t channels = part_at(channel, 0).channels;
      const std::int64_t width = round_up(channels, kernels_.lanes);
      T* out = out_ + patch.output_offset() + channel * shape_.output_plane;
      for (std::int64_t done = 0; done < depth_; done += block) {
        const auto part = part_at(channel, done);
        const auto next = done + block < depth_ ? part_at(channel, done + block) : part_at(channel + channels, 0);
        weights_.pack(part, width, scratch);
        // While it multiplies, the kernel prefetches the next block of filters and some of the output's cache lines.
        to_prefetch.clear();
        if (next.channels > 0) weights_.list_cache_lines(next, to_prefetch);
        const std::int64_t from = channels * done / depth_;
        const std::int64_t to = channels * (done + part.depth) / depth_;
        for (std::int64_t image = 0; image < region.count[0] && span <= 4 * image_positions; ++image) {
          append_cache_lines<T>(out + image * shape_.axes[0].output_stride + from * shape_.output_plane + start,
                                to - from, shape_.output_plane, span, to_prefetch);
        }
        kernels_.multiply({elements, patch.positions(), patch.taps().subspan(done, part.depth), scratch, sums, width,
                           done > 0, to_prefetch});
      }
      write_out(sums, width, channels, patch.runs(), out);
      apply_epilogue(region, channel, channel + channels);
    }
  }

  void write_out(const T* sums, std::int64_t width, std::int64_t channels, std::span<const OutputRun> positions,
                 T* out) const {
    const std::int64_t plane = shape_.output_plane;
    const std::int64_t step = shape_.axes.back().output_stride;
    const TransposeKernel transpose = transpose_kernel(sizeof(T));
    // Writes a few channels at a time. With more, the cache lines being written would evict each other from L1.
    constexpr std::int64_t band = 16;
    constexpr std::int64_t piece = 64;
    alignas(allocation_alignment) T adjacent[band * piece];
    for (std::int64_t first = 0; first < channels; first += band) {
      const std::int64_t lines = std::min(band, channels - first);
      for_each_strided_range(positions, step, [&](std::int64_t index, std::int64_t offset, std::int64_t count) {
        const T* from = sums + index * width + first;
        T* to = out + first * plane + offset;
        if (step == 1) return transpose(from, width, to, plane, count, lines);
        for (std::int64_t done = 0; done < count; done += piece) {
          const std::int64_t length = std::min(piece, count - done);
          transpose(from + done * width, width, adjacent, piece, length, lines);
          for (std::int64_t line = 0; line < lines; ++line) {
            kernels_.store_strided(adjacent + line * piece, length, to + line * plane + done * step, step);
          }
        }
      });
    }
  }

  void apply_epilogue(const OutputRegion& region, std::int64_t first, std::int64_t last) const {
    if (!epilogue_) return;
    Runner runner(*epilogue_);
    const std::int64_t plane = shape_.output_plane;
    const std::int64_t positions = region.size() / region.count[0];
    const std::int64_t channels_at_once = positions == plane ? last - first : 1;
    std::int64_t start = 0;
    for (int axis = 0; axis < batched_rank; ++axis) start += region.first[axis] * shape_.axes[axis].output_stride;
    for (std::int64_t image = 0; image < region.count[0]; ++image, start += shape_.axes[0].output_stride) {
      for (std::int64_t channel = first; channel < last; channel += channels_at_once) {
        const std::int64_t index = start + channel * plane;
        runner.evaluate(index, channels_at_once * positions, reinterpret_cast<std::byte*>(out_ + index));
      }
    }
  }

  DirectKernels<T> kernels_ = direct_kernels<T>();
  const DirectProblem& shape_;
  const T* input_;
  FilterMatrix<T> weights_;
  T* out_;
  std::int64_t depth_;
  OutputRegions regions_;
  std::optional<BoundLoop> epilogue_;
};

}  // namespace

DirectProblem direct_problem_of(const Convolution& convolution) {
  const auto& [batch, groups, inputs, outputs, geometry, dtype] = convolution;
  return {batched_axes_of(unit_axes_first(geometry), batch, groups * inputs, groups * outputs), groups, inputs, outputs,
          geometry.outputs()};
}

template <class T>
void direct_convolution(const DirectProblem& problem, const T* input, const FilterMatrix<T>& weights,
                        const BoundProgram* epilogue, T* out) {
  DirectConvolution<T>(problem, input, weights, epilogue, out).run();
}

template void direct_convolution(const DirectProblem&, const float*, const FilterMatrix<float>&, const BoundProgram*,
                                 float*);
template void direct_convolution(const DirectProblem&, const double*, const FilterMatrix<double>&, const BoundProgram*,
                                 double*);

}  // namespace kiln::detail::cpu
