// Convolution and its transposes, as correlations or, for a 1x1 kernel, as matrix products.
// direct.h opens with an overview of the methods and of this folder.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <type_traits>

#include "backend/cpu/convolution/direct.h"
#include "backend/cpu/convolution/winograd.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/elementwise/epilogue.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

template <class T>
bool are_finite_and_not_zero(const T* values, std::int64_t count) {
  std::atomic<bool> all = true;
  parallel_ranges(count, 1 << 15, [&](std::int64_t begin, std::int64_t end) {
    int others = 0;
    // The product is NaN for a value that is not finite.
    for (std::int64_t i = begin; i < end; ++i) others |= values[i] * T{0} < std::abs(values[i]) ? 0 : 1;
    if (others != 0) all = false;
  });
  return all;
}

/// A 1x1 convolution is a matrix product whose rows are the planes, which pays if they fill a few vectors. But a matrix
/// product makes NaN of zero times an infinity, so the weight must be finite and hold no zero.
bool is_matrix_product(const Convolution& convolution, const std::byte* weight) {
  const auto& axes = convolution.geometry.axes;
  return std::all_of(axes.begin(), axes.end(), [](const ConvolutionAxis& axis) { return axis.is_pointwise(); }) &&
         convolution.geometry.inputs() >= 96 &&
         (convolution.dtype == DType::f32
              ? are_finite_and_not_zero(reinterpret_cast<const float*>(weight), convolution.weights())
              : are_finite_and_not_zero(reinterpret_cast<const double*>(weight), convolution.weights()));
}

void multiply_planes(const Convolution& convolution, const std::byte* weight, bool transposed, const std::byte* planes,
                     const BoundProgram* epilogue, std::byte* out) {
  const auto& [batch, groups, inputs, outputs, geometry, dtype] = convolution;
  Layout matrices = broadcast(row_major({groups, outputs, inputs}), {batch, groups, outputs, inputs});
  if (transposed) matrices = permuted(matrices, {0, 1, 3, 2});
  const Layout rows = row_major({batch, groups, matrices.shape.back(), geometry.inputs()});
  backend_for(Device::cpu())
      .matmul({const_cast<std::byte*>(weight), matrices, dtype}, {const_cast<std::byte*>(planes), rows, dtype},
              Precision::full, epilogue, out);
}

/// A phase is the inputs along one axis whose indices leave the same remainder when divided by the stride. The same
/// taps reach them all, so for them the transposed convolution is a correlation of the output with those taps in
/// reverse, with stride 1.
struct Phase {
  Phase(const ConvolutionAxis& axis, std::int64_t remainder)
      : first_input(remainder), tap_step(axis.stride / std::gcd(axis.stride, axis.dilation)), last_tap(axis.taps - 1) {
    while (last_tap >= 0 && (remainder - axis.source(0, last_tap)) % axis.stride != 0) --last_tap;
    direct_axis = {.inputs = axis.outputs,
                   .outputs = ceil_div(axis.inputs - remainder, axis.stride),
                   .taps = ceil_div(last_tap + 1, tap_step),
                   .stride = 1,
                   .dilation = axis.dilation * tap_step / axis.stride,
                   .padding = (axis.source(0, last_tap) - remainder) / axis.stride};
  }

  std::int64_t first_input;
  std::int64_t tap_step;
  std::int64_t last_tap;
  ConvolutionAxis direct_axis;
};

using Phases = std::array<Phase, max_spatial_axes>;

/// The positions in the kernel of the taps of `phases`.
PoolVector<std::int64_t> taps_of(const Phases& phases, const ConvolutionGeometry& geometry) {
  PoolVector<std::int64_t> taps;
  for (std::int64_t layer = phases[0].last_tap; layer >= 0; layer -= phases[0].tap_step) {
    for (std::int64_t row = phases[1].last_tap; row >= 0; row -= phases[1].tap_step) {
      for (std::int64_t column = phases[2].last_tap; column >= 0; column -= phases[2].tap_step) {
        taps.push_back((layer * geometry.axes[1].taps + row) * geometry.axes[2].taps + column);
      }
    }
  }
  return taps;
}

template <class T>
void convolve_phase(const Convolution& convolution, const Phases& phases, const T* output, const T* weight,
                    const BoundProgram* epilogue, T* out) {
  const auto& [batch, groups, inputs, outputs, geometry, dtype] = convolution;
  const ConvolutionGeometry reversed = {{phases[0].direct_axis, phases[1].direct_axis, phases[2].direct_axis}};
  DirectProblem problem = {batched_axes_of(reversed, batch, groups * outputs, 0), groups, outputs, inputs,
                           geometry.inputs()};
  const BatchedAxes whole = batched_axes_of(geometry, batch, groups * inputs, 0);
  for (int axis = 0; axis < batched_rank; ++axis) {
    problem.axes[axis].output_stride = whole[axis].stride * whole[axis].input_stride;
    if (axis > 0) out += phases[axis - 1].first_input * whole[axis].input_stride;
  }
  const PoolVector<std::int64_t> taps = taps_of(phases, geometry);
  direct_convolution(problem, output, FilterMatrix(weight, outputs, inputs, geometry.taps(), taps), epilogue, out);
}

