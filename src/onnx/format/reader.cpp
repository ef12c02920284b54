#include "onnx/format/reader.h"

#include "io/common/errors.h"
#include "onnx/format/fields.h"
#include "onnx/format/limits.h"
#include "onnx/format/tensors.h"

namespace kiln::onnx {
namespace {

std::string domain_field(Message& message) {
  std::string domain = string_field(message);
  return domain == "ai.onnx" ? std::string() : domain;
}

void read_opset(Message message, Opsets& opsets) {
  std::string domain;
  std::int64_t version = 0;
  while (message.next()) {
    switch (message.tag()) {
      case 1:
        domain = domain_field(message);
        break;
      case 2:
        version = integer_field(message);
        break;
      default:
        message.skip();
    }
  }
  opsets[domain] = std::max(opsets[domain], version);
}

std::vector<OnnxSize> read_sizes(Message message) {
  std::vector<OnnxSize> sizes;
  while (message.next(1)) {
    OnnxSize& size = sizes.emplace_back();
    for (Message axis = message_field(message); axis.next();) {
      switch (axis.tag()) {
        case 1:
          size.value = integer_field(axis);
          break;
        case 2:
          size.name = string_field(axis);
          break;
        default:
          axis.skip();
      }
    }
    if (size.value && *size.value < 0) size.value.reset();  // Some exporters write -1 for a size that is open.
  }
  return sizes;
}

class Reader {
 public:
  explicit Reader(const detail::io::Source& source) : file_(source.in_memory()) {}

  ModelProto model() {
    ModelProto model{.path = file_.path()};
    bool has_graph = false;
    const std::string_view bytes = detail::io::as_text(file_.bytes());
    for (Message message(bytes.data(), bytes.size()); message.next();) {
      switch (message.tag()) {
        case 1:
          model.ir_version = integer_field(message);
          break;
        case 2:
          model.producer = string_field(message);
          break;
        case 7:
          model.graph = graph(message_field(message), 0);
          has_graph = true;
          break;
        case 8:
          read_opset(message_field(message), model.opsets);
          break;
        case 14: {
          std::string entry[2];
          for (Message pair = message_field(message); pair.next();) entry[pair.tag() == 2] = string_field(pair);
          model.metadata[entry[0]] = entry[1];
          break;
        }
        case 25:
          model.functions.push_back(function(message_field(message)));
          break;
        default:
          message.skip();
      }
    }
    if (!has_graph) detail::io::fail_load(file_.path(), "it is not an ONNX model: it has no graph");
    return model;
  }

 private:
  void check_depth(int depth) const {
    if (depth > max_nesting) detail::io::fail_load(file_.path(), "it is nested more than {} deep", max_nesting);
  }

  /// Fills in `value`, and returns the name of the type.
  std::string type(Message message, ValueInfoProto& value, int depth) {
    check_depth(depth);
    while (message.next()) {
      const auto tag = message.tag();
      if (tag == 1) {
        for (Message tensor = message_field(message); tensor.next();) {
          switch (tensor.tag()) {
            case 1:
              value.type = element_type(integer_field(tensor));
              break;
            case 2:
              value.info.shape = read_sizes(message_field(tensor));
              break;
            default:
              tensor.skip();
          }
        }
        value.info.dtype = holding_dtype(value.type);
        value.is_supported &= value.info.dtype || value.type == ElementType::undefined;
        return "tensor(" + to_string(value.type) + ")";
      }
      if (tag == 4 || tag == 9) {
        value.is_supported &= !value.info.is_sequence;
        (tag == 4 ? value.info.is_sequence : value.info.is_optional) = true;
        Message wrapper = message_field(message);
        const std::string element = wrapper.next(1) ? type(message_field(wrapper), value, depth + 1) : "undefined";
        return (tag == 4 ? "seq(" : "optional(") + element + ")";
      }
      if (tag == 5 || tag == 7 || tag == 8) {
        value.is_supported = false;
        return tag == 5 ? "map" : tag == 7 ? "opaque" : "sparse_tensor";
      }
      message.skip();
    }
    return "undefined";
  }

