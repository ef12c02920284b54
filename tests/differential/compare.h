// Whether Kiln's elements agree with libtorch's.
#pragma once

#include <functional>
#include <string>

#include "differential/harness.h"

namespace kiln::differential {

struct Expectation {
  /// Floats are in f64, or in a dtype that the line names itself.
  at::Tensor elements = {};
  DType dtype = DType::f32;
  /// The coarsest dtype that the elements passed through.
  DType precision = DType::f32;
  /// A factor on the tolerance. With 0, elements must equal the expected ones rounded to `dtype`.
  double tolerance = 1;
  /// If it is defined, only where it holds are elements compared.
  at::Tensor where = {};
  /// For each element, the error that one rounding of everything causes, in units of that rounding. It is costly, and
  /// asked for only if the size of the values alone does not excuse a difference.
  std::function<at::Tensor()> conditioning = {};
  /// The elements are sums of terms that were each rounded to `precision`, as the gradient of a broadcast view is.
  bool sums_rounded_terms = false;
};

/// What is wrong with `actual`, or nothing.
std::string difference(const AnyTensor& actual, const Expectation& expected);

}  // namespace kiln::differential
