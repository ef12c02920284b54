#include "nn/layers/step_product.h"

#include <utility>

#include "autodiff/graph.h"
#include "fusion/fusion.h"
#include "kiln/joining.h"
#include "kiln/products.h"
#include "ops/operators.h"

namespace kiln::detail {

StepProduct::StepProduct(const AnyTensor& weight, std::int64_t steps, std::int64_t batch, DType dtype)
    : weight_(weight) {
  if (steps < 2 || !weight.has_value() || weight.dtype() == DType::qfloat) return;
  weight_ = in_dtype(weight, dtype);
  if (!is_tracked(weight_) || batch == 0) return;
  weight_ = saved(weight_);
  inputs_ = std::allocate_shared<TensorList>(PoolAllocator<TensorList>());
  results_ =
      record(fusion::converted(0, {steps * batch, weight.dim(0)}, dtype, weight.device()), {&weight_}, Keeps::captures,
             [inputs = inputs_](const Backward& step) { return matmul(step.gradient.transpose(), cat(*inputs, 0)); });
}

AnyTensor StepProduct::operator()(const AnyTensor& x) {
  if (!results_.has_value()) return linear(x, weight_, nullptr);
  AnyTensor result = unrecorded([&] { return linear(x, weight_, nullptr); });
  Layout rows = row_major(result.shape());
  rows.offset = std::ssize(*inputs_) * result.size();
  inputs_->push_back(x.detach());
  auto rule = [input = saved(x), weight = weight_, rows](const JointBackward& step) {
    if (step.wants(0)) step.give(0, matmul(step.gradient, weight));
    // A gradient that will be differentiated must depend on the tracked input.
    if (recording_enabled()) {
      step.give(1, matmul(step.gradient.transpose(), input));
    } else {
      step.give_part(2, step.gradient, rows);
    }
  };
  return record_jointly(std::move(result), {&x, &weight_, &results_}, Keeps::captures, std::move(rule));
}

}  // namespace kiln::detail