  ValueInfoProto value_info(Message message) {
    ValueInfoProto value;
    while (message.next()) {
      switch (message.tag()) {
        case 1:
          value.info.name = string_field(message);
          break;
        case 2:
          value.info.stored_type = type(message_field(message), value, 0);
          break;
        default:
          message.skip();
      }
    }
    return value;
  }

  AttributeProto attribute(Message message, int depth) {
    AttributeProto attribute;
    std::vector<std::int64_t> integers;
    std::vector<float> floats;
    std::vector<std::string> strings;
    std::int64_t declared = 0;
    while (message.next()) {
      switch (message.tag()) {
        case 1:
          attribute.name = string_field(message);
          break;
        case 2:
          attribute.value = float_field(message);
          break;
        case 3:
          attribute.value = integer_field(message);
          break;
        case 4:
          attribute.value = string_field(message);
          break;
        case 5:
          attribute.value = read_tensor(message_field(message), file_);
          break;
        case 6:
          attribute.value = std::make_shared<const GraphProto>(graph(message_field(message), depth + 1));
          break;
        case 7:
          append_field(message, floats);
          break;
        case 8:
          append_field(message, integers);
          break;
        case 9:
          strings.push_back(string_field(message));
          break;
        case 14:
          type(message_field(message), attribute.value.emplace<ValueInfoProto>(), 0);
          break;
        case 20:
          declared = integer_field(message);
          break;
        case 21:
          attribute.reference = string_field(message);
          break;
        default:
          message.skip();
      }
    }
    // A writer that follows proto3 leaves out a value that is zero or empty.
    const bool is_absent = attribute.value.index() == 0;
    if (declared == 1 && is_absent) attribute.value = 0.0F;
    if (declared == 2 && is_absent) attribute.value = std::int64_t{0};
    if (declared == 3 && is_absent) attribute.value = std::string();
    if (declared == 6 || !floats.empty()) attribute.value = std::move(floats);
    if (declared == 7 || !integers.empty()) attribute.value = std::move(integers);
    if (declared == 8 || !strings.empty()) attribute.value = std::move(strings);
    return attribute;
  }

  NodeProto node(Message message, int depth) {
    NodeProto node;
    while (message.next()) {
      switch (message.tag()) {
        case 1:
          node.inputs.push_back(string_field(message));
          break;
        case 2:
          node.outputs.push_back(string_field(message));
          break;
        case 3:
          node.name = string_field(message);
          break;
        case 4:
          node.type = string_field(message);
          break;
        case 5:
          node.attributes.push_back(attribute(message_field(message), depth));
          break;
        case 7:
          node.domain = domain_field(message);
          break;
        case 8:
          node.overload = string_field(message);
          break;
        default:
          message.skip();
      }
    }
    return node;
  }

  GraphProto graph(Message message, int depth) {
    check_depth(depth);
    GraphProto graph;
    while (message.next()) {
      switch (message.tag()) {
        case 1:
          graph.nodes.push_back(node(message_field(message), depth));
          break;
        case 5:
          graph.initializers.push_back(read_tensor(message_field(message), file_));
          break;
        case 11:
          graph.inputs.push_back(value_info(message_field(message)));
          break;
        case 12:
          graph.outputs.push_back(value_info(message_field(message)));
          break;
        default:
          message.skip();
      }
    }
    return graph;
  }

  FunctionProto function(Message message) {
    FunctionProto function;
    while (message.next()) {
      switch (message.tag()) {
        case 1:
          function.name = string_field(message);
          break;
        case 4:
          function.inputs.push_back(string_field(message));
          break;
        case 5:
          function.outputs.push_back(string_field(message));
          break;
        case 7:
          function.nodes.push_back(node(message_field(message), 0));
          break;
        case 9:
          read_opset(message_field(message), function.opsets);
          break;
        case 10:
          function.domain = domain_field(message);
          break;
        case 11:
          function.defaults.push_back(attribute(message_field(message), 0));
          break;
        case 13:
          function.overload = string_field(message);
          break;
        default:
          message.skip();
      }
    }
    return function;
  }

  detail::io::Source file_;
};

}  // namespace

ModelProto read_model(const detail::io::Source& source) {
  try {
    return Reader(source).model();
  } catch (const protozero::exception& error) {
    detail::io::fail_load(source.path(), "it is damaged, or not an ONNX model: {}", error.what());
  }
}

}  // namespace kiln::onnx
