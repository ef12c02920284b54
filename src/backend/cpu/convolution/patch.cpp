// The layout of a patch, its offset tables, and the division of the output into regions.
#include "backend/cpu/convolution/patch.h"

#include <algorithm>

#include "backend/rounding.h"

namespace kiln::detail::cpu {
namespace {

/// Evenly spaced elements along one axis of the input, and the index in the patch to which the first is copied.
struct AxisSegment {
  std::int64_t from;
  std::int64_t step;
  std::int64_t to;
  std::int64_t count;
};

/// The layout of one axis of a patch. It is either a slice of the input, or unfolded as in im2col, with the elements of
/// each tap together. The unfolded form is smaller if the stride or the dilation is large.
class PatchAxis {
 public:
  PatchAxis(const ConvolutionAxis& axis, std::int64_t positions, bool adjacent_positions)
      : axis_(axis), length_((positions - 1) * axis.stride + axis.span()) {
    if (axis.taps * positions < length_ || (adjacent_positions && axis.stride > 1)) {
      unfolded_ = true;
      length_ = positions;
    }
  }

  std::int64_t size() const { return pieces() * length_; }
  std::int64_t position_step() const { return unfolded_ ? 1 : axis_.stride; }
  std::int64_t tap_step() const { return unfolded_ ? length_ : axis_.dilation; }

  /// The parts of this axis that come from the input and are not padding, for the positions that start at `first`.
  PoolVector<AxisSegment> segments(std::int64_t first) const {
    PoolVector<AxisSegment> result;
    const std::int64_t step = unfolded_ ? axis_.stride : 1;
    for (std::int64_t piece = 0; piece < pieces(); ++piece) {
      const std::int64_t start = axis_.source(first, piece);
      const std::int64_t begin = ceil_div(std::max<std::int64_t>(-start, 0), step);
      const std::int64_t end = std::min(length_, ceil_div(std::max<std::int64_t>(axis_.inputs - start, 0), step));
      if (begin < end) result.push_back({start + begin * step, step, piece * length_ + begin, end - begin});
    }
    return result;
  }

 private:
  std::int64_t pieces() const { return unfolded_ ? axis_.taps : 1; }

