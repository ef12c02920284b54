#include "kiln/nn/linear.h"

#include "kiln/arithmetic.h"
#include "kiln/products.h"
#include "nn/layers/weights.h"
#include "ops/operators.h"

namespace kiln::nn {

void LoraAdapter::visit_members(Visitor& visitor) {
  visitor("lora_A.weight", a);
  visitor("lora_B.weight", b);
  visitor("lora_dropout", dropout);
}

Linear::Linear(detail::Size in, detail::Size out, const LinearOptions& options)
    : weight(detail::uniform_leaf("Linear", {out, in}, in).as<2>()),
      bias(options.bias ? detail::uniform_leaf("Linear", {out}, in).as<1>() : Tensor<1>()) {}

void Linear::visit_members(Visitor& visitor) {
  visitor("weight", weight);
  visitor("bias", bias);
  visitor("", lora);
  visitor("training", training);
}

AnyTensor Linear::forward(const AnyTensor& x) const {
  AnyTensor y = linear(x, weight, bias);
  if (!lora) return y;
  return detail::in_dtype(y + linear(linear(lora->dropout(x), lora->a) * lora->scale, lora->b), y.dtype());
}

}  // namespace kiln::nn
