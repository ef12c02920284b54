// The offset tables of a patch, and the copies that fill it.
#include "backend/cpu/convolution/patch.h"

#include <algorithm>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "backend/cpu/convolution/patch_axis.h"
#include "backend/cpu/matmul/pair_kernels.h"
#include "backend/cpu/strided/transpose_kernels.h"
#include "backend/rounding.h"

namespace kiln::detail::cpu {
namespace {

constexpr int last_axis = batched_rank - 1;

/// This many channels are copied to planes of their own, and are then paired in place.
constexpr std::int64_t paired_at_once = 16;

template <class T>
T* reserve_elements(Memory& memory, std::int64_t count) {
  const std::int64_t bytes = std::max<std::int64_t>(count * std::int64_t{sizeof(T)}, largest_unaligned + 1);
  if (memory.bytes() < bytes) memory = allocate_host(bytes);
  return reinterpret_cast<T*>(memory.data());
}

}  // namespace

PatchLayout::Change PatchLayout::move_to(const OutputRegion& region) {
  const OutputRegion previous = std::exchange(region_, region);
  if (region.is_like(previous)) return offset;
  const bool is_resized = region.count != previous.count;
  if (is_resized) list_offsets();
  list_copies();
  const PoolVector<PixelRun> previous_gaps = std::exchange(gaps_, find_gaps());
  if (is_resized) return everything;
  return gaps_ == previous_gaps ? sources : padding;
}

void PatchLayout::list_offsets() {
  const auto held = [&](int axis) {
    return PatchAxis(shape_.axes[axis], region_.count[axis], axis == last_axis && run_length_ > 1);
  };
  for (int axis = last_axis; axis > 0; --axis) pitch_[axis - 1] = pitch_[axis] * held(axis).size();
  size_ = pitch_[0] * region_.count[0];
  PoolVector<std::int64_t> window(1, 0);
  positions_.assign(1, 0);
  for (int axis = 0; axis < batched_rank; ++axis) {
    const PatchAxis along = held(axis);
    const std::int64_t stride = pitch_[axis] * unit_;
    const std::int64_t together = axis == last_axis ? run_length_ : 1;
    subdivide_by(window, shape_.axes[axis].taps, [&](std::int64_t tap) { return along.tap_offset(tap) * stride; });
    subdivide(positions_, ceil_div(region_.count[axis], together), together * along.position_step() * stride);
  }
  taps_.clear();
  for (const Phase& phase : shape_.phases) {
    for (const std::int64_t tap : phase.window_taps) taps_.push_back(window[tap]);
  }
}

void PatchLayout::list_copies() {
  const BatchedAxes& axes = shape_.axes;
  const auto segments = [&](int axis) {
    return PatchAxis(axes[axis], region_.count[axis], axis == last_axis && run_length_ > 1)
        .segments(region_.first[axis]);
  };
  const PoolVector<AxisSegment> layers = segments(1);
  const PoolVector<AxisSegment> rows = segments(2);
  const PoolVector<AxisSegment> columns = segments(3);
  const auto add_plane = [&](std::int64_t from, std::int64_t to) {
    for (const AxisSegment& row : rows) {
      for (const AxisSegment& column : columns) {
        copies_.push_back({from + row.from * axes[2].input_stride + column.from * axes[3].input_stride,
                           to + row.to * pitch_[2] + column.to, row.count, column.count,
                           row.step * axes[2].input_stride, column.step * axes[3].input_stride, pitch_[2]});
      }
    }
  };
  copies_.clear();
  for (std::int64_t image = 0; image < region_.count[0]; ++image) {
    for (const AxisSegment& layer : layers) {
      for (std::int64_t i = 0; i < layer.count; ++i) {
        add_plane(image * axes[0].input_stride + (layer.from + i * layer.step) * axes[1].input_stride,
                  image * pitch_[0] + (layer.to + i) * pitch_[1]);
      }
    }
  }
}

PoolVector<PixelRun> PatchLayout::find_gaps() const {
  PoolVector<PixelRun> copied;
  for (const Rectangle& part : copies_) {
    for (std::int64_t row = 0; row < part.rows; ++row) copied.push_back({part.to + row * pitch_[2], part.columns});
  }
  copied.push_back({size_, 0});
  std::ranges::sort(copied, {}, &PixelRun::offset);
  PoolVector<PixelRun> gaps;
  std::int64_t end = 0;
  for (const PixelRun& run : copied) {
    if (run.offset > end) gaps.push_back({end, run.offset - end});
    end = run.offset + run.count;
  }
  return gaps;
}

template <class T>
void Patch<T>::move_to(const OutputRegion& region) {
  const PatchLayout::Change change = layout_.move_to(region);
  if (change < PatchLayout::padding) return;
  // A stride of an odd number of cache lines spreads the planes over the sets of the cache.
  constexpr std::int64_t line = allocation_alignment / sizeof(T);
  plane_stride_ = (ceil_div(layout_.size(), line) | 1) * line;
  const std::int64_t planes = pairs_channels_ ? pair_count(channels_) : channels_;
  const std::int64_t held = pairs_channels_ ? std::min(planes + paired_at_once / 2, channels_) : planes;
  // Whole vectors are read, and cleared, beyond the last pixel of a plane.
  T* elements = reserve_elements<T>(elements_, held * plane_stride_ + 2 * kernels_.lanes);
  PoolVector<PixelRun> gaps(layout_.gaps().begin(), layout_.gaps().end());
  gaps.push_back({layout_.size(), plane_stride_ + kernels_.lanes - layout_.size()});
  kernels_.clear(gaps, held, plane_stride_, elements);
  if (change < PatchLayout::everything) return;

  runs_.clear();
  taps_.resize(static_cast<std::size_t>(planes * shape_.taps()));
  std::int64_t* next = taps_.data();
  Offsets rest = layout_.taps();
  for (const Phase& phase : shape_.phases) {
    for (std::int64_t plane = 0; plane < planes; ++plane) {
      for (const std::int64_t tap : rest.first(phase.window_taps.size())) *next++ = plane * plane_stride_ + tap;
    }
    rest = rest.subspan(phase.window_taps.size());
  }
}

template <class T>
std::span<const OutputRun> Patch<T>::runs(std::int64_t image_stride) {
  if (!runs_.empty()) return runs_;
  const auto [images, layers, rows, columns] = layout_.region().count;
  runs_.reserve(positions().size());
  for (std::int64_t image = 0; image < images; ++image) {
    for (std::int64_t row = 0; row < layers * rows; ++row) {
      for (std::int64_t column = 0; column < columns; column += run_length_) {
        runs_.push_back({positions()[runs_.size()], image * image_stride + row * columns + column,
                         std::min(run_length_, columns - column)});
      }
    }
  }
  return runs_;
}

template <class T>
void Patch<T>::copy_planes(const T* from, std::int64_t channels, T* to) const {
  // A few interleaved channels, such as the colours of an image, are not worth a transpose.
  if (shape_.channel_stride != 1 || channels <= 4) {
    return kernels_.copy(layout_.copies(), channels, from, shape_.channel_stride, to, plane_stride_);
  }
  const TransposeKernel transpose = transpose_kernel(sizeof(T));
  for (const Rectangle& part : layout_.copies()) {
    for (std::int64_t row = 0; row < part.rows; ++row) {
      transpose(from + part.from + row * part.from_row_stride, part.from_column_stride,
                to + part.to + row * part.to_row_stride, plane_stride_, part.columns, channels);
    }
  }
}

template <class T>
const T* Patch<T>::load(const T* input, std::int64_t channel, std::int64_t channels) {
  auto* elements = reinterpret_cast<T*>(elements_.data());
  const T* from = input + layout_.input_offset() + channel * shape_.channel_stride;
  if constexpr (std::is_same_v<T, float>) {
    if (pairs_channels_) {
      for (std::int64_t done = 0; done < channels; done += paired_at_once) {
        const std::int64_t count = std::min(paired_at_once, channels - done);
        float* planes = elements + done / 2 * plane_stride_;
        copy_planes(from + done * shape_.channel_stride, count, planes);
        pair_kernels(DType::f32).pair_rows(planes, plane_stride_, count, layout_.size(), planes, plane_stride_);
      }
      return elements;
    }
  }
  copy_planes(from, channels, elements);
  return elements;
}

template <class T>
typename Patch<T>::PairedPositions Patch<T>::pair_positions(std::int64_t channels) {
  const std::int64_t columns = layout_.region().count.back();
  paired_positions_.clear();
  for (std::int64_t row = 0; row < std::ssize(positions()); row += columns) {
    for (std::int64_t i = 0; i < columns; i += 2) paired_positions_.push_back(positions()[row + i]);
  }
  const std::int64_t step = columns > 1 ? positions()[1] - positions()[0] : 0;
  const std::int64_t paired = channels * plane_stride_ - step;
  T* pairs = reserve_elements<T>(pairs_, channels * plane_stride_);
  if constexpr (std::is_same_v<T, float>) {
    const auto* elements = reinterpret_cast<const float*>(elements_.data());
    const PairKernels::Kernel pair_rows = pair_kernels(DType::f32).pair_rows;
    pair_rows(elements, step, 2, paired, pairs, 0);
    pair_rows(elements + paired, 0, 1, step, pairs + paired, 0);
  }
  return {pairs, paired_positions_};
}

template class Patch<float>;
template class Patch<double>;

void VectorPatch::move_to(const OutputRegion& region) {
  const PatchLayout::Change change = layout_.move_to(region);
  if (change < PatchLayout::sources) return;
  const std::int64_t lanes = kernels_.lanes;
  runs_.clear();
  for (const Rectangle& part : layout_.copies()) {
    const std::int64_t length = part.from_column_stride == shape_.pixel_stride() ? part.columns : 1;
    for (std::int64_t row = 0; row < part.rows; ++row) {
      for (std::int64_t column = 0; column < part.columns; column += length) {
        const std::int64_t from = part.from + row * part.from_row_stride + column * part.from_column_stride;
        if (!runs_.empty() && runs_.back().offset + runs_.back().count * shape_.pixel_stride() == from) {
          runs_.back().count += length;
        } else {
          runs_.push_back({from, length});
        }
      }
    }
  }
  slots_.resize(static_cast<std::size_t>(layout_.size()));
  std::int64_t* slot = slots_.data();
  for (const Rectangle part : layout_.copies()) {
    for (std::int64_t row = 0; row < part.rows; ++row) {
      for (std::int64_t i = 0; i < part.columns; ++i) *slot++ = (part.to + row * part.to_row_stride + i) * lanes;
    }
  }
  if (change < PatchLayout::padding) return;
  auto* elements = reserve_elements<float>(elements_, layout_.size() * lanes);
  for (const PixelRun& gap : layout_.gaps()) std::fill_n(elements + gap.offset * lanes, gap.count * lanes, padding_);
}

const float* VectorPatch::load(const float* input, std::int64_t channel, std::int64_t channels) {
  auto* elements = reinterpret_cast<float*>(elements_.data());
  kernels_.interleave({runs_, slots_.data(), channels, shape_.channel_stride, shape_.pixel_stride()},
                      input + layout_.input_offset() + channel * shape_.channel_stride, elements);
  return elements;
}

OutputRegions VectorPatch::regions_of(const DirectProblem& problem) {
  constexpr std::int64_t pixels = 1024;
  const std::int64_t window = problem.axes[1].taps * problem.axes[2].taps * problem.axes[3].taps;
  return {problem.axes, std::max<std::int64_t>(pixels / std::ssize(problem.phases), 8), pixels + 16 * window};
}

void VectorPatch::share_out(const DirectProblem& problem, std::int64_t count,
                            FunctionRef<void(std::int64_t, std::int64_t)> task) {
  // Transposing an element takes about as long as this many multiplications.
  constexpr double per_element = 4;
  const auto elements =
      static_cast<double>(problem.axes[0].inputs * (problem.axes[0].input_stride + problem.result_image()));
  const double work = problem.multiplications() + per_element * elements;
  const auto enough = static_cast<std::int64_t>(static_cast<double>(count) * (1 << 22) / work) + 1;
  parallel_shares(count, threads_for(work), enough, task);
}

bool VectorPatch::suits(std::int64_t channels) {
  return 8 * channels >= 5 * round_up(channels, patch_kernels<float>().lanes);
}

}  // namespace kiln::detail::cpu
