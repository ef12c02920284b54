// A convolution's weight, viewed as the matrix that direct convolution multiplies by. There is no packed copy of the
// whole weight: each panel is packed just before it is used.
#pragma once

#include <cstdint>

#include "backend/cpu/convolution/direct_kernels.h"
#include "core/memory/allocator.h"

namespace kiln::detail::cpu {

/// For each group, a matrix [channels, depth] with one filter in each row. The depth runs over input channels and taps.
template <class T>
class FilterMatrix {
 public:
  /// Views the row-major weight of a convolution.
  FilterMatrix(const T* elements, std::int64_t channels, std::int64_t depth)
      : elements_(elements), channels_(channels), channel_stride_(depth), group_stride_(channels * depth) {}

  /// Views a weight [groups, inputs, channels, all_taps] for a transposed convolution that uses only the given `taps`.
  FilterMatrix(const T* elements, std::int64_t inputs, std::int64_t channels, std::int64_t all_taps, Offsets taps)
      : elements_(elements),
        channels_(channels),
        channel_stride_(all_taps),
        group_stride_(inputs * channels * all_taps),
        taps_(taps) {}

  /// A block of one group's matrix. Channels are numbered across all groups.
  struct Part {
    std::int64_t channel;
    std::int64_t channels;
    std::int64_t first;
    std::int64_t depth;
  };

  /// Returns the whole filter of `channel`: in place if it is contiguous, and else copied to `buffer`.
  const T* row(std::int64_t channel, std::int64_t depth, T* buffer) const;

  /// Packs the transpose of `part` into a panel [depth, width], padded with zeros.
  void pack(const Part& part, std::int64_t width, T* panel) const;

  /// Appends an address in each cache line of `part` to `lines`, for prefetching.
  void list_cache_lines(const Part& part, PoolVector<const T*>& lines) const;

 private:
  const T* start_of(std::int64_t channel) const {
    return elements_ + channel / channels_ * group_stride_ + channel % channels_ * channel_stride_;
  }
  std::int64_t input_stride() const { return channels_ * channel_stride_; }

  const T* elements_;
  std::int64_t channels_;
  std::int64_t channel_stride_;
  std::int64_t group_stride_;
  /// The selected taps of a transposed convolution. It is empty for a plain one.
  Offsets taps_;
};

extern template class FilterMatrix<float>;
extern template class FilterMatrix<double>;

}  // namespace kiln::detail::cpu
