// Running a bound loop on one thread.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/elementwise/bound_loop.h"

namespace kiln::detail::cpu {

/// A runner never allocates, so a kernel that has begun to write cannot fail. A thread may have only one at a time.
class Runner {
 public:
  explicit Runner(const BoundLoop& loop);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() = default;

  /// Writes the program's values from index `begin` on to contiguous memory.
  void evaluate(std::int64_t begin, std::int64_t count, std::byte* to);

  /// Returns the same values in memory that is valid until the next call.
  const std::byte* read(std::int64_t begin, std::int64_t count);

  /// Writes each of the same values to its own index of `out`.
  void write(std::int64_t begin, std::int64_t count, const StridedView& out);

  /// Writes `count / PartialSumKernel::factor` partial sums of the same values, which are f32 or f64. `count` is a
  /// multiple of `long_run`, and each run of that length has sums of its own. The sums do not depend on how the values
  /// are computed.
  void partial_sums(std::int64_t begin, std::int64_t count, std::byte* to);

 private:
  void run_chunk(const Bytecode* code, std::int64_t begin, std::int64_t count, std::byte* to);

  const BoundLoop& loop_;
  const CompiledLoop& compiled_;
  std::byte* slots_[max_slots];
  /// Room for `max_read` values. The temporaries follow it.
  std::byte* results_;
};

}  // namespace kiln::detail::cpu
