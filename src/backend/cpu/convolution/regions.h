// Divides the positions of a convolution's window into regions, says where a region's results go, and divides the work
// on them among threads.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "backend/cpu/convolution/direct_problem.h"
#include "backend/cpu/convolution/patch_kernels.h"
#include "backend/cpu/elementwise/bound_loop.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "core/memory/allocator.h"

namespace kiln::detail::cpu {

/// A range of positions along each axis.
struct OutputRegion {
  std::int64_t size() const { return count[0] * count[1] * count[2] * count[3]; }

  /// Whether the two differ at most in their first image.
  bool is_like(const OutputRegion& other) const {
    return count == other.count && std::equal(first.begin() + 1, first.end(), other.first.begin() + 1);
  }

  std::array<std::int64_t, batched_rank> first;
  std::array<std::int64_t, batched_rank> count;
};

/// Within one image, the positions of a region are consecutive in row-major order.
class OutputRegions {
 public:
  /// Each region has at most `max_positions` positions. It reads at most about `max_reads` elements of a channel,
  /// unless a single position reads more.
  OutputRegions(const BatchedAxes& axes, std::int64_t max_positions, std::int64_t max_reads);

  std::int64_t size() const { return parts_[0] * parts_[1] * parts_[2] * parts_[3]; }
  std::int64_t largest() const { return extents_[0] * extents_[1] * extents_[2] * extents_[3]; }

  /// Consecutive regions differ only in their images where possible, so that they can share their offset tables.
  OutputRegion operator[](std::int64_t index) const;

 private:
  std::array<std::int64_t, batched_rank> positions_ = {};
  std::array<std::int64_t, batched_rank> extents_ = {1, 1, 1, 1};
  std::array<std::int64_t, batched_rank> parts_ = {};
};

/// Maps a region's results to the buffer in which they are summed. That is [phases, positions, `width` channels], and
/// is preceded by `width` zeros for the results that no tap reaches.
class RegionResults {
 public:
  RegionResults(const DirectProblem& problem, std::int64_t width) : shape_(problem), width_(width) {}

  void move_to(const OutputRegion& region);

  /// The offset of the region's first result in `channel`, which is numbered across all groups.
  std::int64_t offset(std::int64_t channel) const { return start_ + channel * shape_.result_plane(); }

  /// Describes a copy between the buffer and `channels` channels of the result, which starts at `offset`.
  PixelCopy copy(std::int64_t channels) const { return {runs_, slots_.data(), channels, shape_.result_plane()}; }

  /// Runs `epilogue` in place on the region's results in some channels.
  void apply(const BoundLoop& epilogue, std::int64_t channel, std::int64_t channels, void* out) const;

 private:
  void list_phases();

  const DirectProblem& shape_;
  std::int64_t width_;
  OutputRegion region_ = {};
  std::int64_t start_ = 0;
  PoolVector<PixelRun> runs_;
  PoolVector<std::int64_t> slots_;
};

/// The number of threads that `multiplications` are worth.
inline std::int64_t threads_for(double multiplications) {
  return static_cast<std::int64_t>(std::clamp<double>(multiplications / (1 << 17), 1, thread_count()));
}

/// Covers [0, count) with calls of `task(begin, end)` on equal ranges. Each range has to build its tables and load its
/// first patch, so a thread gets several only if each then has `enough` tasks.
template <class Task>
void parallel_shares(std::int64_t count, std::int64_t threads, std::int64_t enough, const Task& task) {
  if (threads == 1) return task(std::int64_t{0}, count);
  const std::int64_t ranges = std::min(count, threads * std::clamp<std::int64_t>(count / (threads * enough), 1, 8));
  parallel_for(ranges, [&](std::int64_t range) { task(count * range / ranges, count * (range + 1) / ranges); });
}

}  // namespace kiln::detail::cpu
