// One reduction, with the program that feeds it fused in.
//
// A long axis is reduced in groups of a fixed length, and the groups' results are reduced again. That tree keeps the
// rounding error logarithmic. It depends only on the length and on the inner size: not on the number of results, on how
// threads share them, or on how the values are computed.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>

#include "backend/cpu/elementwise/bound_loop.h"
#include "backend/cpu/reduction/reduce_kernels.h"
#include "backend/reduction_dims.h"

namespace kiln::detail::cpu {

/// Any number of threads may use a reducer at once. Its arguments are those of `Backend::reduce`, and must outlive it.
class Reducer {
 public:
  Reducer(ReduceOp reduction, const BoundProgram& program, const ReductionDims& dims,
          std::span<const BufferLink> links = {});
  ~Reducer();

  /// Writes the results from `begin` to `end` to `out`, which is the address of the first of them. Both are multiples
  /// of `granularity()`, and of the inner size unless the axis is short.
  void run(std::int64_t begin, std::int64_t end, std::byte* out, BufferAddresses buffers = {}) const;

  std::int64_t granularity() const;

 private:
  /// The order in which the loop visits the axes, and the dims in that order.
  struct Traversal {
    Traversal(ReduceOp reduction, const BoundProgram& program, const ReductionDims& given);

    ReductionDims dims;
    /// Empty for the program's own order.
    Axes order;
    /// Each result is the sum of a row of floats, in the order of sum_kernels.h.
    bool sums_rows = false;
  };

  /// A range of the results.
  struct Part {
    std::int64_t begin;
    std::int64_t count;
    std::byte* out;
    BufferAddresses buffers;
  };

  struct ScaledSum;

  void reduce(const Part& part) const;
  void sum_rows(const Part& part) const;
  void reduce_narrow(const Part& part) const;
  void reduce_wide(const Part& part) const;
  void redo_overflowed_sums(const Part& part) const;

  ReduceOp reduction_;
  const BoundProgram& program_;
  ReductionDims given_dims_;
  std::span<const BufferLink> links_;
  Traversal traversal_;
  BoundLoop loop_;
  ReduceKernels kernels_;

  /// This is made when a sum is first found not to be finite.
  mutable std::unique_ptr<const ScaledSum> scaled_;
  mutable std::mutex scaled_mutex_;
};

}  // namespace kiln::detail::cpu