  ConvolutionAxis axis_;
  std::int64_t length_;
  bool unfolded_ = false;
};

/// Replaces each of `offsets` by `count` offsets that start there and are `step` apart.
void subdivide(PoolVector<std::int64_t>& offsets, std::int64_t count, std::int64_t step) {
  auto next = static_cast<std::int64_t>(offsets.size());
  offsets.resize(offsets.size() * static_cast<std::size_t>(count));
  while (next-- > 0) {
    const std::int64_t first = offsets[next];
    for (std::int64_t i = 0; i < count; ++i) offsets[next * count + i] = first + i * step;
  }
}

}  // namespace

BatchedAxes batched_axes_of(const ConvolutionGeometry& geometry, std::int64_t batch, std::int64_t input_channels,
                            std::int64_t output_channels) {
  BatchedAxes axes;
  std::int64_t inputs = 1;
  std::int64_t outputs = 1;
  for (int axis = max_spatial_axes; axis > 0; --axis) {
    axes[axis] = {geometry.axes[axis - 1], inputs, outputs};
    inputs *= axes[axis].inputs;
    outputs *= axes[axis].outputs;
  }
  axes[0] = {{.inputs = batch, .outputs = batch}, inputs * input_channels, outputs * output_channels};
  return axes;
}

ConvolutionGeometry unit_axes_first(ConvolutionGeometry geometry) {
  for (int shifts = 1; shifts < max_spatial_axes; ++shifts) {
    if (geometry.axes.back().inputs > 1 || !geometry.axes.back().is_pointwise()) break;
    std::rotate(geometry.axes.begin(), geometry.axes.end() - 1, geometry.axes.end());
  }
  return geometry;
}

OutputRegions::OutputRegions(const BatchedAxes& axes, std::int64_t max_positions, std::int64_t max_reads) {
  const auto reads = [&] {
    std::int64_t count = 1;
    for (int axis = 0; axis < batched_rank; ++axis) count *= PatchAxis(axes[axis], extents_[axis], false).size();
    return count;
  };
  bool is_cut = false;
  for (int axis = batched_rank - 1; axis >= 0; --axis) {
    std::int64_t& extent = extents_[axis];
    positions_[axis] = axes[axis].outputs;
    if (!is_cut) extent = std::clamp<std::int64_t>(max_positions / largest(), 1, positions_[axis]);
    while (extent > 1 && reads() > max_reads) extent = extent * 3 / 4;
    parts_[axis] = ceil_div(positions_[axis], extent);
    extent = ceil_div(positions_[axis], parts_[axis]);
    is_cut = is_cut || parts_[axis] > 1;
  }
}

OutputRegion OutputRegions::operator[](std::int64_t index) const {
  OutputRegion region{};
  for (int axis = 0; axis < batched_rank; index /= parts_[axis++]) {
    region.first[axis] = index % parts_[axis] * extents_[axis];
    region.count[axis] = std::min(extents_[axis], positions_[axis] - region.first[axis]);
  }
  return region;
}

template <class T>
Patch<T>::Patch(const BatchedAxes& axes, std::int64_t channels, std::int64_t run_length)
    : axes_(axes), channels_(channels), run_length_(run_length) {}

template <class T>
void Patch<T>::move_to(const OutputRegion& region) {
  region_.first[0] = region.first[0];
  if (region_.first == region.first && region_.count == region.count) return;
  region_ = region;
  lay_out();
}

template <class T>
void Patch<T>::lay_out() {
  constexpr int last = batched_rank - 1;
  const auto held = [&](int axis) {
    return PatchAxis(axes_[axis], region_.count[axis], axis == last && run_length_ > 1);
  };
  std::array<std::int64_t, batched_rank> pitch = {0, 0, 0, 1};
  for (int axis = last; axis > 0; --axis) pitch[axis - 1] = pitch[axis] * held(axis).size();
  // A pitch of an odd number of cache lines spreads the channels over the sets of the cache.
  constexpr std::int64_t line = allocation_alignment / sizeof(T);
  channel_pitch_ = (ceil_div(pitch[0] * region_.count[0], line) | 1) * line;
  const std::int64_t size = channels_ * channel_pitch_ + run_length_;
  if (elements_.bytes() < size * std::int64_t{sizeof(T)}) elements_ = allocate_host(size * std::int64_t{sizeof(T)});
  std::fill_n(reinterpret_cast<T*>(elements_.data()), size, T{0});

  taps_.assign(1, 0);
  subdivide(taps_, channels_, channel_pitch_);
  positions_.assign(1, 0);
  PoolVector<std::int64_t> outputs(1, 0);
  for (int axis = 1; axis < batched_rank; ++axis) outputs[0] += region_.first[axis] * axes_[axis].output_stride;
  for (int axis = 0; axis < batched_rank; ++axis) {
    const std::int64_t together = axis == last ? run_length_ : 1;
    const std::int64_t runs = ceil_div(region_.count[axis], together);
    subdivide(taps_, axes_[axis].taps, held(axis).tap_step() * pitch[axis]);
    subdivide(positions_, runs, together * held(axis).position_step() * pitch[axis]);
    subdivide(outputs, runs, together * axes_[axis].output_stride);
  }
  runs_.resize(positions_.size());
  for (std::int64_t i = 0, left = 0; i < std::ssize(runs_); ++i, left -= run_length_) {
    if (left <= 0) left = region_.count[last];
    runs_[i] = {positions_[i], outputs[i], std::min(left, run_length_)};
  }

  copies_.clear();
  const PoolVector<AxisSegment> layers = held(1).segments(region_.first[1]);
  const PoolVector<AxisSegment> rows = held(2).segments(region_.first[2]);
  const PoolVector<AxisSegment> columns = held(3).segments(region_.first[3]);
  const auto add_plane = [&](std::int64_t from, std::int64_t to) {
    for (const AxisSegment& row : rows) {
      for (const AxisSegment& column : columns) {
        copies_.push_back({from + row.from * axes_[2].input_stride + column.from, to + row.to * pitch[2] + column.to,
                           row.count, column.count, row.step * axes_[2].input_stride, column.step, pitch[2]});
      }
    }
  };
  for (std::int64_t image = 0; image < region_.count[0]; ++image) {
    for (const AxisSegment& layer : layers) {
      for (std::int64_t i = 0; i < layer.count; ++i) {
        add_plane(image * axes_[0].input_stride + (layer.from + i * layer.step) * axes_[1].input_stride,
                  image * pitch[0] + (layer.to + i) * pitch[1]);
      }
    }
  }
}

template <class T>
const T* Patch<T>::load(const T* input, std::int64_t channels) {
  auto* elements = reinterpret_cast<T*>(elements_.data());
  const std::int64_t plane = axes_[1].inputs * axes_[1].input_stride;
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    kernels_.copy(copies_, input + region_.first[0] * axes_[0].input_stride + channel * plane,
                  elements + channel * channel_pitch_);
  }
  return elements;
}

template class Patch<float>;
template class Patch<double>;

}  // namespace kiln::detail::cpu
