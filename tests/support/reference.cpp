// Runs an operation and its backward pass under different settings, and compares the results.
#include "support/reference.h"

#include "core/context.h"
#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

/// The result untracked and tracked, which may take different kernels, and then the gradients.
std::vector<AnyTensor> results_and_gradients(const TestOperation& operation, const TestInputs& inputs) {
  TestInputs leaves;
  for (const Tensor<dynamic>& input : inputs) leaves.push_back(input.require_grad());
  const Tensor<dynamic> result = operation(leaves);
  const Gradients gradients = backward(sum(result * floats(uniform(result.size(), 99), result.shape())));
  std::vector<AnyTensor> all = {operation(inputs).eval(), result.detach().eval()};
  for (const Tensor<dynamic>& leaf : leaves) all.emplace_back(gradients[leaf].eval());
  return all;
}

}  // namespace

TestInputs uniform_inputs(const std::vector<Shape>& shapes, double low, double high) {
  TestInputs inputs;
  for (const Shape& shape : shapes) {
    inputs.push_back(floats(uniform(element_count(shape), inputs.size() + 1, low, high), shape));
  }
  return inputs;
}

void expect_kernels_match_reference(const TestOperation& operation, const TestInputs& inputs, double tolerance,
                                    Where where) {
  std::vector<Values> expected;
  {
    const detail::ReferenceOnly references;
    TestInputs wide;
    for (const Tensor<dynamic>& input : inputs) wide.push_back(input.to(DType::f64));
    for (const AnyTensor& x : results_and_gradients(operation, wide)) expected.push_back(x.to_vector<double>());
  }
  on_every_target([&] {
    const std::vector<AnyTensor> actual = results_and_gradients(operation, inputs);
    for (std::size_t i = 0; i < actual.size(); ++i) expect_near(actual[i], expected[i], tolerance, where);
  });
}

void expect_same_on_any_threads(const TestOperation& operation, const TestInputs& inputs, Where where) {
  const auto on_threads = [&](int count) {
    const ThreadCount threads(count);
    return results_and_gradients(operation, inputs);
  };
  const std::vector<AnyTensor> expected = on_threads(1);
  const std::vector<AnyTensor> actual = on_threads(3);
  for (std::size_t i = 0; i < actual.size(); ++i) expect_identical(actual[i], expected[i], where);
}

}  // namespace kiln::test
