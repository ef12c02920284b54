// Jacobian-vector products from the gradient rules alone.
#pragma once

#include "kiln/generator.h"
#include "ops/gradients/linearization.h"

namespace kiln::detail {

/// Random numbers from 0.5 to 1.5 with the type of `x`, in both parts if it is complex. No rule takes them for an
/// unused gradient, and they do not cancel by symmetry.
AnyTensor generic_vector(const AnyTensor& x, Generator& generator);

/// Whether `x`, which may be complex, holds a NaN.
bool holds_nan(const AnyTensor& x);

/// A `Pullback::Amend` under which a gradient of zero stays zero through an element-wise operation, whatever its slope.
/// That is right only where a pass in the opposite direction has shown the derivatives to be finite.
AnyTensor keeping_zeros(const GivenGradient& given);

/// The backward pass computes J'u, which is linear in its seed u. Recorded once, it has a backward pass of its own,
/// which takes v to Jv for the price of an ordinary one.
class ForwardMode {
 public:
  /// Throws `GradientError` if a rule does not record its gradient as a linear function of the one that it is given.
  explicit ForwardMode(Linearization& function);

  /// The sum of the Jacobians times `tangents`, as a `Pullback` gives it. A tangent with no value stands for zeros.
  AnyTensor push(const TensorList& tangents, bool differentiable);

 private:
  void check_recorded(const char* operation, const GivenGradient& given);
  bool is_finite_in_reverse(const TensorList& tangents) const;

  Generator generator_;
  /// Its target is u.
  Pullback to_seed_;
  /// J'u for each variable.
  TensorList gradients_;
};

}  // namespace kiln::detail
