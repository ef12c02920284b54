// Runs a pipeline in slabs: a few rows go through all of the stages, while they and their intermediates are in cache.
#include <algorithm>
#include <bit>
#include <cstdint>
#include <list>
#include <optional>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/reduction/reducer.h"
#include "backend/cpu/strided/transposed_copy.h"

namespace kiln::detail::cpu {
namespace {

/// What a slab's stages share should fit in this much of L1.
constexpr std::int64_t slab_bytes = std::int64_t{16} << 10;

/// Even so, a slab's largest stage has this many elements. Starting the stages more often costs more than reading L2.
constexpr std::int64_t min_slab_elements = 16384;

/// The bytes of each row that one stage leaves in cache for another.
std::int64_t shared_bytes_per_row(const Pipeline& pipeline) {
  std::int64_t bytes = 0;
  for (std::size_t i = 0; i < pipeline.buffers.size(); ++i) {
    if (i != pipeline.stages.back().result) bytes += pipeline.buffers[i].bytes;
  }
  PoolVector<const std::byte*> read_once;
  PoolVector<const std::byte*> read_again;
  for (const Stage& stage : pipeline.stages) {
    for (const Array& input : stage.program.inputs) {
      if (input.memory == nullptr || std::ranges::count(read_again, input.memory) > 0) continue;
      const bool is_shared = std::ranges::count(read_once, input.memory) > 0;
      (is_shared ? read_again : read_once).push_back(input.memory);
      if (is_shared) bytes += input.layout.distinct_count() * element_size(input.dtype);
    }
  }
  return std::max<std::int64_t>(bytes / pipeline.rows, 1);
}

class BoundStage {
 public:
  BoundStage(const Stage& stage, const Pipeline& pipeline)
      : result_(stage.result),
        row_results_((stage.reduction ? stage.dims.outer * stage.dims.inner : count_of(stage.program.shape)) /
                     pipeline.rows),
        row_bytes_(pipeline.buffers[result_].bytes / pipeline.rows) {
    if (stage.reduction) {
      reducer_.emplace(*stage.reduction, stage.program, stage.dims, stage.links);
    } else {
      loop_.emplace(stage.program, LoopOptions{.links = stage.links});
    }
  }

  void run(std::int64_t row, std::int64_t rows, BufferAddresses buffers) const {
    std::byte* out = buffers[result_] + row * row_bytes_;
    if (reducer_) return reducer_->run(row * row_results_, (row + rows) * row_results_, out, buffers);
    Runner(*loop_, buffers).evaluate(row * row_results_, rows * row_results_, out);
  }

 private:
  std::size_t result_;
  std::int64_t row_results_;
  std::int64_t row_bytes_;
  std::optional<Reducer> reducer_;
  std::optional<BoundLoop> loop_;
};

/// One thread's addresses of the buffers. It has memory of its own for a slab of each that has none.
class SlabBuffers {
 public:
  SlabBuffers(const Pipeline& pipeline, std::int64_t slab_rows) : scratch_(scratch_bytes(pipeline, slab_rows)) {
    addresses_.reserve(pipeline.buffers.size());
    row_bytes_.reserve(pipeline.buffers.size());
    std::byte* next = scratch_.data();
    for (const Pipeline::Buffer& buffer : pipeline.buffers) {
      row_bytes_.push_back(buffer.memory == nullptr ? buffer.bytes / pipeline.rows : 0);
      addresses_.push_back(buffer.memory == nullptr ? next : buffer.memory);
      next += round_up(row_bytes_.back() * slab_rows, allocation_alignment);
    }
  }

  /// Returns the addresses that the buffers would have if the slab from `row` on were in the thread's memory.
  BufferAddresses for_slab(std::int64_t row) {
    for (std::size_t i = 0; i < addresses_.size(); ++i) {
      addresses_[i] = buffer_address(addresses_[i], (row - row_) * row_bytes_[i]);
    }
    row_ = row;
    return addresses_;
  }

 private:
  static std::int64_t scratch_bytes(const Pipeline& pipeline, std::int64_t slab_rows) {
    std::int64_t bytes = 0;
    for (const Pipeline::Buffer& buffer : pipeline.buffers) {
      if (buffer.memory == nullptr) bytes += round_up(buffer.bytes / pipeline.rows * slab_rows, allocation_alignment);
    }
    return bytes;
  }

  Scratch<std::byte> scratch_;
  PoolVector<std::byte*> addresses_;
  PoolVector<std::int64_t> row_bytes_;
  std::int64_t row_ = 0;
};

}  // namespace

bool CpuBackend::supports(const Pipeline& problem) const {
  // With fewer rows, the threads are better used on one stage at a time. A transposed input needs slabs of its own.
  return problem.rows >= 2 * std::int64_t{thread_count()} &&
         std::ranges::none_of(problem.stages, [](const Stage& stage) {
           return !stage.reduction && std::ranges::any_of(stage.program.inputs, is_transposed);
         });
}

void CpuBackend::run_pipeline(const Pipeline& problem) {
  std::list<BoundStage, PoolAllocator<BoundStage>> stages;
  std::int64_t row_elements = 1;
  for (const Stage& stage : problem.stages) {
    stages.emplace_back(stage, problem);
    row_elements = std::max(row_elements, count_of(stage.program.shape) / problem.rows);
  }
  const std::int64_t slab_rows =
      std::max(slab_bytes / shared_bytes_per_row(problem), ceil_div(min_slab_elements, row_elements));
  // Threads begin at whole cache lines of the results, where their rows are short.
  const std::int64_t grain = std::bit_ceil(static_cast<std::uint64_t>(ceil_div(elementwise_grain, row_elements)));
  parallel_ranges(problem.rows, grain, [&](std::int64_t begin, std::int64_t end) {
    SlabBuffers buffers(problem, std::min(slab_rows, end - begin));
    for (std::int64_t row = begin; row < end; row += slab_rows) {
      const BufferAddresses addresses = buffers.for_slab(row);
      for (const BoundStage& stage : stages) stage.run(row, std::min(slab_rows, end - row), addresses);
    }
  });
}

}  // namespace kiln::detail::cpu
