// Max pooling, its gradient, and resizing. Average pooling is a depthwise convolution.
#pragma once

#include <cstdint>

#include "backend/convolution_geometry.h"

namespace kiln::detail {

/// From [outer, entries, inner] to [outer, points, inner], none of them empty: each point is a weighted sum of entries.
/// An entry with a weight of zero is not read.
struct Blend {
  std::int64_t outer;
  std::int64_t entries;
  std::int64_t inner;
  std::int64_t points;
  std::int64_t taps;
  /// Both are [taps, points].
  const std::int64_t* indices;
  const float* weights;
};

/// Pooling works on row-major f32 planes, at least one, whose positions fit an i32 even with their padding. Every
/// window has a tap inside its plane, and they slide along two axes at most.
class PoolingKernels {
 public:
  /// Writes the first largest element or NaN of each window and, unless `positions` is null, its row-major position in
  /// its plane.
  virtual void largest(const ConvolutionGeometry& geometry, std::int64_t planes, const float* input, float* values,
                       std::int32_t* positions) const = 0;

  /// Writes planes of zeros, with each of `values` added at its position.
  virtual void max_pool_backward(const ConvolutionGeometry& geometry, std::int64_t planes, const float* values,
                                 const std::int32_t* positions, float* out) const = 0;

  virtual void blend(const Blend& blend, const float* input, float* out) const = 0;

 protected:
  PoolingKernels() = default;
  PoolingKernels(const PoolingKernels&) = default;
  PoolingKernels& operator=(const PoolingKernels&) = default;
  ~PoolingKernels() = default;
};

}  // namespace kiln::detail
