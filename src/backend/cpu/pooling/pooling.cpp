// Divides max pooling, its gradient and resizing among threads.
// pooling_kernels.h opens with an overview of the methods and of this folder.
#include <algorithm>
#include <limits>

#include "backend/cpu/convolution/patch.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/scratch.h"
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

// The kernel adds the taps one after another, so their number bounds its error. Its vectors run along the inner axis,
// or else across rows, which must then be short and mostly read.
bool CpuBackend::supports(const Resize& problem) const {
  if (problem.dtype != DType::f32 || problem.taps > 64) return false;
  return problem.inner > 1 || (problem.outer >= 4 && problem.entries <= 8 * problem.taps * problem.points &&
                               problem.entries + problem.points <= 1 << 15);
}

void CpuBackend::resize(const Resize& problem, const Array& x, float* out) {
  const auto* input = first_element<float>(x);
  const ResizeKernels kernels = resize_kernels();
  if (problem.inner > 1) {
    parallel_ranges(problem.outer * problem.points, ceil_div(pooling_grain, problem.taps * problem.inner),
                    [&](std::int64_t begin, std::int64_t end) {
                      for (std::int64_t i = begin; i < end; ++i) {
                        kernels.point(problem, i % problem.points,
                                      input + i / problem.points * problem.entries * problem.inner,
                                      out + i * problem.inner);
                      }
                    });
    return;
  }
  const std::int64_t grain = round_up(ceil_div(pooling_grain, problem.taps * problem.points), kernels.lanes);
  parallel_ranges(problem.outer, grain, [&](std::int64_t begin, std::int64_t end) {
    const Scratch<float> scratch((problem.entries + problem.points) * kernels.lanes);
    for (std::int64_t row = begin; row < end; row += kernels.lanes) {
      kernels.rows(problem, std::min(kernels.lanes, end - row), input + row * problem.entries,
                   out + row * problem.points, scratch.data());
    }
  });
}

}  // namespace kiln::detail::cpu
