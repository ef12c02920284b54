// Operations with a gradient rule of the user's. The user's functions get and return copies, which cost nothing until
// they are written to, so that their writes cannot reach the graph.
#include "kiln/custom_operation.h"

#include <algorithm>

#include "autodiff/graph.h"
#include "core/fail.h"
#include "core/memory/pool_containers.h"
#include "core/same_device.h"
#include "ops/gradients/custom_record.h"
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

void CustomRecord::differentiate(const JointBackward& step) const {
  TensorList arguments = {step.gradient.clone()};
  if (step.result.has_value()) arguments.push_back(step.result.clone());
  for (const AnyTensor& input : kept) arguments.push_back(input.clone());
  const TensorList gradients = rule(arguments);
  for (std::size_t i = 0; i < kept.size(); ++i) {
    if (!step.wants(i) || !gradients[i].has_value()) continue;
    if (gradients[i].shape() != kept[i].shape()) {
      fail<ShapeError>("{}: the rule gives input {}, which is {}, a gradient of {}; the shapes must be equal", name, i,
                       kept[i].shape(), gradients[i].shape());
    }
    check_same_device(name.c_str(), kept[i].device(), gradients[i].device());
    step.give(i, gradients[i].clone());
  }
}

AnyTensor apply_custom(const std::string& name, const TensorFunction& forward, const ListFunction<TensorList>& rule,
                       bool rule_takes_result, const TensorList& inputs) {
  if (std::none_of(inputs.begin(), inputs.end(), [](const AnyTensor& input) { return is_tracked(input); })) {
    return custom_result(name, forward, inputs);
  }
  const Ref<CustomRecord> record = make_ref<CustomRecord>(name, rule);
  PoolVector<const AnyTensor*> operands;
  record->kept.reserve(inputs.size());
  for (const AnyTensor& input : inputs) operands.push_back(&record->kept.emplace_back(saved(input)));
  return attach_record(custom_result(name, forward, record->kept), operands, record,
                       rule_takes_result ? Keeps::result : Keeps::captures);
}

}  // namespace kiln::detail
