// Products with quantized weights in integer arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/program.h"
#include "core/quantization/scheme.h"

namespace kiln::detail {

/// The activations that share a scale when they are rounded.
inline constexpr std::int64_t activation_group = 32;

/// The most consecutive weights, 32 or 16, that share a scale wherever they start at a multiple of that in a row of
/// `weight`, which is [columns, depth] and not empty. It is 0 if there are fewer, or the rows are not whole blocks.
std::int64_t integer_span(const Layout& weight, const QuantizationParameters& parameters);

class QuantizedKernels {
 public:
  /// `x`, f32 of [rows, depth] with contiguous rows, times the transpose of `weight`, which has an `integer_span`.
  /// Each group of `x` is first rounded to int8, except for its outliers, which are multiplied in f32. An `epilogue` is
  /// as for `Backend::matmul`.
  virtual void linear(const Array& x, const Array& weight, const BoundProgram* epilogue, std::byte* out) const = 0;

 protected:
  QuantizedKernels() = default;
  QuantizedKernels(const QuantizedKernels&) = default;
  QuantizedKernels& operator=(const QuantizedKernels&) = default;
  ~QuantizedKernels() = default;
};

}  // namespace kiln::detail