template <class T>
void transpose_by_phases(Convolution convolution, const T* output, const T* weight, const BoundProgram* epilogue,
                         T* out) {
  convolution.geometry = unit_axes_first(convolution.geometry);
  std::array<PoolVector<Phase>, max_spatial_axes> phases;
  bool leaves_gaps = false;
  bool is_one_phase = true;
  for (int index = 0; index < max_spatial_axes; ++index) {
    const ConvolutionAxis& axis = convolution.geometry.axes[index];
    is_one_phase = is_one_phase && axis.stride == 1;
    for (std::int64_t remainder = 0; remainder < std::min(axis.stride, axis.inputs); ++remainder) {
      const Phase phase(axis, remainder);
      if (phase.last_tap >= 0) phases[index].push_back(phase);
      leaves_gaps = leaves_gaps || phase.last_tap < 0;
    }
  }
  const std::int64_t size =
      convolution.batch * convolution.groups * convolution.input_channels * convolution.geometry.inputs();
  if (leaves_gaps) {
    parallel_ranges(size, 1 << 15,
                    [&](std::int64_t begin, std::int64_t end) { std::fill(out + begin, out + end, T{0}); });
  }
  for (const Phase& layer : phases[0]) {
    for (const Phase& row : phases[1]) {
      for (const Phase& column : phases[2]) {
        convolve_phase(convolution, {layer, row, column}, output, weight, is_one_phase ? epilogue : nullptr, out);
      }
    }
  }
  if (!is_one_phase) run_epilogue(epilogue, reinterpret_cast<std::byte*>(out));
}

/// Calls `task` with the three arrays as pointers to their element type.
template <class Task>
void with_float_type(const Array& a, const Array& b, const Array& out, const Task& task) {
  if (out.dtype == DType::f32) {
    task(first_element<const float>(a), first_element<const float>(b), first_element<float>(out));
  } else {
    task(first_element<const double>(a), first_element<const double>(b), first_element<double>(out));
  }
}

}  // namespace

// The input's gradient is left to the reference where the phases are slower. They visit every tap for every input,
// which is mostly padding if the kernel covers most of an axis. And many phases of few channels each make a pass over
// the result for little work.
bool CpuBackend::supports(const Convolution& problem, Convolution::Part wanted) const {
  if (wanted != Convolution::input) return true;
  double visits_per_product = 1;
  double phases = 1;
  for (const ConvolutionAxis& axis : problem.geometry.axes) {
    visits_per_product *= static_cast<double>(ceil_div(axis.inputs, axis.stride)) / static_cast<double>(axis.outputs);
    phases *= static_cast<double>(std::min({axis.stride, axis.taps, axis.inputs}));
  }
  return visits_per_product <= 3 && (phases < 16 || (problem.input_channels > 4 && problem.geometry.outputs() > 1));
}

void CpuBackend::convolution(const Convolution& problem, const Array& input, const Array& weight,
                             const BoundProgram* epilogue, const Array& out) {
  if (is_matrix_product(problem, first_element(weight))) {
    return multiply_planes(problem, first_element(weight), false, first_element(input), epilogue, first_element(out));
  }
  with_float_type(input, weight, out, [&]<class T>(const T* x, const T* w, T* y) {
    if constexpr (std::is_same_v<T, float>) {
      if (suits_winograd(problem, false, w)) return convolve_by_winograd(problem, false, x, w, epilogue, y);
    }
    const std::int64_t depth = problem.input_channels * problem.geometry.taps();
    direct_convolution(direct_problem_of(problem), x, FilterMatrix(w, problem.output_channels, depth), epilogue, y);
  });
}

void CpuBackend::convolution_backward_input(const Convolution& problem, const Array& gradient, const Array& weight,
                                            const BoundProgram* epilogue, const Array& out) {
  if (is_matrix_product(problem, first_element(weight))) {
    return multiply_planes(problem, first_element(weight), true, first_element(gradient), epilogue, first_element(out));
  }
  with_float_type(gradient, weight, out, [&]<class T>(const T* y, const T* w, T* x) {
    if constexpr (std::is_same_v<T, float>) {
      if (suits_winograd(problem, true, w)) return convolve_by_winograd(problem, true, y, w, epilogue, x);
    }
    transpose_by_phases(problem, y, w, epilogue, x);
  });
}

void CpuBackend::convolution_backward_weight(const Convolution& problem, const Array& input, const Array& gradient,
                                             const BoundProgram* epilogue, const Array& out) {
  with_float_type(input, gradient, out, [&]<class T>(const T* x, const T* y, T* w) {
    direct_weight_gradient(direct_problem_of(problem), x, y, w);
  });
  run_epilogue(epilogue, first_element(out));
}

}  // namespace kiln::detail::cpu
