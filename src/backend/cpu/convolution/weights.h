// A correlation's view of a convolution's weight, from which it packs each panel just before use.
#pragma once

#include <cstdint>

#include "backend/cpu/convolution/direct_kernels.h"
#include "core/memory/allocator.h"

namespace kiln::detail::cpu {

/// A matrix [channels, depth] for each group, where the depth runs over input channels and their taps.
template <class T>
class Weights {
 public:
  /// Those of a convolution, row-major.
  Weights(const T* elements, std::int64_t channels, std::int64_t depth)
      : elements_(elements), channels_(channels), channel_stride_(depth), group_stride_(channels * depth) {}

  /// Those of its transpose: the given `taps` of [groups, inputs, channels, all_taps].
  Weights(const T* elements, std::int64_t inputs, std::int64_t channels, std::int64_t all_taps, Offsets taps)
      : elements_(elements),
        channels_(channels),
        channel_stride_(all_taps),
        group_stride_(inputs * channels * all_taps),
        taps_(taps) {}

  /// A part of one group's matrix. Channels are counted across all groups.
  struct Part {
    std::int64_t channel;
    std::int64_t channels;
    std::int64_t first;
    std::int64_t depth;
  };

  /// The whole row of `channel`, in `buffer` unless it is contiguous.
  const T* row(std::int64_t channel, std::int64_t depth, T* buffer) const;

  /// Writes the transpose of `part` as [depth, width], with zeros after its channels.
  void pack(const Part& part, std::int64_t width, T* panel) const;

  /// Adds the cache lines of `part`.
  void list(const Part& part, PoolVector<const T*>& lines) const;

 private:
  const T* start_of(std::int64_t channel) const {
    return elements_ + channel / channels_ * group_stride_ + channel % channels_ * channel_stride_;
  }
  std::int64_t input_stride() const { return channels_ * channel_stride_; }

  const T* elements_;
  std::int64_t channels_;
  std::int64_t channel_stride_;
  std::int64_t group_stride_;
  /// Empty unless it is a transpose.
  Offsets taps_;
};

extern template class Weights<float>;
extern template class Weights<double>;

}  // namespace kiln::detail::cpu
