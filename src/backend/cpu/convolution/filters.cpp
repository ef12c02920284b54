// Transposes filters into panels, and decides where the panels live.
#include "backend/cpu/convolution/filters.h"

#include <algorithm>

#include "backend/backend.h"
#include "backend/cpu/convolution/patch_axis.h"
#include "backend/cpu/convolution/patch_kernels.h"
#include "backend/cpu/matmul/pair_kernels.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/rounding.h"

namespace kiln::detail::cpu {
namespace {

/// The offset in the weight of the first tap that `channel` takes from its group's first input channel.
std::int64_t filter_start(const DirectProblem& problem, std::int64_t channel) {
  const std::int64_t within = problem.transposed ? channel % problem.output_channels : 0;
  return ((channel - within) * problem.input_channels + within) * problem.taps();
}

}  // namespace

template <class T>
void copy_filter(const DirectProblem& problem, const T* weight, std::int64_t channel, T* to) {
  const std::int64_t input_stride = (problem.transposed ? problem.output_channels : 1) * problem.taps();
  const T* from = weight + filter_start(problem, channel);
  for (const Phase& phase : problem.phases) {
    for (std::int64_t input = 0; input < problem.input_channels; ++input) {
      for (const std::int64_t tap : phase.kernel_taps) *to++ = from[input * input_stride + tap];
    }
  }
}

template <class T>
void pack_filters(const DirectProblem& problem, const T* weight, std::int64_t channel, std::int64_t channels,
                  std::int64_t width, T* panel) {
  const PatchKernels<T> kernels = patch_kernels<T>();
  const std::int64_t taps = problem.taps();
  // A filter is one run in a plain convolution, and one for each input channel in a transposed one.
  PoolVector<PixelRun> runs;
  PoolVector<std::int64_t> slots(1, 0);
  if (!problem.transposed) {
    runs.push_back({0, problem.input_channels * taps});
    subdivide(slots, runs[0].count, width);
  } else {
    runs.resize(static_cast<std::size_t>(problem.input_channels));
    for (std::int64_t input = 0; input < problem.input_channels; ++input) {
      runs[input] = {input * problem.output_channels * taps, taps};
    }
    slots.resize(runs.size() * static_cast<std::size_t>(taps));
    std::int64_t slot = 0;
    for (const Phase& phase : problem.phases) {
      for (std::int64_t input = 0; input < problem.input_channels; ++input) {
        for (const std::int64_t tap : phase.kernel_taps) slots[input * taps + tap] = slot++ * width;
      }
    }
  }
  for (std::int64_t column = 0; column < width; column += kernels.lanes) {
    const std::int64_t first = std::min(column, channels - 1);
    kernels.interleave({runs, slots.data(), std::min(kernels.lanes, channels - first), runs[0].count},
                       weight + filter_start(problem, channel + first), panel + column);
  }
}

void pair_filters(const DirectProblem& problem, const float* panel, std::int64_t width, float* pairs) {
  for (const Phase& phase : problem.phases) {
    const std::int64_t length = std::ssize(phase.kernel_taps) * width;
    pair_kernels(DType::f32).pair_rows(panel, length, problem.input_channels, length, pairs, length);
    panel += problem.input_channels * length;
    pairs += pair_count(problem.input_channels) * length;
  }
}

template <class T>
FilterPanels<T>::FilterPanels(const DirectProblem& problem, const Array& weight, Packing packing, std::int64_t width,
                              std::int64_t size, bool is_reused, Pack pack)
    : shape_(problem),
      weight_(first_element<const T>(weight)),
      width_(width),
      size_(size),
      group_panels_(ceil_div(problem.output_channels, width)) {
  const std::int64_t count = problem.groups * group_panels_;
  const auto pack_all = [&](std::byte* memory) {
    parallel_ranges(count, ceil_div(1 << 14, size), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t index = begin; index < end; ++index) {
        pack_one(index, reinterpret_cast<T*>(memory) + index * size, pack);
      }
    });
  };
  // The order of the taps follows from the kernel's size and the number of phases along each axis.
  const auto phases = [&](int axis) { return problem.transposed ? std::ssize(problem.results[axis].remainders) : 0; };
  const auto& [layers, rows, columns] = problem.results;
  kept_ = kept_packing(weight, packing,
                       {problem.groups, problem.input_channels, problem.output_channels, width, layers.kernel_taps,
                        rows.kernel_taps, columns.kernel_taps, phases(0), phases(1), phases(2)},
                       count * size * std::int64_t{sizeof(T)}, pack_all);
  panels_ = reinterpret_cast<const T*>(kept_.get());
  if (kept_ || !is_reused) return;
  packed_ = Scratch<T>(count * size);
  pack_all(reinterpret_cast<std::byte*>(packed_.data()));
  panels_ = packed_.data();
}

template <class T>
void FilterPanels<T>::pack_one(std::int64_t index, T* to, Pack pack) const {
  const std::int64_t within = index % group_panels_ * width_;
  pack(index / group_panels_ * shape_.output_channels + within, std::min(width_, shape_.output_channels - within), to);
}

template <class T>
const T* FilterPanels<T>::get(std::int64_t index, T* scratch, Pack pack) const {
  if (panels_ != nullptr) return panels_ + index * size_;
  pack_one(index, scratch, pack);
  return scratch;
}

template <class T>
const T* FilterPanels<T>::to_prefetch(std::int64_t index, std::int64_t offset, std::int64_t length) const {
  if (panels_ != nullptr) {
    const std::int64_t next = index * size_ + offset + length;
    return next + length <= shape_.groups * group_panels_ * size_ ? panels_ + next : nullptr;
  }
  // The source of the next panel is contiguous unless the convolution is transposed.
  const std::int64_t filter = shape_.input_channels * shape_.taps();
  const std::int64_t next = (index + 1) * width_ * filter + offset;
  return !shape_.transposed && next + length <= shape_.output_channels * filter ? weight_ + next : nullptr;
}

template void copy_filter(const DirectProblem&, const float*, std::int64_t, float*);
template void copy_filter(const DirectProblem&, const double*, std::int64_t, double*);
template void pack_filters(const DirectProblem&, const float*, std::int64_t, std::int64_t, std::int64_t, float*);
template void pack_filters(const DirectProblem&, const double*, std::int64_t, std::int64_t, std::int64_t, double*);
template class FilterPanels<float>;
template class FilterPanels<double>;

}  // namespace kiln::detail::cpu
