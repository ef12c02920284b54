// A convolution, as it is described to a back end.
#pragma once

#include <cstdint>

#include "backend/convolution_geometry.h"
#include "backend/program.h"
#include "core/precision.h"

namespace kiln::detail {

/// It relates three row-major arrays, none of them empty:
/// the input [batch, groups, input_channels, inputs...], the weight [groups, output_channels, input_channels, taps...]
/// and the output [batch, groups, output_channels, outputs...].
struct Convolution {
  /// Names one of the three arrays, or its gradient.
  enum Part : std::uint8_t { input, weight, output };

  std::int64_t weights() const { return groups * output_channels * input_channels * geometry.taps(); }

  std::int64_t batch = 1;
  std::int64_t groups = 1;
  std::int64_t input_channels = 1;
  std::int64_t output_channels = 1;
  ConvolutionGeometry geometry;
  /// It is f32 or f64.
  DType dtype = DType::f32;
  Precision precision = Precision::full;
  /// Whether a kernel's first operand has its channels last in memory, as [batch, pixels..., groups, channels].
  bool channels_last = false;
};

}  // namespace kiln::detail
