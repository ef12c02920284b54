// Running one trial in each library.
#pragma once

#include <array>
#include <vector>

#include "differential/harness.h"
#include "differential/samples.h"

namespace kiln::differential {

/// The same question for both libraries. The loss is the sum of the Float results, weighted by the `cotangents`; the
/// second loss is the sum of its gradients, weighted by the `directions`.
struct Problem {
  const Line* line = nullptr;
  Trial trial = {};
  std::vector<Sample> samples = {};
  /// One for each result, in f64; undefined for those that are not Float.
  std::vector<at::Tensor> cotangents = {};
  /// One for each sample, likewise.
  std::vector<at::Tensor> directions = {};
};

/// By order of derivative: the results; the loss's gradient for each sample; the second loss's gradient for each
/// sample and then for each cotangent. What is not differentiated has no value.
template <class T>
using Answers = std::array<std::vector<T>, 3>;

bool is_differentiated(const Sample& sample);

/// The dtype in which libtorch gets values of `dtype`: f64 for floats, and i64 for the integers that it barely
/// supports.
at::ScalarType reference_dtype(DType dtype);

/// libtorch's answers up to `order`, with the values in `dtype`. Second gradients are left out where it has none.
Answers<at::Tensor> ask_aten(const Problem& problem, int order, at::ScalarType dtype);

/// Kiln's results for `inputs`, one for each sample.
std::vector<AnyTensor> call_kiln(const Problem& problem, const std::vector<AnyTensor>& inputs);

/// Kiln's answers up to `order`, which is 1 or 2.
Answers<AnyTensor> differentiate_kiln(const Problem& problem, int order);

}  // namespace kiln::differential
