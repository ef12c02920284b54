// Runs an operation and its backward pass under different settings, and compares the results.
#include "support/reference.h"

#include <gtest/gtest.h>
#include "core/context.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/comparison.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

/// The result untracked and tracked, which may take different kernels, and then the gradients.
std::vector<AnyTensor> results_and_gradients(const TestOperation& operation, const TestInputs& inputs,
                                             const Tensor<dynamic>& gradient) {
  TestInputs leaves;
  for (const Tensor<dynamic>& input : inputs) leaves.push_back(input.require_grad());
  const Tensor<dynamic> result = operation(leaves);
  const Gradients gradients = backward(result, gradient);
  std::vector<AnyTensor> all = {operation(inputs).eval(), result.detach().eval()};
  for (const Tensor<dynamic>& leaf : leaves) all.emplace_back(gradients[leaf].eval());
  return all;
}

/// Elements whose terms f32 cannot hold are not judged, and subnormal ones may be off by 64 times their spacing.
void expect_within_terms(const AnyTensor& actual, const AnyTensor& expected, const Tensor<dynamic>& terms,
                         double tolerance) {
  ASSERT_EQ(actual.shape(), expected.shape());
  const auto flat_on_cpu = [](const AnyTensor& x) {
    return x.to(Device::cpu()).to(DType::f64).as<dynamic>().flatten();
  };
  const auto scales = flat_on_cpu(terms);
  ASSERT_EQ(scales.size(), expected.size());
  const auto error = abs(flat_on_cpu(actual) - flat_on_cpu(expected));
  const auto share_of_bound =
      where(scales > std::numeric_limits<float>::max(), 0, error / (scales * tolerance + 0x1p-143));
  EXPECT_LE(max(share_of_bound).item<double>(), 1) << "at element " << argmax(share_of_bound).item<std::int64_t>();
}

}  // namespace

TestInputs uniform_inputs(const std::vector<Shape>& shapes, double low, double high) {
  TestInputs inputs;
  for (const Shape& shape : shapes) {
    inputs.push_back(floats(uniform(element_count(shape), inputs.size() + 1, low, high), shape));
  }
  return inputs;
}

Tensor<dynamic> uniform_gradient(const Shape& shape) { return floats(uniform(element_count(shape), 99), shape); }

void expect_kernels_match_reference(const TestOperation& operation, const TestInputs& inputs,
                                    const Tensor<dynamic>& gradient, const TestInputs& terms, double tolerance,
                                    Where where) {
  const testing::ScopedTrace caller(where.file_name(), static_cast<int>(where.line()), inputs[0].shape());
  std::vector<AnyTensor> expected;
  const auto check = [&] {
    const std::vector<AnyTensor> actual = results_and_gradients(operation, inputs, gradient);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      SCOPED_TRACE(testing::Message() << "output " << i);
      // The result comes twice, untracked and tracked.
      expect_within_terms(actual[i], expected[i], terms.at(std::max<std::size_t>(i, 1) - 1), tolerance);
    }
  };
  {
    const detail::ReferenceOnly references;
    SCOPED_TRACE("the reference");
    TestInputs wide;
    for (const Tensor<dynamic>& input : inputs) wide.push_back(input.to(DType::f64));
    expected = results_and_gradients(operation, wide, gradient.to(DType::f64));
    check();
  }
  on_every_target(check);
}

void expect_same_on_any_threads(const TestOperation& operation, const TestInputs& inputs, Where where) {
  const Tensor<dynamic> gradient = uniform_gradient(operation(inputs).shape());
  const auto on_threads = [&](int count) {
    const ThreadCount threads(count);
    return results_and_gradients(operation, inputs, gradient);
  };
  const std::vector<AnyTensor> expected = on_threads(1);
  const std::vector<AnyTensor> actual = on_threads(3);
  for (std::size_t i = 0; i < actual.size(); ++i) expect_identical(actual[i], expected[i], where);
}

}  // namespace kiln::test
