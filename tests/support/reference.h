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

/// A uniform f32 gradient for a result of this shape.
Tensor<dynamic> uniform_gradient(const Shape& shape);

/// Compares the kernels on every target, and the reference in f32, with the reference in f64. `gradient` is that of the
/// result. Each element of the result, and then of each input's gradient, may be off by `tolerance` times its entry in
/// `terms`, which is the sum of the magnitudes of its terms. support/term_magnitudes.h computes these sums.
void expect_kernels_match_reference(const TestOperation& operation, const TestInputs& inputs,
                                    const Tensor<dynamic>& gradient, const TestInputs& terms, double tolerance,
                                    Where where = Where::current());

/// Expects the result and the gradients to have the same bits on one thread and on several.
void expect_same_on_any_threads(const TestOperation& operation, const TestInputs& inputs,
                                Where where = Where::current());

}  // namespace kiln::test
