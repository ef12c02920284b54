// Models from ONNX files.
#include <kiln/onnx.h>

#include "workers/kiln/tasks.h"

namespace bench {
namespace {

using namespace kiln;

std::vector<AnyTensor> onnx_operands(const Job& job) {
  std::vector<AnyTensor> operands;
  operands.reserve(job.operands.size());
  for (std::size_t i = 0; i < job.operands.size(); ++i) operands.push_back(to_kiln(job, i));
  return operands;
}

AnyTensor first_output(const OnnxModel& model, const std::vector<AnyTensor>& operands) {
  std::map<std::string, AnyTensor> inputs;
  for (std::size_t i = 0; i < operands.size(); ++i) inputs[model.inputs().at(i).name] = operands[i];
  return model(inputs).at(model.outputs().at(0).name);
}

}  // namespace

Task kiln_onnx(const Job& job) {
  return kiln_task([model = std::make_shared<const OnnxModel>(job.path), operands = onnx_operands(job)] {
    return first_output(*model, operands);
  });
}

Task kiln_onnx_from_loading(const Job& job) {
  return kiln_task([path = job.path, operands = onnx_operands(job)] {
    const OnnxModel model(path);
    return first_output(model, operands).eval();
  });
}

}  // namespace bench
