// Splits a transposed convolution into phases, each of which is a plain convolution with stride 1.
#include "backend/cpu/convolution/direct_problem.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backend/rounding.h"

namespace kiln::detail::cpu {
namespace {

/// The remainder, divided by the stride, of the index of every input that `tap` reads.
std::int64_t remainder_of(const ConvolutionAxis& axis, std::int64_t tap) {
  return (axis.source(0, tap) % axis.stride + axis.stride) % axis.stride;
}

/// The output that reads the input `remainder_of(axis, tap)` through `tap`. It may lie beyond either end.
std::int64_t reader_of(const ConvolutionAxis& axis, std::int64_t tap) {
  return (remainder_of(axis, tap) - axis.source(0, tap)) / axis.stride;
}

/// The phases of all axes so far, each split by those of one more axis.
PoolVector<Phase> split_phases(const PoolVector<Phase>& outer, const PoolVector<Phase>& inner, std::int64_t window_taps,
                               std::int64_t kernel_taps) {
  PoolVector<Phase> phases;
  for (const Phase& first : outer) {
    for (const Phase& second : inner) {
      Phase& phase = phases.emplace_back();
      for (std::size_t i = 0; i < first.kernel_taps.size(); ++i) {
        for (std::size_t k = 0; k < second.kernel_taps.size(); ++k) {
          phase.window_taps.push_back(first.window_taps[i] * window_taps + second.window_taps[k]);
          phase.kernel_taps.push_back(first.kernel_taps[i] * kernel_taps + second.kernel_taps[k]);
        }
      }
    }
  }
  return phases;
}

}  // namespace

BatchedAxes batched_axes_of(const ConvolutionGeometry& geometry, std::int64_t batch, std::int64_t pixel_stride,
                            std::int64_t image_stride) {
  BatchedAxes axes;
  for (int axis = max_spatial_axes; axis > 0; --axis) {
    axes[axis] = {geometry.axes[axis - 1], pixel_stride};
    pixel_stride *= axes[axis].inputs;
  }
  axes[0] = {{.inputs = batch, .outputs = batch}, image_stride};
  return axes;
}

ConvolutionGeometry with_long_rows(ConvolutionGeometry geometry) {
  auto& [layers, rows, columns] = geometry.axes;
  for (int shifts = 1; shifts < max_spatial_axes && columns.is_pointwise(); ++shifts) {
    if (columns.inputs == 1) {
      columns = rows;
    } else if (rows.is_pointwise()) {
      columns = {rows.inputs * columns.inputs, rows.inputs * columns.inputs};
    } else {
      break;
    }
    rows = std::exchange(layers, {});
  }
  return geometry;
}

ConvolutionAxis transposed_window(const ConvolutionAxis& axis) {
  const std::int64_t first = reader_of(axis, axis.taps - 1);
  std::int64_t spacing = 0;
  for (std::int64_t tap = 0; tap < axis.taps; ++tap) spacing = std::gcd(spacing, reader_of(axis, tap) - first);
  spacing = std::max<std::int64_t>(spacing, 1);
  return {.inputs = axis.outputs,
          .outputs = ceil_div(axis.inputs, axis.stride),
          .taps = (reader_of(axis, 0) - first) / spacing + 1,
          .dilation = spacing,
          .padding = -first};
}

DirectProblem::DirectProblem(const Convolution& convolution, bool is_transposed)
    : transposed(is_transposed),
      precision(convolution.precision),
      groups(convolution.groups),
      input_channels(transposed ? convolution.output_channels : convolution.input_channels),
      output_channels(transposed ? convolution.input_channels : convolution.output_channels) {
  ConvolutionGeometry windows = with_long_rows(convolution.geometry);
  phases.push_back({{0}, {0}});
  for (int index = 0; index < max_spatial_axes; ++index) {
    const ConvolutionAxis axis = windows.axes[index];
    results[index].size = axis.outputs;
    results[index].kernel_taps = axis.taps;
    if (!transposed) continue;
    const ConvolutionAxis window = windows.axes[index] = transposed_window(axis);
    results[index] = {axis.inputs, axis.stride, axis.taps, {}};
    const std::int64_t period = axis.stride / std::gcd(axis.stride, axis.dilation);
    PoolVector<Phase> along;
    for (std::int64_t last = axis.taps - 1; last >= std::max<std::int64_t>(axis.taps - period, 0); --last) {
      results[index].remainders.push_back(remainder_of(axis, last));
      Phase& phase = along.emplace_back();
      for (std::int64_t tap = last; tap >= 0; tap -= period) {
        phase.window_taps.push_back((reader_of(axis, tap) + window.padding) / window.dilation);
        phase.kernel_taps.push_back(tap);
      }
    }
    phases = split_phases(phases, along, window.taps, axis.taps);
  }
  if (!transposed) {
    phases[0].kernel_taps.resize(static_cast<std::size_t>(taps()));
    std::iota(phases[0].kernel_taps.begin(), phases[0].kernel_taps.end(), 0);
    phases[0].window_taps = phases[0].kernel_taps;
  }
  const std::int64_t channels = groups * input_channels;
  channel_stride = convolution.channels_last ? 1 : windows.inputs();
  axes = batched_axes_of(windows, convolution.batch, convolution.channels_last ? channels : 1,
                         channels * windows.inputs());
}

}  // namespace kiln::detail::cpu
