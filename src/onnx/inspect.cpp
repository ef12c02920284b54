#include "onnx/inspect.h"

#include <algorithm>
#include <set>

#include "io/tensor_file.h"
#include "onnx/format/reader.h"
#include "onnx/inputs.h"
#include "onnx/passes/outline.h"

namespace kiln {
namespace onnx {
namespace {

/// Exporters put exponents, axes and shapes into Constant nodes, which outnumber the weights.
bool is_constant_a_weight(const TensorProto& tensor) {
  constexpr std::uint64_t longest_index = max_host_elements;
  const bool is_index = (tensor.type == ElementType::int64 || tensor.type == ElementType::boolean) &&
                        tensor.stored_bytes <= longest_index * static_cast<std::uint64_t>(stored_bits(tensor.type) / 8);
  return !tensor.sizes.empty() && !is_index;
}

detail::io::Entry entry_of_weight(std::string name, const TensorProto& tensor) {
  const bool has_shape = std::ssize(tensor.sizes) <= max_rank;
  return {{.name = std::move(name),
           .shape = has_shape ? Shape(tensor.sizes) : Shape(),
           .has_shape = has_shape,
           .stored_type = to_string(tensor.type),
           .stored_bytes = static_cast<std::int64_t>(tensor.stored_bytes),
           .dtype = has_shape ? holding_dtype(tensor.type) : std::nullopt,
           .numeric = tensor.type != ElementType::string},
          tensor.read};
}

TensorFile weights_of_file(const ModelProto& file, const Outline& outline) {
  detail::io::Contents contents{.format = FileFormat::onnx, .metadata = file.metadata};
  std::set<const TensorProto*> listed;
  for (const auto& [id, tensor] : outline.tensors) {
    const ValueRecord& value = outline.model.values[id];
    if (value.role == ValueRecord::Role::constant && !is_constant_a_weight(*tensor)) continue;
    if (!listed.insert(tensor).second) continue;
    contents.entries.push_back(entry_of_weight(value.name, *tensor));
  }
  std::vector<std::string*> names;
  names.reserve(contents.entries.size());
  for (detail::io::Entry& entry : contents.entries) names.push_back(&entry.info.name);
  number_repeated_names(names);
  return detail::io::opened(file.path, std::move(contents));
}

}  // namespace

OnnxFile inspect_model(const ModelProto& file) {
  const Outline outline = outline_of(file);
  OnnxFile result{.weights = weights_of_file(file, outline),
                  .ir_version = file.ir_version,
                  .producer = file.producer,
                  .metadata = file.metadata,
                  .unsupported = {outline.unsupported.begin(), outline.unsupported.end()}};
  for (const auto& [domain, version] : file.opsets) result.opsets[domain.empty() ? "ai.onnx" : domain] = version;
  const std::string folder = file.path.substr(0, file.path.rfind('/') + 1);
  for (const std::string& location : file.locations) result.data_files.push_back(folder + location);
  for (const auto& [type, info] : outline.operators) result.operators.push_back(info);

  for (const ValueInfoProto& input : declared_inputs(file, outline.model)) result.inputs.push_back(input.info);
  for (const ValueInfoProto& output : file.graph.outputs) result.outputs.push_back(output.info);
  return result;
}

}  // namespace onnx

OnnxFile inspect_onnx(const std::string& path) {
  return onnx::inspect_model(onnx::read_model(detail::io::Source::open(path, {})));
}

}  // namespace kiln
