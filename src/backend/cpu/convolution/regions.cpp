// The sizes of regions, and the tables that lead from their sums to their results.
#include "backend/cpu/convolution/regions.h"

#include <cstddef>

#include "backend/cpu/convolution/patch_axis.h"
#include "backend/cpu/elementwise/runner.h"
#include "backend/rounding.h"

namespace kiln::detail::cpu {

OutputRegions::OutputRegions(const BatchedAxes& axes, std::int64_t max_positions, std::int64_t max_reads) {
  const auto reads = [&] {
    std::int64_t count = 1;
    for (int axis = 0; axis < batched_rank; ++axis) count *= PatchAxis(axes[axis], extents_[axis], false).size();
    return count;
  };
  bool is_cut = false;
  for (int axis = batched_rank - 1; axis >= 0; --axis) {
    std::int64_t& extent = extents_[axis];
    positions_[axis] = axes[axis].outputs;
    if (!is_cut) extent = std::clamp<std::int64_t>(max_positions / largest(), 1, positions_[axis]);
    while (extent > 1 && reads() > max_reads) extent = extent * 7 / 8;
    parts_[axis] = ceil_div(positions_[axis], extent);
    extent = ceil_div(positions_[axis], parts_[axis]);
    // Rows are cut between whole vectors.
    constexpr std::int64_t most_lanes = 16;
    if (axis == batched_rank - 1 && parts_[axis] > 1 && extent > 4 * most_lanes) {
      extent = round_up(extent, most_lanes);
      parts_[axis] = ceil_div(positions_[axis], extent);
    }
    is_cut = is_cut || parts_[axis] > 1;
  }
}

OutputRegion OutputRegions::operator[](std::int64_t index) const {
  OutputRegion region{};
  for (int axis = 0; axis < batched_rank; index /= parts_[axis++]) {
    // Parts of equal size give threads equal work. But a row's parts must start at whole vectors.
    const auto start = [&](std::int64_t part) {
      if (axis == batched_rank - 1) return std::min(part * extents_[axis], positions_[axis]);
      return positions_[axis] / parts_[axis] * part + positions_[axis] % parts_[axis] * part / parts_[axis];
    };
    region.first[axis] = start(index % parts_[axis]);
    region.count[axis] = start(index % parts_[axis] + 1) - region.first[axis];
  }
  return region;
}

void RegionResults::move_to(const OutputRegion& region) {
  start_ = 0;
  for (int axis = 0; axis < max_spatial_axes; ++axis) {
    start_ = start_ * shape_.results[axis].size + region.first[1 + axis] * shape_.results[axis].step;
  }
  start_ += region.first[0] * shape_.result_image();
  if (region.is_like(region_)) return;
  region_ = region;
  runs_.clear();
  if (!shape_.is_plain()) return list_phases();
  for (std::int64_t image = 0; image < region.count[0]; ++image) {
    runs_.push_back({image * shape_.result_image(), region.size() / region.count[0]});
  }
  if (std::ssize(slots_) >= region.size()) return;
  slots_.assign(1, 0);
  subdivide(slots_, region.size(), width_);
}

void RegionResults::list_phases() {
  // What each index along each axis adds to a result's slot. Where no tap reaches, it makes the sum negative.
  std::array<PoolVector<std::int64_t>, max_spatial_axes> shares;
  const std::int64_t unreached = -std::ssize(shape_.phases) * region_.size() * width_ - width_;
  std::int64_t position_stride = width_;
  std::int64_t phase_stride = region_.size() * width_;
  for (int axis = max_spatial_axes - 1; axis >= 0; --axis) {
    const auto& [size, step, kernel_taps, remainders] = shape_.results[axis];
    const std::int64_t count = std::min(region_.count[1 + axis] * step, size - region_.first[1 + axis] * step);
    shares[axis].assign(static_cast<std::size_t>(count), unreached);
    for (std::int64_t phase = 0; phase < std::ssize(remainders); ++phase) {
      for (std::int64_t i = remainders[phase], position = 0; i < count; i += step, ++position) {
        shares[axis][i] = phase * phase_stride + position * position_stride;
      }
    }
    position_stride *= region_.count[1 + axis];
    phase_stride *= std::ssize(remainders);
  }
  const auto& [layers, rows, columns] = shares;
  slots_.resize(static_cast<std::size_t>(region_.count[0]) * layers.size() * rows.size() * columns.size());
  std::int64_t* slot = slots_.data();
  for (std::int64_t image = 0; image < region_.count[0]; ++image) {
    for (std::int64_t layer = 0; layer < std::ssize(layers); ++layer) {
      for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
        const std::int64_t first = image * position_stride + layers[layer] + rows[row];
        for (const std::int64_t column : columns) *slot++ = std::max(first + column, -width_);
        const std::int64_t offset =
            image * shape_.result_image() + (layer * shape_.results[1].size + row) * shape_.results[2].size;
        if (layer + row > 0 && runs_.back().offset + runs_.back().count == offset) {
          runs_.back().count += std::ssize(columns);
        } else {
          runs_.push_back({offset, std::ssize(columns)});
        }
      }
    }
  }
}

void RegionResults::apply(const BoundLoop& epilogue, std::int64_t channel, std::int64_t channels, void* out) const {
  Runner runner(epilogue);
  for (const PixelRun& run : runs_) {
    const std::int64_t at_once = run.count == shape_.result_plane() ? channels : 1;
    for (std::int64_t done = 0; done < channels; done += at_once) {
      const std::int64_t index = offset(channel + done) + run.offset;
      runner.evaluate(index, at_once * run.count, static_cast<std::byte*>(out) + index * epilogue.result_size);
    }
  }
}

}  // namespace kiln::detail::cpu
