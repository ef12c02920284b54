// The vector loops of the softmaxes, which are compiled once for each instruction set.
#pragma once

#include <cstdint>

#include "backend/softmax.h"

namespace kiln::detail::cpu {

/// The maximum of some elements, and the sum of `exp(x - largest)` over them.
struct Exponentials {
  float largest;
  float total;
};

/// Adjacent columns of a matrix, each of which is a softmax of its own.
struct SoftmaxColumns {
  static constexpr std::int64_t max_width = 256;

  std::int64_t length;
  std::int64_t width;
  std::int64_t stride;
};

/// An output may be the same memory as `x` or `gradient`.
struct SoftmaxLoops {
  /// Finds the maximum of `x` and `least`, which is finite, and writes `exp(x - largest)` to `out`.
  Exponentials (*exponentiate)(const float* x, std::int64_t count, float least, float* out);
  /// Finds the same maximum, and the total minus 1, which keeps the digits of terms that are small beside 1.
  Exponentials (*total_beyond_one)(const float* x, std::int64_t count, float least);
  void (*scale)(float* x, std::int64_t count, float factor);
  /// Writes `x - largest - log_total`.
  void (*subtract)(const float* x, std::int64_t count, float largest, float log_total, float* out);
  /// Returns the sum of `gradient * result`, or for `log` the sum of `gradient`.
  float (*sum_gradient)(SoftmaxKind kind, const float* result, const float* gradient, std::int64_t count);
  /// Writes the input's gradient, given that `sum`. It returns the index of a result above `dominance_bound`, or -1.
  std::int64_t (*row_gradient)(SoftmaxKind kind, const float* result, const float* gradient, std::int64_t count,
                               float sum, float* out);

  void (*columns)(SoftmaxKind kind, const SoftmaxColumns& block, const float* x, float* out);
  void (*columns_gradient)(SoftmaxKind kind, const SoftmaxColumns& block, const float* result, const float* gradient,
                           float* out);
};

const SoftmaxLoops& softmax_loops();

}  // namespace kiln::detail::cpu
