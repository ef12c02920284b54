// The function gets variables of its own, and the passes end at those. So what it captures is a constant even if it is
// the input itself, and nested derivatives cannot mistake one another's perturbations.
#include "ops/gradients/linearization.h"

#include <algorithm>

#include "core/fail.h"
#include "core/same_device.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

constinit thread_local bool is_inside_derivative = false;

/// Where no result can be tracked they are leaves, so that the function may call `backward` and look them up.
TensorList variables_for(const char* operation, const TensorList& inputs, bool may_be_tracked) {
  TensorList variables;
  for (const AnyTensor& input : inputs) {
    if (!has_gradients(input.kind())) {
      fail<TypeError>("{}: input {} is {}, which has no derivative; convert it, or let the function capture it",
                      operation, variables.size(), input.dtype());
    }
    variables.push_back(may_be_tracked ? variable_for(input) : input.require_grad());
  }
  return variables;
}

bool any_tracked(const TensorList& tensors) {
  return std::ranges::any_of(tensors, [](const AnyTensor& x) { return is_tracked(x); });
}

}  // namespace

AnyTensor variable_for(const AnyTensor& x) {
  return record(
      plain(x).detach(), {is_tracked(x) ? &x : nullptr}, Keeps::nothing,
      [](const Backward& step) { return step.gradient; }, Takes::unrounded);
}

void check_vector_for(const char* operation, const char* role, const AnyTensor& vector, const char* owner,
                      const AnyTensor& x) {
  if (vector.shape() != x.shape()) {
    fail<ShapeError>("{}: the {} {} and the {} {} differ in shape", operation, role, vector.shape(), owner, x.shape());
  }
  if (vector.kind() != Float && vector.kind() != x.kind()) {
    fail<TypeError>("{}: the {} is {} and the {} is {}: it must be Float, or Complex beside Complex", operation, role,
                    vector.dtype(), owner, x.dtype());
  }
  check_same_device(operation, x.device(), vector.device());
}

Linearization::Linearization(const char* operation, const TensorFunction& function, const TensorList& inputs,
                             const TensorList& vectors)
    : operation_(operation),
      is_nested_(is_inside_derivative),
      inside_(is_inside_derivative, true),
      pullback_(variables_for(operation, inputs, is_nested_ || any_tracked(inputs) || any_tracked(vectors))) {
  if (inputs.empty()) fail<ValueError>("{}: there are no inputs", operation);
  {
    const ContextScope recording(current_context.records_gradients, true);
    value_ = plain(function(variables()));
  }
  if (!has_gradients(value_.kind()))
    fail<TypeError>("{}: the function returns {}, which has no derivative", operation, value_.dtype());
  // Inside another derivative, a captured tensor may depend on that one's variables, and must not lose its gradient.
  is_differentiable_ =
      any_tracked(inputs) || any_tracked(vectors) ||
      (is_nested_ && recording_enabled() && !sources_of(value_, node_of(variables()[0])->order()).empty());
}

TensorList Linearization::pull(const AnyTensor& cotangent, bool differentiable, const Pullback::Amend* amend) {
  return pullback_({value_}, {cotangent}, differentiable, amend);
}

AnyTensor Linearization::finished(const AnyTensor& x, DType dtype) const {
  const ContextScope recording(current_context.records_gradients, is_differentiable_);
  AnyTensor result = x.to(dtype);
  if (!is_differentiable_) return result;
  // A derivative need not depend on an input, as that of a linear function does not. Its gradient is then zeros.
  PoolVector<const AnyTensor*> inputs = {&result};
  PoolVector<Device> devices;
  for (const AnyTensor& variable : variables()) {
    inputs.push_back(&variable);
    devices.push_back(variable.device());
  }
  auto rule = [devices](const JointBackward& step) {
    if (step.wants(0)) step.give(0, step.gradient);
    for (std::size_t i = 1; i < step.inputs.size(); ++i) {
      if (!step.wants(i)) continue;
      const Node& input = *step.inputs[i];
      step.give(i, full("backward", input.shape(), false, kind_of(input.dtype()), {input.dtype(), devices[i - 1]}));
    }
  };
  return record_jointly(result.detach(), inputs, Keeps::nothing, std::move(rule), Takes::unrounded);
}

}  // namespace kiln::detail
