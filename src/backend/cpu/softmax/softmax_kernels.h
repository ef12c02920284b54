// The inner loops of the softmaxes.
#pragma once

#include <cstdint>

#include "backend/softmax.h"

namespace kiln::detail::cpu {

/// A bound on some elements, and the sum of `exp(x - largest)` over them.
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

/// An output may be `x` or `gradient`.
struct SoftmaxLoops {
  /// The bound is at least `least`, which is finite. Writes the exponentials to `out`.
  Exponentials (*exponentiate)(const float* x, std::int64_t count, float least, float* out);
  /// The same bound, and a total that is less by 1 and keeps the digits of the terms that are small beside 1.
  Exponentials (*total_beyond_one)(const float* x, std::int64_t count, float least);
  void (*scale)(float* x, std::int64_t count, float factor);
  /// `x - largest - log_total`.
  void (*subtract)(const float* x, std::int64_t count, float largest, float log_total, float* out);
  /// The sum that the gradient of a row needs. For `log`, it is the plain sum of `gradient`.
  float (*sum_gradient)(SoftmaxKind kind, const float* result, const float* gradient, std::int64_t count);
  /// That gradient by the usual formula. It returns the index of a result above `dominance_bound`, or else -1.
  std::int64_t (*row_gradient)(SoftmaxKind kind, const float* result, const float* gradient, std::int64_t count,
                               float sum, float* out);

  void (*columns)(SoftmaxKind kind, const SoftmaxColumns& block, const float* x, float* out);
  void (*columns_gradient)(SoftmaxKind kind, const SoftmaxColumns& block, const float* result, const float* gradient,
                           float* out);
};

const SoftmaxLoops& softmax_loops();

}  // namespace kiln::detail::cpu
