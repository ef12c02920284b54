// Max pooling, with vectors along the rows of a patch whose padding is -inf.
#include <algorithm>
#include <limits>

#include "backend/cpu/fast_kernels.h"
#include "backend/cpu/thread_pool.h"
#include "backend/cpu/windows/patch.h"
#include "backend/pooling_kernels.h"

namespace kiln::detail::cpu {
namespace {

constexpr std::int64_t pooling_grain = 16384;

/// The tables behind `WindowPositions`.
class PositionTables {
 public:
  PositionTables(const Sweep& sweep, std::int64_t lanes) : sweep_(sweep), lanes_(lanes) {
    for (std::int64_t layer = 0; layer < sweep[1].taps; ++layer) {
      for (std::int64_t row = 0; row < sweep[2].taps; ++row) {
        for (std::int64_t column = 0; column < sweep[3].taps; ++column) {
          taps_.push_back(static_cast<std::int32_t>(distance(1, layer) + distance(2, row) + distance(3, column)));
        }
      }
    }
  }

  void fill_for(std::span<const WindowRun> runs) {
    origins_.assign(runs.size() * static_cast<std::size_t>(lanes_), 0);
    fallbacks_ = origins_;
    for (std::int64_t r = 0; r < std::ssize(runs); ++r) {
      for (int axis = 1; axis < sweep_axes; ++axis) {
        const SweepAxis& along = sweep_[axis];
        const std::int64_t window = runs[r].in_output / along.output_stride % along.outputs;
        for (std::int64_t lane = 0; lane < runs[r].count; ++lane) {
          const std::int64_t start = along.source(axis == sweep_axes - 1 ? window + lane : window, 0);
          origins_[r * lanes_ + lane] += static_cast<std::int32_t>(start * along.input_stride);
          if (start >= 0) continue;
          fallbacks_[r * lanes_ + lane] += static_cast<std::int32_t>(distance(axis, ceil_div(-start, along.dilation)));
        }
      }
    }
  }

  WindowPositions writing_to(std::int32_t* out) const {
    return {origins_.data(), fallbacks_.data(), taps_.data(), out};
  }

 private:
  std::int64_t distance(int axis, std::int64_t tap) const {
    return tap * sweep_[axis].dilation * sweep_[axis].input_stride;
  }

  const Sweep& sweep_;
  std::int64_t lanes_;
  PoolVector<std::int32_t> origins_;
  PoolVector<std::int32_t> fallbacks_;
  PoolVector<std::int32_t> taps_;
};

class CpuPooling final : public PoolingKernels {
 public:
  void largest(const Windows& windows, std::int64_t planes, const float* input, float* values,
               std::int32_t* positions) const override {
    const Sweep sweep = sweep_of(widest_last(windows), planes, 1, 1);
    const Boxes boxes(sweep, 1024, 3072);  // so that the patch and its tables stay in L1
    const LargestKernel kernel = largest_kernel();
    const std::int64_t lanes = window_kernels<float>().lanes;
    const std::int64_t grain = ceil_div(pooling_grain, boxes.largest() * windows.taps());
    parallel_ranges(boxes.size(), grain, [&](std::int64_t begin, std::int64_t end) {
      Patch<float> patch(sweep, 1, lanes, -std::numeric_limits<float>::infinity());
      PositionTables tables(sweep, lanes);
      for (std::int64_t box = begin; box < end; ++box) {
        const bool has_moved = patch.move_to(boxes[box]);
        WindowPositions located{};
        if (positions != nullptr) {
          if (has_moved) tables.fill_for(patch.runs());
          located = tables.writing_to(positions + patch.output_offset());
        }
        kernel(patch.load(input, 1), patch.runs(), patch.taps(), values + patch.output_offset(),
               positions != nullptr ? &located : nullptr);
      }
    });
  }

  void put_back(const Windows& windows, std::int64_t planes, const float* values, const std::int32_t* positions,
                float* out) const override {
    const std::int64_t inputs = windows.inputs();
    const std::int64_t outputs = windows.outputs();
    parallel_ranges(planes, ceil_div(pooling_grain, inputs), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t plane = begin; plane < end; ++plane) {
        float* sums = out + plane * inputs;
        std::fill_n(sums, inputs, 0.0F);
        for (std::int64_t i = plane * outputs; i < (plane + 1) * outputs; ++i) sums[positions[i]] += values[i];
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
