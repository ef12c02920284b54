// Chooses the method for a convolution and for its gradients. direct.h opens with an overview of this folder.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include "backend/cpu/convolution/bands.h"
#include "backend/cpu/convolution/depthwise.h"
#include "backend/cpu/convolution/direct.h"
#include "backend/cpu/convolution/winograd.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/elementwise/epilogue.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

/// Whether all values are finite and not zero, and stay so if they are rounded to bf16 and subnormals are flushed.
template <class T>
bool are_ordinary(const T* values, std::int64_t count) {
  std::atomic<bool> all = true;
  parallel_ranges(count, 1 << 15, [&](std::int64_t begin, std::int64_t end) {
    int others = 0;
    for (std::int64_t i = begin; i < end; ++i) {
      const T magnitude = std::abs(values[i]);
      others |= (magnitude >= std::numeric_limits<T>::min() ? 0 : 1) |
                (magnitude < std::numeric_limits<T>::max() / 2 ? 0 : 1);
    }
    if (others != 0) all = false;
  });
  return all;
}

/// A 1x1 convolution is a matrix product whose rows are the planes, which pays if they are long. But a matrix product
/// makes NaN of zero times an infinity, so the weight must be finite and hold no zero.
template <class T>
bool is_matrix_product(const DirectProblem& problem, const T* weight) {
  constexpr std::int64_t long_plane = 400;
  const BatchedAxis& columns = problem.axes.back();
  return problem.is_plain() && columns.is_pointwise() && problem.taps() == 1 &&
         columns.inputs == problem.result_plane() && problem.axes[1].is_pointwise() && problem.axes[2].is_pointwise() &&
         columns.inputs >= long_plane && std::min(problem.input_channels, problem.output_channels) > 16 &&
         are_ordinary(weight, problem.groups * problem.input_channels * problem.output_channels);
}

void multiply_planes(const DirectProblem& problem, Array planes, Array weight, const BoundProgram* epilogue,
                     std::byte* out) {
  const std::int64_t batch = problem.axes[0].inputs;
  const std::int64_t inputs = problem.input_channels;
  const std::int64_t outputs = problem.output_channels;
  weight.layout = {{batch, problem.groups, outputs, inputs},
                   {0, inputs * outputs, problem.transposed ? 1 : inputs, problem.transposed ? outputs : 1},
                   weight.layout.offset};
  planes.layout = {
      {batch, problem.groups, inputs, problem.result_plane()},
      {problem.axes[0].input_stride, inputs * problem.channel_stride, problem.channel_stride, problem.pixel_stride()},
      planes.layout.offset};
  planes.packings = nullptr;
  CpuBackend().matmul(weight, planes, problem.precision, epilogue, out);
}

template <class T>
void convolve_directly(const DirectProblem& problem, const Array& input, const Array& weight,
                       const BoundProgram* epilogue, const Array& out) {
  if (is_matrix_product(problem, first_element<const T>(weight))) {
    return multiply_planes(problem, input, weight, epilogue, first_element(out));
  }
  direct_convolution(problem, first_element<const T>(input), weight, epilogue, first_element<T>(out));
}

void convolve(const DirectProblem& problem, const Array& input, const Array& weight, const BoundProgram* epilogue,
              const Array& out) {
  if (out.dtype == DType::f64) return convolve_directly<double>(problem, input, weight, epilogue, out);
  const auto* x = first_element<const float>(input);
  const auto* w = first_element<const float>(weight);
  auto* y = first_element<float>(out);
  if (suits_bands(problem) && are_ordinary(w, problem.groups * problem.taps())) {
    return convolve_in_bands(problem, x, w, epilogue, y);
  }
  if (suits_depthwise(problem)) return depthwise_convolution(problem, x, w, epilogue, y);
  if (suits_winograd(problem, w)) return convolve_by_winograd(problem, x, weight, epilogue, y);
  convolve_directly<float>(problem, input, weight, epilogue, out);
}

}  // namespace

// The input's gradient is left to the reference where the phases are slower. They visit every tap for every input,
// which is mostly padding if the kernel covers most of an axis. Many phases of few channels do little work each. And
// the phases' common window is mostly empty if a large dilation shares no factor with the stride.
bool CpuBackend::supports(const Convolution& problem, Convolution::Part wanted) const {
  if (wanted != Convolution::input) return true;
  double visits_per_product = 1;
  double phases = 1;
  double window_per_tap = 1;
  for (const ConvolutionAxis& axis : problem.geometry.axes) {
    const ConvolutionAxis window = transposed_window(axis);
    visits_per_product *= static_cast<double>(window.outputs) / static_cast<double>(axis.outputs);
    phases *= static_cast<double>(std::min(axis.stride, axis.taps));
    window_per_tap *= static_cast<double>(window.taps) / static_cast<double>(axis.taps);
  }
  const bool has_channels = problem.input_channels > 4 || problem.groups > 4;
  return visits_per_product <= 3 && window_per_tap <= 4 &&
         (phases < 16 || (has_channels && problem.geometry.outputs() > 1));
}

void CpuBackend::convolution(const Convolution& problem, const Array& input, const Array& weight,
                             const BoundProgram* epilogue, const Array& out) {
  convolve(DirectProblem(problem, false), input, weight, epilogue, out);
}

void CpuBackend::convolution_backward_input(const Convolution& problem, const Array& gradient, const Array& weight,
                                            const BoundProgram* epilogue, const Array& out) {
  convolve(DirectProblem(problem, true), gradient, weight, epilogue, out);
}

void CpuBackend::convolution_backward_weight(const Convolution& problem, const Array& input, const Array& gradient,
                                             const BoundProgram* epilogue, const Array& out) {
  const DirectProblem shape(problem, false);
  if (out.dtype == DType::f64) {
    direct_weight_gradient(shape, first_element<const double>(input), first_element<const double>(gradient),
                           first_element<double>(out));
  } else {
    const auto method = suits_depthwise(shape) ? depthwise_weight_gradient : direct_weight_gradient<float>;
    method(shape, first_element<const float>(input), first_element<const float>(gradient), first_element<float>(out));
  }
  run_epilogue(epilogue, first_element(out));
}

}  // namespace kiln::detail::cpu
