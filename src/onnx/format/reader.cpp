// The numbers of the fields are those of onnx.proto. A field that Kiln has no use for is passed over.
#include "onnx/format/reader.h"

#include "io/common/errors.h"
#include "io/common/foreign_formats.h"
#include "io/recognize.h"
#include "onnx/format/fields.h"
#include "onnx/format/limits.h"
#include "onnx/format/tensors.h"
#include "onnx/format/value_info.h"

namespace kiln::onnx {
namespace {

std::string read_domain(const Message& message) {
  std::string domain = message.text();
  return domain == "ai.onnx" ? std::string() : domain;
}

void read_opset(Message message, Opsets& opsets) {
  std::string domain;
  std::int64_t version = 0;
  while (message.next()) {
    if (message.tag() == 1) domain = read_domain(message);
    if (message.tag() == 2) version = message.integer();
  }
  opsets[domain] = std::max(opsets[domain], version);
}

class ModelReader {
 public:
  explicit ModelReader(const detail::io::Source& file)
      : path_(file.path()), stream_(file, {0, file.size()}), tensors_(file) {}

  ModelProto model() {
    ModelProto model{.path = path_, .file_size = stream_.file().size()};
    std::string producer_version;
    bool has_graph = false;
    for (Message message(stream_); message.next();) {
      const std::uint32_t tag = message.tag();
      if (tag == 1) model.ir_version = message.integer();
      if (tag == 2) model.producer = message.text();
      if (tag == 3) producer_version = message.text();
      if (tag == 7) {
        add_to_graph(message.message(), model.graph, 0);
        has_graph = true;
      }
      if (tag == 8) read_opset(message.message(), model.opsets);
      if (tag == 14) {
        const auto [key, value] = read_string_pair(message.message());
        model.metadata[key] = value;
      }
      if (tag == 25) model.functions.push_back(function(message.message()));
    }
    if (!has_graph) detail::io::fail_load(path_, "it has no graph, so it is cut off or not an ONNX model");
    // The opsets follow the graph in a file.
    if (model.opsets.empty()) detail::io::fail_load(path_, "it names no opset, so it is cut off or too old");
    if (!producer_version.empty()) model.producer += ' ' + producer_version;
    model.locations = tensors_.locations();
    return model;
  }

 private:
  AttributeProto attribute(Message message, int depth) {
    const std::uint64_t used_before = stream_.limit().used();
    AttributeProto result;
    auto& value = result.value;
    std::vector<std::int64_t> integers;
    std::vector<float> floats;
    std::vector<std::string> strings;
    std::int64_t declared = 0;
    // Some writers fill in the scalar fields of every type, so the declared type chooses among those.
    std::optional<float> number;
    std::optional<std::int64_t> integer;
    std::optional<std::string> text;
    while (message.next()) {
      const std::uint32_t tag = message.tag();
      if (tag == 1) result.name = message.text();
      if (tag == 2) number = message.number();
      if (tag == 3) integer = message.integer();
      if (tag == 4) text = message.text();
      if (tag == 5) value = tensors_.dense(message.message());
      if (tag == 6) {
        const auto graph = std::make_shared<GraphProto>();
        add_to_graph(message.message(), *graph, depth + 1);
        value = graph;
      }
      if (tag == 7) message.append_to(floats);
      if (tag == 8) message.append_to(integers);
      if (tag == 9) strings.push_back(message.text());
      if (tag == 14) value = read_value_type(message.message(), path_);
      if (tag == 20) declared = message.integer();
      if (tag == 21) result.reference = message.text();
      if (tag == 22) value = tensors_.sparse(message.message());
    }
    // A writer that follows proto3 leaves out a value that is zero or empty, and the earliest declared no type.
    const auto is_of = [&](std::int64_t type, bool is_present) {
      return declared == 0 ? is_present : declared == type;
    };
    if (is_of(1, number.has_value())) value = number.value_or(0.0F);
    if (is_of(2, integer.has_value())) value = integer.value_or(0);
    if (is_of(3, text.has_value())) value = std::move(text).value_or("");
    if (is_of(6, !floats.empty())) value = std::move(floats);
    if (is_of(7, !integers.empty())) value = std::move(integers);
    if (is_of(8, !strings.empty())) value = std::move(strings);
    result.description_bytes = stream_.limit().used() - used_before;
    return result;
  }

