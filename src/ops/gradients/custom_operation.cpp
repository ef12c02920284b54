// Operations with a gradient rule of the user's. The user's functions get and return copies, which cost nothing until
// they are written to, so that their writes cannot reach the graph.
#include "kiln/custom_operation.h"

#include <algorithm>

#include "autodiff/graph.h"
#include "core/fail.h"
#include "core/memory/pool_containers.h"
#include "core/same_device.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

AnyTensor custom_result(const std::string& name, const TensorFunction& forward, const TensorList& inputs) {
  TensorList untracked;
  for (const AnyTensor& input : inputs) untracked.push_back(input.detach());
  const AnyTensor result = forward(untracked);
  if (is_tracked(result)) {
    fail<GradientError>(
        "{}: the forward function uses a tracked tensor that is not an input, and would lose its gradient; pass it as "
        "an input, or detach() it",
        name);
  }
  return plain(result).detach();
}

}  // namespace

AnyTensor apply_custom(const std::string& name, const TensorFunction& forward, const ListFunction<TensorList>& rule,
                       bool rule_takes_result, const TensorList& inputs) {
  if (std::none_of(inputs.begin(), inputs.end(), [](const AnyTensor& input) { return is_tracked(input); })) {
    return custom_result(name, forward, inputs);
  }
  TensorList kept;
  PoolVector<const AnyTensor*> operands;
  kept.reserve(inputs.size());
  for (const AnyTensor& input : inputs) operands.push_back(&kept.emplace_back(saved(input)));

  auto differentiate = [own_name = PoolString(name.begin(), name.end()), rule, kept](const JointBackward& step) {
    TensorList arguments = {step.gradient.clone()};
    if (step.result.has_value()) arguments.push_back(step.result.clone());
    for (const AnyTensor& input : kept) arguments.push_back(input.clone());
    const TensorList gradients = rule(arguments);
    for (std::size_t i = 0; i < kept.size(); ++i) {
      if (!step.wants(i) || !gradients[i].has_value()) continue;
      if (gradients[i].shape() != kept[i].shape()) {
        fail<ShapeError>("{}: the rule gives input {}, which is {}, a gradient of {}; the shapes must be equal",
                         own_name, i, kept[i].shape(), gradients[i].shape());
      }
      check_same_device(own_name.c_str(), kept[i].device(), gradients[i].device());
      step.give(i, gradients[i].clone());
    }
  };
  return record_jointly(custom_result(name, forward, kept), operands,
                        rule_takes_result ? Keeps::result : Keeps::captures, std::move(differentiate));
}

}  // namespace kiln::detail
