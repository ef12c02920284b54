// Divides depthwise convolution among threads. A task is one vector of channels in one region.
#include "backend/cpu/convolution/depthwise.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "backend/cpu/convolution/depthwise_kernels.h"
#include "backend/cpu/convolution/patch.h"
#include "backend/cpu/convolution/regions.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/split_sums.h"
#include "backend/rounding.h"

namespace kiln::detail::cpu {
namespace {

/// Copies between the weight and vectors [phases, the phase's taps].
class DepthwiseFilters {
 public:
  DepthwiseFilters(const DirectProblem& problem, std::int64_t lanes)
      : run_{0, problem.taps()}, slots_(static_cast<std::size_t>(problem.taps())) {
    std::int64_t next = 0;
    for (const Phase& phase : problem.phases) {
      for (const std::int64_t tap : phase.kernel_taps) slots_[tap] = next++ * lanes;
    }
  }

  PixelCopy copy(std::int64_t channels) const { return {{&run_, 1}, slots_.data(), channels, run_.count}; }

 private:
  PixelRun run_;
  PoolVector<std::int64_t> slots_;
};

}  // namespace

bool suits_depthwise(const DirectProblem& problem) {
  return problem.input_channels == 1 && problem.output_channels == 1 && VectorPatch::suits(problem.groups);
}

void depthwise_convolution(const DirectProblem& problem, const float* input, const float* weight,
                           const BoundProgram* epilogue, float* out) {
  const DepthwiseKernels kernels = depthwise_kernels();
  const PatchKernels<float> copies = patch_kernels<float>();
  const std::int64_t lanes = copies.lanes;
  const std::int64_t vectors = ceil_div(problem.groups, lanes);
  const OutputRegions regions = VectorPatch::regions_of(problem);
  const DepthwiseFilters filters(problem, lanes);
  std::optional<BoundLoop> loop;
  if (epilogue != nullptr) loop.emplace(*epilogue);

  VectorPatch::share_out(problem, regions.size() * vectors, [&](std::int64_t begin, std::int64_t end) {
    VectorPatch patch(problem, 0);
    RegionResults results(problem, lanes);
    const Scratch<float> weights(problem.taps() * lanes);
    const Scratch<float> buffer((1 + std::ssize(problem.phases) * regions.largest() + windows_at_once) * lanes);
    std::fill_n(buffer.data(), lanes, 0.0F);
    float* sums = buffer.data() + lanes;
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t channel = task % vectors * lanes;
      const std::int64_t channels = std::min(lanes, problem.groups - channel);
      if (task == begin || channel == 0) {
        patch.move_to(regions[task / vectors]);
        results.move_to(regions[task / vectors]);
      }
      copies.interleave(filters.copy(channels), weight + channel * problem.taps(), weights.data());
      const float* elements = patch.load(input, channel, channels);
      for (std::int64_t phase = 0, done = 0; phase < std::ssize(problem.phases); ++phase) {
        const std::int64_t taps = std::ssize(problem.phases[phase].kernel_taps);
        kernels.sum_windows(elements, patch.positions(), patch.taps().subspan(done, taps), &weights[done * lanes],
                            sums + phase * std::ssize(patch.positions()) * lanes);
        done += taps;
      }
      copies.deinterleave(results.copy(channels), sums, out + results.offset(channel));
      if (loop) results.apply(*loop, channel, channels, out);
    }
  });
}

// If there are few vectors of channels, the regions are split too. That does not depend on the number of threads.
void depthwise_weight_gradient(const DirectProblem& problem, const float* input, const float* output, float* out) {
  constexpr std::int64_t enough_tasks = 32;
  const DepthwiseKernels kernels = depthwise_kernels();
  const PatchKernels<float> copies = patch_kernels<float>();
  const std::int64_t lanes = copies.lanes;
  const std::int64_t vectors = ceil_div(problem.groups, lanes);
  const OutputRegions regions = VectorPatch::regions_of(problem);
  const std::int64_t splits = std::min(std::max(ceil_div(enough_tasks, vectors), regions.size() / 256), regions.size());
  const std::int64_t size = problem.taps() * lanes;
  const Scratch<float> sums(vectors * size);
  const SplitSums<float> totals(sums.data(), vectors * size, splits);

  VectorPatch::share_out(problem, splits * vectors, [&](std::int64_t begin, std::int64_t end) {
    VectorPatch patch(problem, 0);
    RegionResults results(problem, lanes);
    const Scratch<float> gradients(regions.largest() * lanes);
    // The tasks of one split visit each region together, so that they share its tables.
    for (std::int64_t split = begin / vectors; split * vectors < end; ++split) {
      const std::int64_t first = std::max<std::int64_t>(begin - split * vectors, 0);
      const std::int64_t last = std::min(end - split * vectors, vectors);
      std::fill(totals.of(split) + first * size, totals.of(split) + last * size, 0.0F);
      for (std::int64_t i = regions.size() * split / splits; i < regions.size() * (split + 1) / splits; ++i) {
        patch.move_to(regions[i]);
        results.move_to(regions[i]);
        for (std::int64_t vector = first; vector < last; ++vector) {
          const std::int64_t channels = std::min(lanes, problem.groups - vector * lanes);
          copies.interleave(results.copy(channels), output + results.offset(vector * lanes), gradients.data());
          kernels.add_window_gradients(patch.load(input, vector * lanes, channels), patch.positions(), patch.taps(),
                                       gradients.data(), totals.of(split) + vector * size);
        }
      }
    }
  });
  totals.add_up();
  const DepthwiseFilters filters(problem, lanes);
  for (std::int64_t vector = 0; vector < vectors; ++vector) {
    copies.deinterleave(filters.copy(std::min(lanes, problem.groups - vector * lanes)), &sums[vector * size],
                        out + vector * size);
  }
}

}  // namespace kiln::detail::cpu
