// The workloads in Kiln, through its public interface alone.
#pragma once

#include <kiln/kiln.h>

#include <cstddef>
#include <vector>

#include "workers/library.h"

namespace bench {

kiln::AnyTensor to_kiln(const Job& job, std::size_t operand);

/// `compute` must itself evaluate any results but the one that it returns.
Task kiln_task(const auto& compute) {
  return {.run = [compute] { compute().eval(); },
          .result = [compute] { return compute().template to_vector<float>(); }};
}

/// Evaluates `result` and, given its `gradient`, the gradients of all `leaves`. Returns the first of those.
inline kiln::AnyTensor first_gradient(const kiln::AnyTensor& result, const kiln::AnyTensor& gradient,
                                      const std::vector<kiln::AnyTensor>& leaves) {
  const kiln::Gradients gradients = backward(result.eval(), gradient);
  for (const kiln::AnyTensor& leaf : leaves) gradients[leaf].eval();
  return gradients[leaves.front()];
}

Operations kiln_operations();
Operations kiln_fusion();
Operations kiln_linalg();
Operations kiln_models();
Task kiln_lora(const Job& job);
Task kiln_lora_from_loading(const Job& job);
Task kiln_onnx(const Job& job);
Task kiln_onnx_from_loading(const Job& job);
Task kiln_quantized_products(const Job& job);
Task kiln_training(const Job& job);
Task kiln_transformer(const Job& job);

}  // namespace bench
