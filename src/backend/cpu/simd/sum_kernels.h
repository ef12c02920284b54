// The order in which the CPU adds up a row of floats. Compiled loops follow it too, so that fusion changes no sum.
//
// A group of a row first becomes *partial sums*, one for each 32-bit lane of a vector, even in f64. The group's vectors
// are added to those in blocks of four, as (a + b) + (c + d), and the vectors that remain one by one.
#pragma once

#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail::cpu {

struct SumKernels {
  /// The number of partial sums of a group.
  std::int64_t lanes;
  /// The longest group, in which each partial sum has a chain of 32 roundings.
  std::int64_t group_length;
  /// Writes the partial sums of each of `groups` consecutive groups of `length` values.
  void (*partial_sums)(const void* in, std::int64_t groups, std::int64_t length, void* out);
  /// Writes the total of each group's partial sums.
  void (*totals)(const void* partial_sums, std::int64_t groups, void* out);
  /// Divides `count` sums by `divisor` in place, and returns whether all are finite. A sum of -0 becomes +0, as if
  /// every order of summation began with zero.
  bool (*finish)(void* sums, std::int64_t count, double divisor);
};

/// `dtype` is f32 or f64.
const SumKernels& sum_kernels(DType dtype);

}  // namespace kiln::detail::cpu
