// The gradient rules of the element-wise operations, from their rows in kiln/detail/op_table.def.
#pragma once

#include <array>
#include <cstdint>

#include "kiln/any_tensor.h"
#include "kiln/detail/op.h"

namespace kiln::detail {

/// The gradient of one operand.
struct Derivative {
  enum Needs : std::uint8_t { nothing = 0, a = 1, b = 2, result = 4 };

  /// The values that the rule reads, and that must therefore be saved.
  int needs;
  /// `g` is the gradient of the result `y`.
  AnyTensor (*rule)(const AnyTensor& g, const AnyTensor& a, const AnyTensor& b, const AnyTensor& y);
};

/// The gradient rules for the first and the second operand of `op`.
const std::array<Derivative, 2>& derivatives_of(Op op);

}  // namespace kiln::detail
