// Recomputes chosen outputs with the indirect GEMM of direct convolution.
#include "backend/cpu/convolution/winograd_fallback.h"

#include <algorithm>

#include "backend/cpu/convolution/winograd_kernels.h"
#include "backend/cpu/parallel/scratch.h"

namespace kiln::detail::cpu {

void WinogradFallback::move_to(const OutputRegion& region, std::int64_t group) {
  region_ = region;
  group_ = group;
  elements_ = nullptr;
}

void WinogradFallback::compute(Offsets positions, const float* panel, std::int64_t channel, std::int64_t channels) {
  if (positions.empty()) return;
  if (elements_ == nullptr) {
    patch_.move_to(region_);
    elements_ = patch_.load(input_, group_ * shape_.input_channels, shape_.input_channels);
  }
  in_patch_.clear();
  for (const std::int64_t position : positions) in_patch_.push_back(patch_.positions()[position]);

  const std::int64_t width = filter_vectors * kernels_.lanes;
  const std::int64_t depth = shape_.input_channels * filter_taps;
  const std::int64_t block = block_rows(kernels_, depth);
  const Scratch<float> sums(std::ssize(positions) * width);
  for (std::int64_t done = 0; done < depth; done += block) {
    kernels_.multiply({elements_, in_patch_, patch_.taps().subspan(done, std::min(block, depth - done)),
                       panel + done * width, sums.data(), width, width, done > 0});
  }
  const auto [images, layers, rows, columns] = region_.count;
  for (std::int64_t k = 0; k < std::ssize(positions); ++k) {
    const std::int64_t image = region_.first[0] + positions[k] / columns / rows;
    const std::int64_t row = region_.first[2] + positions[k] / columns % rows;
    float* to = out_ + image * shape_.result_image() + channel * shape_.result_plane() + row * shape_.axes[3].outputs +
                region_.first[3] + positions[k] % columns;
    for (std::int64_t i = 0; i < channels; ++i) to[i * shape_.result_plane()] = sums[k * width + i];
  }
}

}  // namespace kiln::detail::cpu
