// The messages of onnx.proto, as far as Kiln uses them. Values still have names here, and no element has been read.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "kiln/onnx.h"
#include "onnx/format/element_type.h"

namespace kiln::onnx {

/// A dense or a sparse tensor.
struct TensorProto {
  std::string name = {};
  ElementType type = ElementType::undefined;
  std::vector<std::int64_t> sizes = {};
  std::uint64_t stored_bytes = 0;
  /// What Kiln lacks to hold it, if anything: "tensor(string)".
  std::string unsupported = {};
  /// Gives the elements on the CPU, in the type's holding dtype. Throws `FileError`.
  std::function<AnyTensor()> read = {};
};

struct ValueInfoProto {
  OnnxValueInfo info = {};
  ElementType type = ElementType::undefined;
  /// False for what Kiln cannot hold, such as a string, a map or a sequence of sequences.
  bool is_supported = true;
};

struct GraphProto;

struct AttributeProto {
  std::string name = {};
  /// In the body of a function, the name of the function's attribute that this stands for.
  std::string reference = {};
  /// It is empty for a list of tensors, graphs or types, which no supported operator has.
  std::variant<std::monostate, std::int64_t, float, std::string, std::vector<std::int64_t>, std::vector<float>,
               std::vector<std::string>, TensorProto, std::shared_ptr<const GraphProto>, ValueInfoProto>
      value = {};
  /// What a copy of it adds to a `DescriptionLimit`.
  std::uint64_t description_bytes = 0;
};

/// The tensor that a Constant makes of an attribute, if that is a number, a string or a list of either.
std::optional<TensorProto> tensor_of_list(const AttributeProto& attribute);

struct NodeProto {
  std::string name = {};
  /// The default domain is "", however the file spells it.
  std::string domain = {};
  std::string type = {};
  std::string overload = {};
  /// An empty name stands for one that is left out.
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
  std::vector<AttributeProto> attributes = {};
};

struct GraphProto {
  std::vector<NodeProto> nodes = {};
  std::vector<TensorProto> initializers = {};
  std::vector<ValueInfoProto> inputs = {};
  std::vector<ValueInfoProto> outputs = {};
};

/// The version of each domain's operators.
using Opsets = std::map<std::string, std::int64_t>;

struct FunctionProto {
  std::string domain = {};
  std::string name = {};
  std::string overload = {};
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
  std::vector<AttributeProto> defaults = {};
  std::vector<NodeProto> nodes = {};
  Opsets opsets = {};
  /// What a call of it adds to a `DescriptionLimit`.
  std::uint64_t description_bytes = 0;
};

struct ModelProto {
  std::string path = {};
  std::uint64_t file_size = 0;
  std::int64_t ir_version = 0;
  std::string producer = {};
  Opsets opsets = {};
  Metadata metadata = {};
  GraphProto graph = {};
  std::vector<FunctionProto> functions = {};
  /// The locations of external data, as the file gives them.
  std::set<std::string> locations = {};
};

}  // namespace kiln::onnx
