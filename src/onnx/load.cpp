#include "onnx/load.h"

#include "kiln/autodiff.h"
#include "onnx/passes/passes.h"

namespace kiln::onnx {

Model load_model(const ModelProto& file, const OnnxOptions& options) {
  const NoGrad untracked;
  Model model = build(file);
  assign_roles(model);
  pack_quantized_weights(model);
  trace_code_gradients(model);
  if (options.optimize) {
    fold_constants(model);
    merge_duplicates(model);
    replace_patterns(model);
    remove_dead_code(model);
  }
  find_last_uses(model);
  return model;
}

}  // namespace kiln::onnx
