// The operations that a back end may do in kernels of its own. Where it has none, their composed references run.
#pragma once

#include "kiln/device.h"

namespace kiln::detail {

// Each is an interface in a header of its name.
class AttentionKernels;
class ConvolutionKernels;
class NormalizationKernels;
class PoolingKernels;
class QuantizedKernels;

/// Null for a family that the back end leaves to its references.
struct FastKernels {
  const AttentionKernels* attention = nullptr;
  const ConvolutionKernels* convolution = nullptr;
  /// The softmaxes and the norms.
  const NormalizationKernels* normalization = nullptr;
  const PoolingKernels* pooling = nullptr;
  const QuantizedKernels* quantized = nullptr;
};

FastKernels fast_kernels(Device device);

}  // namespace kiln::detail
