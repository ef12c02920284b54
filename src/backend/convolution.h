// Convolution, and its two transposes, which are its gradients.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/convolution_geometry.h"
#include "backend/program.h"

namespace kiln::detail {

/// It relates three row-major arrays, none of them empty:
/// the input [batch, groups, input_channels, inputs...], the weight [groups, output_channels, input_channels, taps...]
/// and the output [batch, groups, output_channels, outputs...].
struct Convolution {
  std::int64_t weights() const { return groups * output_channels * input_channels * geometry.taps(); }

  std::int64_t batch = 1;
  std::int64_t groups = 1;
  std::int64_t input_channels = 1;
  std::int64_t output_channels = 1;
  ConvolutionGeometry geometry;
  /// f32 or f64.
  DType dtype = DType::f32;
};

/// Each computes one of the three arrays from the other two. A term with a factor of zero, be that padding or a masked
/// weight, is zero even if its other factor is infinite or NaN. An `epilogue` is as for `Backend::matmul`.
class ConvolutionKernels {
 public:
  virtual void output(const Convolution& convolution, const std::byte* input, const std::byte* weight,
                      const BoundProgram* epilogue, std::byte* out) const = 0;
  virtual void input(const Convolution& convolution, const std::byte* output, const std::byte* weight,
                     const BoundProgram* epilogue, std::byte* out) const = 0;
  virtual void weight(const Convolution& convolution, const std::byte* input, const std::byte* output,
                      const BoundProgram* epilogue, std::byte* out) const = 0;

  /// Whether `input` beats the reference.
  virtual bool suits_input(const Convolution& convolution) const = 0;

 protected:
  ConvolutionKernels() = default;
  ConvolutionKernels(const ConvolutionKernels&) = default;
  ConvolutionKernels& operator=(const ConvolutionKernels&) = default;
  ~ConvolutionKernels() = default;
};

}  // namespace kiln::detail
