// One row for each element-wise operation.
#pragma once

#include <array>
#include <cstdint>

#include "kiln/any_tensor.h"
#include "kiln/detail/op.h"

namespace kiln::detail {

/// What a derivative may use: `g`, the gradient of the result, and those of the others that its row asks for.
struct Terms {
  const AnyTensor& g;
  const AnyTensor& a;
  const AnyTensor& b;
  const AnyTensor& result;
};

/// The gradient of one operand.
struct Derivative {
  enum Needs : std::uint8_t { nothing = 0, a = 1, b = 2, result = 4 };

  /// The values that must be saved for it.
  int needs = nothing;
  AnyTensor (*rule)(const Terms& t) = nullptr;
};

struct ElementwiseRow {
  Op op;
  const char* name;
  /// The kinds that it takes.
  Kind lowest_kind;
  Kind highest_kind;
  std::array<Derivative, 2> derivatives = {};
};

/// For any operation of one or two operands but a cast.
const ElementwiseRow& row_of(Op op);

}  // namespace kiln::detail
