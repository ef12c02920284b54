// The CPU's softmaxes, which are in softmax.cpp, and norms, which are in normalization.cpp.
#pragma once

#include "backend/normalization.h"

namespace kiln::detail::cpu {

class CpuNormalization final : public NormalizationKernels {
 public:
  bool takes_softmax(const ReductionDims& dims) const override;
  void softmax(SoftmaxKind kind, const ReductionDims& dims, const float* x, float* out) const override;
  void softmax_backward(SoftmaxKind kind, const ReductionDims& dims, const float* result, const float* gradient,
                        float* out) const override;

  void normalize(const Normalization& norm, const NormalizationInputs& inputs, SetStatistics* statistics,
                 float* out) const override;
  void normalize_backward(const Normalization& norm, const NormalizationInputs& inputs, const SetStatistics* statistics,
                          const float* gradient, const NormalizationGradients& out) const override;
};

}  // namespace kiln::detail::cpu
