// Comparing kernels with their reference implementations on small whole numbers. Every sum is then exact, so the two
// must agree in every bit.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <random>
#include <vector>

#include "core/context.h"
#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/reference.h"

namespace kiln::test {

inline Tensor<dynamic> small_wholes(const Shape& shape, DType dtype, std::uint64_t seed) {
  return floats(whole_numbers(element_count(shape), seed, -3, 3), shape, dtype);
}

/// The result, and then the gradient of each input.
inline std::vector<Values> result_and_gradients(const TestOperation& function, const TestInputs& inputs) {
  TestInputs leaves;
  for (const Tensor<dynamic>& input : inputs) leaves.push_back(input.require_grad());
  const Tensor<dynamic> result = function(leaves);
  const Gradients gradients = backward(sum(result * small_wholes(result.shape(), result.dtype(), 9)));
  std::vector<Values> all = {function(inputs).to_vector<double>(), result.to_vector<double>()};
  for (const Tensor<dynamic>& leaf : leaves) all.push_back(gradients[leaf].to_vector<double>());
  return all;
}

/// On every target, the result and the gradients equal those of the reference implementation.
inline void expect_same_as_reference(const TestOperation& function, const std::vector<Shape>& shapes,
                                     DType dtype = DType::f32) {
  TestInputs inputs;
  for (const Shape& shape : shapes) inputs.push_back(small_wholes(shape, dtype, inputs.size()));
  const std::vector<Values> expected = [&] {
    const detail::ReferenceOnly reference_only;
    return result_and_gradients(function, inputs);
  }();
  on_every_target([&] {
    const std::vector<Values> found = result_and_gradients(function, inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(found[i] == expected[i]) << "array " << i;
  });
}

/// Picks among options. The seed alone decides the choices, on any platform.
class Choices {
 public:
  explicit Choices(unsigned seed) : engine_(seed) {}
  int operator()(std::initializer_list<int> options) { return options.begin()[engine_() % options.size()]; }

 private:
  std::mt19937 engine_;
};

}  // namespace kiln::test
