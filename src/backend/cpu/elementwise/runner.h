// Running a bound loop on one thread.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backend/cpu/elementwise/bound_loop.h"

namespace kiln::detail::cpu {

/// A runner never allocates, so a kernel that has begun to write cannot fail. A thread may use only one at a time.
class Runner {
 public:
  explicit Runner(const BoundLoop& loop, BufferAddresses buffers = {});

  /// Writes the program's values from index `begin` on to contiguous memory.
  void evaluate(std::int64_t begin, std::int64_t count, std::byte* to);

  /// The same for `rows` ranges of `columns` values, which begin `pitch` apart, both in the index space and in `to`.
  void evaluate_rows(std::int64_t begin, std::int64_t rows, std::int64_t columns, std::int64_t pitch, std::byte* to);

  /// The address at `index` of the first input or side output that is laid out as the results are, unless that address
  /// is `skipped`. It is null if there is none.
  const std::byte* dense_operand(std::int64_t index, const void* skipped) const;

  /// Returns the same values in memory that is valid until the next call.
  const std::byte* read(std::int64_t begin, std::int64_t count);

  /// Whether `read` finds any number of values in memory, from any index.
  bool reads_in_place() const;

  /// Writes each of the same values to its own index of `LoopOptions::out`.
  void write(std::int64_t begin, std::int64_t count);

  /// Does what `SumKernels::partial_sums` does, for `groups` consecutive groups of `length` values. Each group is one
  /// of the rows that the loop was bound to sum, or a part of one.
  void partial_sums(std::int64_t begin, std::int64_t groups, std::int64_t length, std::byte* to);

 private:
  std::byte* memory_of(const BoundLoop::Operand& operand) const {
    return operand.buffer < 0 ? operand.memory : buffers_[static_cast<std::size_t>(operand.buffer)];
  }
  StridedView packed_view(const BoundLoop::Operand& operand) const {
    return loop_.packed_views[operand.view].in(memory_of(operand));
  }

  using Indices = std::array<std::int64_t, max_rank>;
  Indices indices_of(std::int64_t index) const;
  std::int64_t stride(int axis, std::size_t operand) const {
    return loop_.strides[static_cast<std::size_t>(axis) * loop_.operands.size() + operand];
  }
  std::byte* address_of(std::size_t direct_operand, const Indices& indices) const;
  void call_loop(LoopOperand* table, std::int64_t rows, std::int64_t columns) const;

  /// `group` is zero, unless the loop sums groups of that length. `to` is null if the result is an operand.
  void run(std::int64_t begin, std::int64_t count, std::int64_t group, std::byte* to);
  std::byte* run_chunk(std::int64_t begin, std::int64_t count, std::int64_t group, std::byte* to);

  const BoundLoop& loop_;
  BufferAddresses buffers_;
  std::byte* workspace_;
};

}  // namespace kiln::detail::cpu
