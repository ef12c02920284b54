// Comparing an operation's fast kernels with its twin.
#pragma once

#include <functional>
#include <vector>

#include "kiln/tensor.h"
#include "support/expect.h"

namespace kiln::test {

using TwinInputs = std::vector<Tensor<dynamic>>;
using TwinOperation = std::function<Tensor<dynamic>(const TwinInputs&)>;

/// Uniform f32 tensors of these shapes, no two alike.
TwinInputs uniform_inputs(const std::vector<Shape>& shapes, double low = -2, double high = 2);

/// On every target, the result and the gradient of each input are within `tolerance` of the twin's in f64.
void expect_kernels_match_twin(const TwinOperation& operation, const TwinInputs& inputs, double tolerance,
                               Where where = Where::current());

/// The result and the gradients have the same bits on one thread and on several.
void expect_same_on_any_threads(const TwinOperation& operation, const TwinInputs& inputs,
                                Where where = Where::current());

}  // namespace kiln::test
