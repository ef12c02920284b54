// Chooses the method for max pooling, and divides it and its gradient among threads.
#include <algorithm>
#include <limits>

#include "backend/cpu/convolution/bands.h"
#include "backend/cpu/convolution/patch.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/pooling/pooling_kernels.h"

namespace kiln::detail::cpu {
namespace {

constexpr std::int64_t pooling_grain = 16384;

/// The tables that lead from the taps of a region's windows to indices in a plane. See `VectorWindows`.
struct IndexTables {
  void list(const DirectProblem& shape, const OutputRegion& region) {
    const BatchedAxis& down = shape.axes[2];
    const BatchedAxis& across = shape.axes[3];
    const auto index = [&](std::int64_t row, std::int64_t column) {
      return static_cast<std::int32_t>(row * across.inputs + column);
    };
    const auto first_inside = [](const ConvolutionAxis& axis, std::int64_t start) {
      return start >= 0 ? start : start + round_up(-start, axis.dilation);
    };
    taps.clear();
    for (std::int64_t row = 0; row < down.span(); row += down.dilation) {
      for (std::int64_t column = 0; column < across.span(); column += across.dilation)
        taps.push_back(index(row, column));
    }
    positions.resize(static_cast<std::size_t>(region.size()));
    least.resize(positions.size());
    for (std::int64_t row = 0, i = 0; row < region.count[0] * region.count[2]; ++row) {
      const std::int64_t top = down.source(region.first[2] + row % region.count[2], 0);
      const std::int64_t top_inside = first_inside(down, top);
      for (std::int64_t column = 0; column < region.count[3]; ++column, ++i) {
        const std::int64_t left = across.source(region.first[3] + column, 0);
        positions[i] = index(top, left);
        least[i] = index(top_inside, first_inside(across, left));
      }
    }
  }

  PoolVector<std::int32_t> taps;
  PoolVector<std::int32_t> positions;
  PoolVector<std::int32_t> least;
};

/// The depthwise convolution that has the same windows.
DirectProblem windows_of(const MaxPool& problem) {
  const bool channels_last = problem.interleaved > 1;
  const std::int64_t groups = channels_last ? problem.interleaved : problem.planes;
  return {{.batch = problem.planes / groups,
           .groups = groups,
           .geometry = problem.geometry,
           .channels_last = channels_last},
          false};
}

/// Pools with vectors across the planes, as a depthwise convolution does.
void pool_across_planes(const DirectProblem& shape, const float* input, float* out, std::int32_t* indices) {
  const std::int64_t groups = shape.groups;
  const MaxPoolKernels kernels = max_pool_kernels();
  const PatchKernels<float> copies = patch_kernels<float>();
  const std::int64_t lanes = copies.lanes;
  const std::int64_t vectors = ceil_div(groups, lanes);
  const OutputRegions regions = VectorPatch::regions_of(shape);
  VectorPatch::share_out(shape, regions.size() * vectors, [&](std::int64_t begin, std::int64_t end) {
    VectorPatch patch(shape, -std::numeric_limits<float>::infinity());
    RegionResults results(shape, lanes);
    IndexTables tables;
    const Scratch<float> values((regions.largest() + max_windows_at_once) * lanes);
    const Scratch<float> chosen(indices != nullptr ? (regions.largest() + max_windows_at_once) * lanes : 0);
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t channel = task % vectors * lanes;
      const std::int64_t channels = std::min(lanes, groups - channel);
      if (task == begin || channel == 0) {
        const OutputRegion region = regions[task / vectors];
        patch.move_to(region);
        results.move_to(region);
        if (indices != nullptr) tables.list(shape, region);
      }
      kernels.across_planes({patch.load(input, channel, channels), patch.positions(), patch.taps(), values.data(),
                             chosen.data(), tables.positions.data(), tables.taps.data(), tables.least.data()});
      copies.deinterleave(results.copy(channels), values.data(), out + results.offset(channel));
      if (indices == nullptr) continue;
      copies.deinterleave(results.copy(channels), chosen.data(),
                          reinterpret_cast<float*>(indices) + results.offset(channel));
    }
  });
}

}  // namespace

// The kernel visits padding too, which is most of a window that is far larger than the input. Its indices are i32.
bool CpuBackend::supports(const MaxPool& problem) const {
  // A reduction can divide a few large planes among the threads.
  if (problem.is_global() && problem.planes < 8) return false;
  double padded = 1;
  for (const ConvolutionAxis& axis : problem.geometry.axes) {
    if (axis.taps > 4 * axis.inputs) return false;
    padded *= static_cast<double>(axis.inputs + 2 * axis.span());
  }
  return problem.dtype == DType::f32 && padded < std::numeric_limits<std::int32_t>::max();
}

void CpuBackend::max_pool(const MaxPool& problem, const Array& x, float* out, std::int32_t* indices) {
  const ConvolutionGeometry& geometry = problem.geometry;
  const auto* input = first_element<const float>(x);
  if (problem.interleaved > 1 || !problem.is_global()) {
    const DirectProblem shape = windows_of(problem);
    if (try_max_pool_in_bands(shape, input, out, indices)) return;
    if (problem.interleaved > 1 || VectorPatch::suits(problem.planes)) {
      return pool_across_planes(shape, input, out, indices);
    }
  }
  const ConvolutionGeometry planar = with_long_rows(geometry);
  const MaxPooling pooling = {planar.axes[1], planar.axes[2], problem.planes, input, out, indices};
  const auto kernel = problem.is_global() ? max_pool_kernels().of_planes : max_pool_kernels().along_rows;
  parallel_ranges(problem.planes * geometry.outputs(),
                  round_up(ceil_div(pooling_grain, geometry.taps()), problem.is_global() ? 1 : 16),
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
