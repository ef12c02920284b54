// Divides max pooling and its gradient among threads.
#include <algorithm>
#include <limits>

#include "backend/cpu/convolution/patch.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/pooling/pooling_kernels.h"

namespace kiln::detail::cpu {
namespace {

constexpr std::int64_t pooling_grain = 16384;

}  // namespace

// The kernel visits padding too, which is most of a window that is far larger than the input. Its indices are i32.
bool CpuBackend::supports(const MaxPool& problem) const {
  double padded = 1;
  for (const ConvolutionAxis& axis : problem.geometry.axes) {
    if (axis.taps > 4 * axis.inputs) return false;
    padded *= static_cast<double>(axis.inputs + 2 * axis.span());
  }
  return problem.dtype == DType::f32 && padded < std::numeric_limits<std::int32_t>::max();
}

void CpuBackend::max_pool(const MaxPool& problem, const Array& x, float* out, std::int32_t* indices) {
  const ConvolutionGeometry& geometry = problem.geometry;
  const ConvolutionGeometry planar = unit_axes_first(geometry);
  const MaxPooling pooling = {planar.axes[1], planar.axes[2], problem.planes, first_element<float>(x), out, indices};
  const MaxPoolKernel kernel = max_pool_kernel();
  parallel_ranges(problem.planes * geometry.outputs(), round_up(ceil_div(pooling_grain, geometry.taps()), 16),
                  [&](std::int64_t begin, std::int64_t end) { kernel(pooling, begin, end); });
}

void CpuBackend::max_pool_backward(const MaxPool& problem, const Array& gradient, const Array& indices, float* out) {
  const auto* values = first_element<float>(gradient);
  const auto* positions = first_element<std::int32_t>(indices);
  const std::int64_t inputs = problem.geometry.inputs();
  const std::int64_t outputs = problem.geometry.outputs();
  parallel_ranges(problem.planes, ceil_div(pooling_grain, inputs), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t plane = begin; plane < end; ++plane) {
      float* sums = out + plane * inputs;
      std::fill_n(sums, inputs, 0.0F);
      for (std::int64_t i = plane * outputs; i < (plane + 1) * outputs; ++i) sums[positions[i]] += values[i];
    }
  });
}

}  // namespace kiln::detail::cpu
