// One recorded call of a user's function, from which any number of its derivatives are then read.
#pragma once

#include "kiln/detail/tensor_function.h"
#include "ops/gradients/pullback.h"

namespace kiln::detail {

/// The values of `x` with a node of their own, at which a `Pullback` can end. Unlike a leaf, it never shows in a user's
/// `Gradients`. It hands its gradient on to `x` if that is tracked.
AnyTensor variable_for(const AnyTensor& x);

/// Throws unless `vector` can be a tangent or gradient of `x`. `role` and `owner` name the two.
void check_vector_for(const char* operation, const char* role, const AnyTensor& vector, const char* owner,
                      const AnyTensor& x);

/// While one lives, this thread counts as inside the function of a derivative.
class Linearization {
 public:
  /// Calls `function` with recording on. `vectors` are the other operands of `operation`.
  Linearization(const char* operation, const TensorFunction& function, const TensorList& inputs,
                const TensorList& vectors = {});

  const char* operation() const { return operation_; }
  /// What the function was given, and what it returned.
  const TensorList& variables() const { return pullback_.targets(); }
  const AnyTensor& value() const { return value_; }
  /// Whether the results of the operation are tracked.
  bool is_differentiable() const { return is_differentiable_; }

  /// `cotangent` times the Jacobian by each variable, as a `Pullback` gives it.
  TensorList pull(const AnyTensor& cotangent, bool differentiable, const Pullback::Amend* amend = nullptr);

  /// `x` as a result for the user: independent, in `dtype`, and tracked exactly if `is_differentiable()`.
  AnyTensor finished(const AnyTensor& x, DType dtype) const;

 private:
  const char* operation_;
  bool is_nested_;
  ContextScope<bool> inside_;
  Pullback pullback_;
  AnyTensor value_;
  bool is_differentiable_ = false;
};

}  // namespace kiln::detail
