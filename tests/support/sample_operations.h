// A small call of each differentiable operation, for tests of what must hold for all of them.
#pragma once

#include <vector>

#include "kiln/tensor.h"

namespace kiln::test {

struct SampleOperation {
  /// Its operands in `dtype`. They lie in [0.5, 2).
  Tensor<dynamic> first(DType dtype) const;
  Tensor<dynamic> second(DType dtype) const;

  const char* text;
  /// It makes no `Float` tensor without naming a dtype, and draws the same numbers at each call.
  Tensor<dynamic> (*function)(const Tensor<dynamic>& a, const Tensor<dynamic>& b);
  Shape a_shape = {2, 3};
  Shape b_shape = {2, 3};
};

/// The number of parts of the list, each of which is work enough for one test.
inline constexpr int sample_operation_parts = 8;

std::vector<SampleOperation> sample_operations(int part);

}  // namespace kiln::test
