// Help for element-wise operations that are composed of others.
#pragma once

#include <initializer_list>

#include "autodiff/graph.h"
#include "ops/operators.h"

namespace kiln::detail {

/// The plain dtype that the tensors among `operands` promote to, which a complex number makes complex. Throws
/// `TypeError` if there is none, and `ShapeError` unless they broadcast.
DType checked_operands(const char* operation, std::initializer_list<Operand> operands);

/// `value(x)`, whose gradient is `gradient(g, x)`. Both work in the dtype of arithmetic. Only `x` is saved, and the
/// steps of `value` need not have finite or even correct derivatives of their own.
template <class Value, class Gradient>
AnyTensor with_own_gradient(const AnyTensor& x, Value value, Gradient gradient) {
  AnyTensor result = unrecorded([&] { return in_dtype(value(widened(x)), plain_dtype(x.dtype())); });
  if (!is_tracked(x)) return result;
  auto rule = [input = saved(x), gradient](const Backward& step) {
    return gradient(widened(step.gradient), widened(input));
  };
  return record(std::move(result), {&x}, Keeps::captures, std::move(rule), Takes::unrounded);
}

}  // namespace kiln::detail
