// The CPU's fast kernels. Each family is defined in a file of its own.
#pragma once

#include "backend/fast_kernels.h"

namespace kiln::detail::cpu {

const AttentionKernels* attention_kernels();
const ConvolutionKernels* convolution_kernels();
const NormalizationKernels* normalization_kernels();
const PoolingKernels* pooling_kernels();
const QuantizedKernels* quantized_kernels();

}  // namespace kiln::detail::cpu
