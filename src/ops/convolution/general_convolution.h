// One operation for a convolution and its two gradients, on which the public convolutions and average pooling build.
#pragma once

#include <array>

#include "backend/convolution.h"
#include "kiln/any_tensor.h"

namespace kiln::detail {

/// A convolution computes its output from its input and its weight. Its gradients compute either of those from the
/// other two parts, and their own gradients are again of these three kinds. So one gradient rule serves all orders.
struct GeneralConvolution {
  /// Computes the part `wanted` from the other two of `parts`, which have the convolution's dtype.
  AnyTensor compute(Convolution::Part wanted, const std::array<AnyTensor, 3>& parts) const;

  Convolution convolution;
  /// The shape of each part's tensor. Any will do that has the number of elements that `convolution` describes.
  std::array<Shape, 3> shapes;
  /// The number of axes that follow the channels in the input and the output.
  int axes;
};

}  // namespace kiln::detail
