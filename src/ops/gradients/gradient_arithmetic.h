// The tensor operations that the backward pass needs of this layer.
#pragma once

#include "autodiff/backward.h"

namespace kiln::detail {

extern const GradientArithmetic gradient_arithmetic;

}  // namespace kiln::detail
