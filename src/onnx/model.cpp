#include <unordered_map>

#include "io/common/errors.h"
#include "kiln/onnx.h"
#include "onnx/format/reader.h"
#include "onnx/inputs.h"
#include "onnx/load.h"
#include "onnx/runtime/executor.h"

namespace kiln {

struct detail::LoadedOnnxModel {
  onnx::Model model;
  std::vector<onnx::ValueInfoProto> declared_inputs = {};
  std::vector<OnnxValueInfo> inputs = {};
  std::vector<OnnxValueInfo> outputs = {};
  Metadata metadata = {};
};

OnnxModel::OnnxModel(const std::string& path, const OnnxOptions& options) {
  const onnx::ModelProto file = onnx::read_model(detail::io::Source::open(path, {}));
  loaded_ = std::make_unique<detail::LoadedOnnxModel>();
  loaded_->model = onnx::load_model(file, options);
  loaded_->metadata = file.metadata;
  std::unordered_map<std::string_view, const onnx::ValueInfoProto*> declared;
  for (const onnx::ValueInfoProto& input : file.graph.inputs) declared[input.info.name] = &input;
  for (const onnx::ValueId id : loaded_->model.graph.inputs) {
    const onnx::ValueRecord& value = loaded_->model.values[id];
    OnnxValueInfo& info = loaded_->declared_inputs.emplace_back(*declared.at(value.name)).info;
    info.is_optional |= !value.stored.is_empty();
    loaded_->inputs.push_back(info);
  }
  for (const onnx::ValueInfoProto& output : file.graph.outputs) loaded_->outputs.push_back(output.info);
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
  const onnx::Placement placement{Device::cpu()};
  onnx::Executor executor(model, placement.device, options);
  const std::vector<onnx::Value> values =
      executor.run(model.graph, onnx::checked_inputs(loaded_->declared_inputs, inputs, placement));
  std::map<std::string, OnnxValue> results;
  for (std::size_t i = 0; i < values.size(); ++i) results[loaded_->outputs[i].name] = onnx::to_public(values[i]);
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

void OnnxModel::visit_members(nn::Visitor& visitor) {
  for (onnx::ValueRecord& value : loaded().model.values) {
    if (value.role == onnx::ValueRecord::Role::parameter) visitor(value.name, value.stored.tensor);
  }
}

}  // namespace kiln
