// Max pooling, its gradient, and resizing.
#include <algorithm>

#include "backend/cpu/convolution/patch.h"
#include "backend/cpu/fast_kernels.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/pooling/pooling_kernels.h"
#include "backend/pooling.h"

namespace kiln::detail::cpu {
namespace {

constexpr std::int64_t pooling_grain = 16384;

class CpuPooling final : public PoolingKernels {
 public:
  void largest(const ConvolutionGeometry& geometry, std::int64_t planes, const float* input, float* values,
               std::int32_t* positions) const override {
    const ConvolutionGeometry planar = widest_last(geometry);
    const MaxPooling pooling = {planar.axes[1], planar.axes[2], planes, input, values, positions};
    const LargestKernel kernel = largest_kernel();
    parallel_ranges(planes * geometry.outputs(), round_up(ceil_div(pooling_grain, geometry.taps()), 16),
                    [&](std::int64_t begin, std::int64_t end) { kernel(pooling, begin, end); });
  }

  void max_pool_backward(const ConvolutionGeometry& geometry, std::int64_t planes, const float* values,
                         const std::int32_t* positions, float* out) const override {
    const std::int64_t inputs = geometry.inputs();
    const std::int64_t outputs = geometry.outputs();
    parallel_ranges(planes, ceil_div(pooling_grain, inputs), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t plane = begin; plane < end; ++plane) {
        float* sums = out + plane * inputs;
        std::fill_n(sums, inputs, 0.0F);
        for (std::int64_t i = plane * outputs; i < (plane + 1) * outputs; ++i) sums[positions[i]] += values[i];
      }
    });
  }

  void blend(const Blend& blend, const float* input, float* out) const override {
    const BlendKernels kernels = blend_kernels();
    if (blend.inner > 1) {
      parallel_ranges(blend.outer * blend.points, ceil_div(pooling_grain, blend.taps * blend.inner),
                      [&](std::int64_t begin, std::int64_t end) {
                        for (std::int64_t i = begin; i < end; ++i) {
                          kernels.point(blend, i % blend.points, input + i / blend.points * blend.entries * blend.inner,
                                        out + i * blend.inner);
                        }
                      });
      return;
    }
    const std::int64_t grain = round_up(ceil_div(pooling_grain, blend.taps * blend.points), kernels.lanes);
    parallel_ranges(blend.outer, grain, [&](std::int64_t begin, std::int64_t end) {
      const Scratch<float> scratch((blend.entries + blend.points) * kernels.lanes);
      for (std::int64_t row = begin; row < end; row += kernels.lanes) {
        kernels.rows(blend, std::min(kernels.lanes, end - row), input + row * blend.entries, out + row * blend.points,
                     scratch.data());
      }
    });
  }
};

}  // namespace

const PoolingKernels* pooling_kernels() {
  static constexpr CpuPooling kernels;
  return &kernels;
}

}  // namespace kiln::detail::cpu
