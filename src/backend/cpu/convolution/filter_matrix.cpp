// Packs panels of filters for direct convolution.
#include "backend/cpu/convolution/filter_matrix.h"

#include "backend/cpu/convolution/panel.h"

namespace kiln::detail::cpu {

template <class T>
const T* FilterMatrix<T>::row(std::int64_t channel, std::int64_t depth, T* buffer) const {
  const T* from = start_of(channel);
  if (taps_.empty()) return from;
  for (T* to = buffer; to < buffer + depth; from += input_stride()) {
    for (const std::int64_t tap : taps_) *to++ = from[tap];
  }
  return buffer;
}

template <class T>
void FilterMatrix<T>::pack(const Part& part, std::int64_t width, T* panel) const {
  const T* from = start_of(part.channel);
  if (taps_.empty()) return pack_panel(from + part.first, channel_stride_, part.channels, part.depth, width, panel);
  if (part.channels < width) std::fill_n(panel, part.depth * width, T{0});
  const std::int64_t stride = channel_stride_;
  const std::int64_t channels = part.channels;
  from += part.first / std::ssize(taps_) * input_stride();
  std::int64_t tap = part.first % std::ssize(taps_);
  for (T* to = panel; to < panel + part.depth * width; to += width) {
    const T* column = from + taps_[tap];
    if (stride == 1) {
      std::copy_n(column, channels, to);
    } else {
#pragma GCC unroll 8
      for (std::int64_t i = 0; i < channels; ++i) to[i] = column[i * stride];
    }
    if (++tap < std::ssize(taps_)) continue;
    tap = 0;
    from += input_stride();
  }
}

template <class T>
void FilterMatrix<T>::list_cache_lines(const Part& part, PoolVector<const T*>& lines) const {
  const T* from = start_of(part.channel);
  if (taps_.empty()) return append_cache_lines(from + part.first, part.channels, channel_stride_, part.depth, lines);
  const std::int64_t first_input = part.first / std::ssize(taps_);
  append_cache_lines(from + first_input * input_stride(),
                     ceil_div(part.first + part.depth, std::ssize(taps_)) - first_input, input_stride(),
                     part.channels * channel_stride_, lines);
}

template class FilterMatrix<float>;
template class FilterMatrix<double>;

}  // namespace kiln::detail::cpu
