#include "io/common/errors.h"
#include "kiln/onnx.h"
#include "onnx/format/reader.h"
#include "onnx/inputs.h"
#include "onnx/load.h"
#include "onnx/runtime/executor.h"
#include "onnx/weights.h"

namespace kiln {

struct detail::LoadedOnnxModel {
  explicit LoadedOnnxModel(onnx::Model loaded) : model(std::move(loaded)) {}

  onnx::Model model;
  std::optional<onnx::Weights> weights = {};
  std::vector<onnx::ValueInfoProto> declared_inputs = {};
  std::vector<OnnxValueInfo> inputs = {};
  std::vector<OnnxValueInfo> outputs = {};
  Metadata metadata = {};
};

OnnxModel::OnnxModel(const std::string& path, const OnnxOptions& options) {
  const onnx::ModelProto file = onnx::read_model(detail::io::Source::open(path, {}));
  loaded_ = std::make_unique<detail::LoadedOnnxModel>(onnx::load_model(file, options));
  loaded_->metadata = file.metadata;
  loaded_->declared_inputs = onnx::declared_inputs(file, loaded_->model);
  for (const onnx::ValueInfoProto& input : loaded_->declared_inputs) loaded_->inputs.push_back(input.info);
  for (const onnx::ValueInfoProto& output : file.graph.outputs) loaded_->outputs.push_back(output.info);
  loaded_->weights.emplace(loaded_->model);
}

OnnxModel::OnnxModel(OnnxModel&& other) noexcept = default;
OnnxModel& OnnxModel::operator=(OnnxModel&& other) noexcept = default;
OnnxModel::~OnnxModel() = default;

detail::LoadedOnnxModel& OnnxModel::loaded() const {
  if (loaded_ == nullptr) detail::fail<ValueError>("OnnxModel: the model has been moved from");
  return *loaded_;
}

const std::vector<OnnxValueInfo>& OnnxModel::inputs() const& { return loaded().inputs; }
const std::vector<OnnxValueInfo>& OnnxModel::outputs() const& { return loaded().outputs; }
const Metadata& OnnxModel::metadata() const& { return loaded().metadata; }

std::map<std::string, OnnxValue> OnnxModel::run(const std::map<std::string, OnnxValue>& inputs,
                                                const OnnxRunOptions& options) const {
  const onnx::Model& model = loaded().model;
  const onnx::Weights& weights = *loaded_->weights;
  const Device device = weights.device().value_or(onnx::device_of(inputs));
  std::vector<onnx::Value> values = onnx::checked_inputs(loaded_->declared_inputs, inputs, {device, weights.dtype()});
  weights.bind(values, device);
  values = onnx::Executor(model, device, options).run(model.graph, std::move(values));
  std::map<std::string, OnnxValue> results;
  for (std::size_t i = 0; i < values.size(); ++i)
    results[loaded_->outputs[i].name] = onnx::to_public(onnx::moved_to(values[i], device));
  return results;
}

std::map<std::string, AnyTensor> OnnxModel::operator()(const std::map<std::string, AnyTensor>& inputs) const {
  std::map<std::string, AnyTensor> results;
  for (auto& [name, value] : run({inputs.begin(), inputs.end()})) {
    if (std::holds_alternative<onnx::Sequence>(value))
      detail::fail<TypeError>("OnnxModel: the output {} is a sequence, which only run() gives",
                              detail::io::in_quotes(name));
    if (auto* x = std::get_if<AnyTensor>(&value)) results[name] = std::move(*x);
  }
  return results;
}

void OnnxModel::visit_members(nn::Visitor& visitor) { loaded().weights->visit(visitor); }

}  // namespace kiln
