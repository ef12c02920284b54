// Recomputes chosen outputs with the indirect GEMM of direct convolution.
#include "backend/cpu/convolution/direct_outputs.h"

#include <algorithm>

#include "backend/cpu/convolution/panel.h"
#include "backend/cpu/parallel/scratch.h"

namespace kiln::detail::cpu {

void DirectOutputs::move_to(const Box& box, std::int64_t group) {
  box_ = box;
  group_ = group;
  elements_ = nullptr;
}

void DirectOutputs::compute(Offsets windows, std::int64_t channel, std::int64_t channels) {
  if (windows.empty()) return;
  if (elements_ == nullptr) {
    patch_.move_to(box_);
    elements_ = patch_.load(input_ + group_ * shape_.input_channels * shape_.input_plane(), shape_.input_channels);
  }
  in_patch_.clear();
  for (const std::int64_t window : windows) in_patch_.push_back(patch_.windows()[window]);

  const std::int64_t width = kernels_.lanes;
  const std::int64_t depth = shape_.input_channels * shape_.taps();
  const std::int64_t block = block_rows(kernels_, depth);
  const std::int64_t first = group_ * shape_.output_channels + channel;
  const Scratch<float> panel(block * width);
  const Scratch<float> sums(std::ssize(windows) * width);
  for (std::int64_t done = 0; done < depth; done += block) {
    const std::int64_t part = std::min(block, depth - done);
    weights_.pack({first, channels, done, part}, width, panel.data());
    kernels_.multiply(
        {elements_, in_patch_, patch_.taps().subspan(done, part), panel.data(), sums.data(), width, done > 0});
  }
  for (std::int64_t i = 0; i < channels; ++i) {
    float* plane = out_ + patch_.output_offset() + (first + i) * shape_.output_plane;
    for (std::int64_t k = 0; k < std::ssize(windows); ++k) {
      plane[patch_.runs()[windows[k]].in_output] = sums[k * width + i];
    }
  }
}

}  // namespace kiln::detail::cpu
