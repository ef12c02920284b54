// Recomputes chosen outputs with the indirect GEMM of direct convolution.
#include "backend/cpu/convolution/winograd_fallback.h"

#include <algorithm>

#include "backend/cpu/convolution/panel.h"
#include "backend/cpu/parallel/scratch.h"

namespace kiln::detail::cpu {

void WinogradFallback::move_to(const OutputRegion& region, std::int64_t group) {
  region_ = region;
  group_ = group;
  elements_ = nullptr;
}

void WinogradFallback::compute(Offsets positions, std::int64_t channel, std::int64_t channels) {
  if (positions.empty()) return;
  if (elements_ == nullptr) {
    patch_.move_to(region_);
    elements_ = patch_.load(input_ + group_ * shape_.input_channels * shape_.input_plane(), shape_.input_channels);
  }
  in_patch_.clear();
  for (const std::int64_t position : positions) in_patch_.push_back(patch_.positions()[position]);

  const std::int64_t width = kernels_.lanes;
  const std::int64_t depth = shape_.input_channels * shape_.taps();
  const std::int64_t block = block_rows(kernels_, depth);
  const std::int64_t first = group_ * shape_.output_channels + channel;
  const Scratch<float> panel(block * width);
  const Scratch<float> sums(std::ssize(positions) * width);
  for (std::int64_t done = 0; done < depth; done += block) {
    const std::int64_t part = std::min(block, depth - done);
    weights_.pack({first, channels, done, part}, width, panel.data());
    kernels_.multiply(
        {elements_, in_patch_, patch_.taps().subspan(done, part), panel.data(), sums.data(), width, done > 0});
  }
  for (std::int64_t i = 0; i < channels; ++i) {
    float* plane = out_ + patch_.output_offset() + (first + i) * shape_.output_plane;
    for (std::int64_t k = 0; k < std::ssize(positions); ++k) {
      plane[patch_.runs()[positions[k]].in_output] = sums[k * width + i];
    }
  }
}

}  // namespace kiln::detail::cpu
