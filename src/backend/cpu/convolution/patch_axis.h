// The layout of one axis of a patch.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backend/convolution_geometry.h"
#include "backend/rounding.h"
#include "core/memory/allocator.h"

namespace kiln::detail::cpu {

/// Evenly spaced elements along one axis of the input, and the index in the patch to which the first is copied.
struct AxisSegment {
  std::int64_t from;
  std::int64_t step;
  std::int64_t to;
  std::int64_t count;
};

/// The axis is a slice of the input. If consecutive positions must read adjacent elements, the slice is dealt into one
/// piece for each remainder of the stride. If the stride or the dilation is large, it is smaller to unfold the axis as
/// im2col does, into one piece for each tap.
class PatchAxis {
 public:
  PatchAxis(const ConvolutionAxis& axis, std::int64_t positions, bool adjacent_positions)
      : axis_(axis), step_(adjacent_positions ? axis.stride : 1), pieces_(step_) {
    length_ = ceil_div((positions - 1) * axis.stride + axis.span(), step_);
    if (axis.taps * positions < size()) {
      is_unfolded_ = true;
      step_ = axis.stride;
      pieces_ = axis.taps;
      length_ = positions;
    }
  }

  std::int64_t size() const { return pieces_ * length_; }
  std::int64_t position_step() const { return axis_.stride / step_; }
  std::int64_t tap_offset(std::int64_t tap) const {
    const std::int64_t distance = tap * axis_.dilation;
    return is_unfolded_ ? tap * length_ : distance % step_ * length_ + distance / step_;
  }

  /// The parts of this axis that come from the input and are not padding, for the positions that start at `first`.
  PoolVector<AxisSegment> segments(std::int64_t first) const {
    PoolVector<AxisSegment> result;
    for (std::int64_t piece = 0; piece < pieces_; ++piece) {
      const std::int64_t start = is_unfolded_ ? axis_.source(first, piece) : axis_.source(first, 0) + piece;
      const std::int64_t begin = ceil_div(std::max<std::int64_t>(-start, 0), step_);
      const std::int64_t end = std::min(length_, ceil_div(std::max<std::int64_t>(axis_.inputs - start, 0), step_));
      if (begin < end) result.push_back({start + begin * step_, step_, piece * length_ + begin, end - begin});
    }
    return result;
  }

 private:
  ConvolutionAxis axis_;
  /// The distance in the input between neighbours in a piece.
  std::int64_t step_;
  std::int64_t pieces_;
  std::int64_t length_;
  bool is_unfolded_ = false;
};

/// Replaces each of `offsets` by `count` offsets, of which number `i` is `distance(i)` further.
template <class Distance>
void subdivide_by(PoolVector<std::int64_t>& offsets, std::int64_t count, const Distance& distance) {
  auto next = static_cast<std::int64_t>(offsets.size());
  offsets.resize(offsets.size() * static_cast<std::size_t>(count));
  while (next-- > 0) {
    const std::int64_t first = offsets[next];
    for (std::int64_t i = 0; i < count; ++i) offsets[next * count + i] = first + distance(i);
  }
}

/// The same for offsets that are `step` apart.
inline void subdivide(PoolVector<std::int64_t>& offsets, std::int64_t count, std::int64_t step) {
  subdivide_by(offsets, count, [step](std::int64_t i) { return i * step; });
}

}  // namespace kiln::detail::cpu