  NodeProto node(Message message, int depth) {
    NodeProto result;
    while (message.next()) {
      const std::uint32_t tag = message.tag();
      if (tag == 1) result.inputs.push_back(message.text());
      if (tag == 2) result.outputs.push_back(message.text());
      if (tag == 3) result.name = message.text();
      if (tag == 4) result.type = message.text();
      if (tag == 5) result.attributes.push_back(attribute(message.message(), depth));
      if (tag == 7) result.domain = read_domain(message);
      if (tag == 8) result.overload = message.text();
    }
    return result;
  }

  void add_to_graph(Message message, GraphProto& graph, int depth) {
    if (depth > max_nesting) detail::io::fail_load(path_, "its graphs are nested more than {} deep", max_nesting);
    while (message.next()) {
      const std::uint32_t tag = message.tag();
      if (tag == 1) graph.nodes.push_back(node(message.message(), depth));
      if (tag == 5) graph.initializers.push_back(tensors_.dense(message.message()));
      if (tag == 11) graph.inputs.push_back(read_value_info(message.message(), path_));
      if (tag == 12) graph.outputs.push_back(read_value_info(message.message(), path_));
      if (tag == 15) graph.initializers.push_back(tensors_.sparse(message.message()));
    }
  }

  FunctionProto function(Message message) {
    const std::uint64_t used_before = stream_.limit().used();
    FunctionProto result;
    while (message.next()) {
      const std::uint32_t tag = message.tag();
      if (tag == 1) result.name = message.text();
      if (tag == 4) result.inputs.push_back(message.text());
      if (tag == 5) result.outputs.push_back(message.text());
      if (tag == 7) result.nodes.push_back(node(message.message(), 0));
      if (tag == 9) read_opset(message.message(), result.opsets);
      if (tag == 10) result.domain = read_domain(message);
      if (tag == 11) result.defaults.push_back(attribute(message.message(), 0));
      if (tag == 13) result.overload = message.text();
    }
    result.description_bytes = stream_.limit().used() - used_before;
    return result;
  }

  std::string path_;
  FieldStream stream_;
  TensorReader tensors_;
};

bool is_file_of_tensors(const detail::io::Source& source) {
  try {
    return detail::io::recognize(source) != detail::io::Container::json;
  } catch (const FileError&) {
    return false;
  }
}

/// Protobuf has no magic number, so a file's format is only asked for once it has failed to read as a model.
void refuse_if_another_format(const detail::io::Source& source) {
  namespace io = detail::io;
  const std::string start = source.start(512);
  if (start.empty()) io::fail_load(source.path(), "the file is empty");
  if (is_file_of_tensors(source))
    io::fail_load(source.path(), "this is a file of tensors or an archive, not an ONNX model; `load` opens those");
  // A model starts with its version, and then a string. A lone tensor starts with its sizes, and then its type.
  if (start[0] == '\x08' && (start.size() < 3 || (start[2] != '\x08' && start[2] != '\x10'))) return;
  if (const std::string_view format = io::foreign_format(start); !format.empty())
    io::fail_load(source.path(), "this is {}", format);
  io::fail_load(source.path(), "this is not an ONNX model: it starts with {}", io::in_quotes(start.substr(0, 24)));
}

}  // namespace

ModelProto read_model(const detail::io::Source& source) {
  try {
    return ModelReader(source).model();
  } catch (const FileError&) {
    refuse_if_another_format(source);
    throw;
  }
}

}  // namespace kiln::onnx
