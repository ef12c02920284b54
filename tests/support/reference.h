// Compares an operation's kernels with its reference implementation.
#pragma once

#include <functional>
#include <vector>

#include "kiln/tensor.h"
#include "support/expect.h"

namespace kiln::test {

using TestInputs = std::vector<Tensor<dynamic>>;
using TestOperation = std::function<Tensor<dynamic>(const TestInputs&)>;

/// Uniform f32 tensors of these shapes, no two alike.
TestInputs uniform_inputs(const std::vector<Shape>& shapes, double low = -2, double high = 2);

/// Expects, on every target, the result and each input's gradient to be within `tolerance` of the reference's in f64.
void expect_kernels_match_reference(const TestOperation& operation, const TestInputs& inputs, double tolerance,
                                    Where where = Where::current());

/// Expects the result and the gradients to have the same bits on one thread and on several.
void expect_same_on_any_threads(const TestOperation& operation, const TestInputs& inputs,
                                Where where = Where::current());

}  // namespace kiln::test
