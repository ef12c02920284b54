// Running a plan on one thread.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/elementwise/plan.h"

namespace kiln::detail::cpu {

/// Elements of a simple program that are worth a thread.
inline constexpr std::int64_t elementwise_grain = 8192;
inline constexpr std::int64_t reduction_grain = 2 * elementwise_grain;

/// It never allocates, so a kernel that has begun to write cannot fail. A thread may have one at a time.
class Runner {
 public:
  explicit Runner(const Plan& plan);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() = default;

  /// Writes the program's values from index `begin` on to contiguous memory.
  void evaluate(std::int64_t begin, std::int64_t count, std::byte* to);

  /// The same values, valid until the next call.
  const std::byte* read(std::int64_t begin, std::int64_t count);

  /// The same values, each written to its own index of `out`.
  void write(std::int64_t begin, std::int64_t count, const Walk& out);

  /// Writes `count / PartialSumKernel::factor` partial sums of the same values, which are f32 or f64. `count` is a
  /// multiple of `long_run`, and each such stretch has sums of its own. They do not depend on how the values are
  /// computed.
  void partial_sums(std::int64_t begin, std::int64_t count, std::byte* to);

 private:
  void run_chunk(const PoolVector<Code>& code, std::int64_t begin, std::int64_t count, std::byte* to);

  const Plan& plan_;
  std::byte* slots_[max_slots];
  /// Room for `max_read` values. The temporaries follow it.
  std::byte* results_;
};

}  // namespace kiln::detail::cpu
