// The product that a recurrent layer takes with one weight at each step.
#pragma once

#include <cstdint>
#include <memory>

#include "kiln/any_tensor.h"

namespace kiln::detail {

/// Gives `linear(x, weight)` for each step. The gradient of the weight is then one product over all the steps, where
/// `linear` would take a thin product and a pass over the weight for each.
class StepProduct {
 public:
  /// It serves exactly `steps` calls, each for [batch, in] of `dtype`.
  StepProduct(const AnyTensor& weight, std::int64_t steps, std::int64_t batch, DType dtype);

  AnyTensor operator()(const AnyTensor& x);

 private:
  AnyTensor weight_;
  /// It stands for the results of all steps, as [steps * batch, out], and has no value unless the weight is tracked.
  /// Its node collects their gradients, and its elements are never computed.
  AnyTensor results_;
  /// The inputs so far. They are untracked, since they depend on the node that holds them.
  std::shared_ptr<TensorList> inputs_;
};

}  // namespace kiln::detail
