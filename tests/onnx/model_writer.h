// Writing small ONNX files for tests:
//
//   const auto graph = GraphWriter()
//                          .input("x", DType::f32, {"batch", 3})
//                          .initializer("w", ones({3, 2}))
//                          .node("MatMul", {"x", "w"}, {"h"})
//                          .node("Softmax", {"h"}, {"y"}, {{"axis", 1}})
//                          .output("y");
//   ModelWriter(graph).write(path);
#pragma once

#include <kiln/kiln.h>

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <fstream>
#include <map>
#include <optional>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <utility>
#include <vector>

namespace kiln::onnx_test {

/// Any protobuf message. The fields have the numbers that onnx.proto gives them.
struct Proto {
  Proto& integer(std::uint32_t field, std::int64_t value) {
    protozero::pbf_writer(bytes).add_int64(field, value);
    return *this;
  }
  Proto& number(std::uint32_t field, float value) {
    protozero::pbf_writer(bytes).add_float(field, value);
    return *this;
  }
  Proto& text(std::uint32_t field, const std::string& value) {
    protozero::pbf_writer(bytes).add_string(field, value);
    return *this;
  }
  Proto& texts(std::uint32_t field, const std::vector<std::string>& values) {
    for (const std::string& value : values) text(field, value);
    return *this;
  }
  Proto& message(std::uint32_t field, const Proto& value) { return text(field, value.bytes); }

  std::string bytes = {};
};

/// The dtype's number in `TensorProto.DataType`.
inline std::int64_t type_number(DType dtype) {
  using enum DType;
  const std::map<DType, int> numbers = {{f32, 1},  {u8, 2},   {i8, 3},      {u16, 4},   {i16, 5},
                                        {i32, 6},  {i64, 7},  {boolean, 9}, {f16, 10},  {f64, 11},
                                        {u32, 12}, {u64, 13}, {c64, 14},    {c128, 15}, {bf16, 16}};
  return numbers.at(dtype);
}

/// The elements as `raw_data` holds them.
inline std::string raw_bytes(const AnyTensor& x) {
  if (x.kind() == Complex) return raw_bytes(stack({real(x), imag(x)}, -1));
  if (x.size() == 0) return {};
  const std::int64_t size = x.byte_size() / x.size();
  const DType integer = size == 1 ? DType::u8 : size == 2 ? DType::u16 : size == 4 ? DType::u32 : DType::u64;
  const AnyTensor bits = x.kind() == Float ? AnyTensor(bit_cast<Int>(x.as<dynamic>(), integer)) : x.to(integer);
  std::string bytes;
  for (const std::uint64_t element : bits.to_vector<std::uint64_t>())
    bytes.append(reinterpret_cast<const char*>(&element), static_cast<std::size_t>(size));
  return bytes;
}

/// A `TensorProto` that still lacks its elements.
inline Proto tensor_header(const std::string& name, std::int64_t type, const std::vector<std::int64_t>& sizes) {
  Proto tensor;
  for (const std::int64_t size : sizes) tensor.integer(1, size);
  return tensor.integer(2, type).text(8, name);
}

inline Proto tensor_proto(const std::string& name, const AnyTensor& x) {
  const Shape shape = x.shape();
  return tensor_header(name, type_number(x.dtype()), {shape.begin(), shape.end()}).text(9, raw_bytes(x));
}

/// The size of an axis: a number, a name, or -1 for neither.
struct Size {
  Size(std::integral auto value) {
    if (std::cmp_greater_equal(value, 0)) proto.integer(1, static_cast<std::int64_t>(value));
  }
  Size(const char* name) { proto.text(2, name); }

  Proto proto;
};

/// A `TypeProto` of a tensor. Without sizes, its rank is open.
inline Proto tensor_type(std::int64_t type, const std::optional<std::vector<Size>>& sizes = {}) {
  Proto tensor = Proto().integer(1, type);
  if (sizes) {
    Proto shape;
    for (const Size& size : *sizes) shape.message(1, size.proto);
    tensor.message(2, shape);
  }
  return Proto().message(1, tensor);
}
inline Proto sequence_type(const Proto& element) { return Proto().message(4, Proto().message(1, element)); }
inline Proto optional_type(const Proto& element) { return Proto().message(9, Proto().message(1, element)); }

class GraphWriter;

/// `{"axis", 1}`, `{"alpha", 0.5}`, `{"mode", "edge"}`, `{"pads", {1, 1}}`, `{"value", x}` or `{"body", graph}`.
struct Attribute {
  Attribute(const std::string& name, std::integral auto value) {
    start(name, 2).integer(3, static_cast<std::int64_t>(value));
  }
  Attribute(const std::string& name, std::floating_point auto value) {
    start(name, 1).number(2, static_cast<float>(value));
  }
  Attribute(const std::string& name, const std::string& value) { start(name, 3).text(4, value); }
  Attribute(const std::string& name, std::initializer_list<std::int64_t> values)
      : Attribute(name, std::vector<std::int64_t>(values)) {}
  Attribute(const std::string& name, const std::vector<std::int64_t>& values) {
    start(name, 7);
    for (const std::int64_t value : values) proto.integer(8, value);
  }
  Attribute(const std::string& name, const std::vector<float>& values) {
    start(name, 6);
    for (const float value : values) proto.number(7, value);
  }
  Attribute(const std::string& name, const std::vector<std::string>& values) { start(name, 8).texts(9, values); }
  template <int Rank, Kind K>
  Attribute(const std::string& name, const Tensor<Rank, K>& value) : Attribute(name, AnyTensor(value)) {}
  Attribute(const std::string& name, const AnyTensor& value) { start(name, 4).message(5, tensor_proto("", value)); }
  Attribute(const std::string& name, const GraphWriter& graph);
  explicit Attribute(Proto message) : proto(std::move(message)) {}

  /// In the body of a function, an attribute that stands for one of the function's.
  static Attribute reference(const std::string& name, const std::string& target) {
    return Attribute(Proto().text(1, name).text(21, target));
  }

  Proto proto;

 private:
  Proto& start(const std::string& name, int type) { return proto.text(1, name).integer(20, type); }
};

/// A graph, the graph in an attribute, or the body of a function.
class GraphWriter {
 public:
  using Names = std::vector<std::string>;

  GraphWriter& input(const std::string& name, const Proto& type = {}) { return declare(11, inputs_, name, type); }
  GraphWriter& input(const std::string& name, DType dtype) { return input(name, tensor_type(type_number(dtype))); }
  GraphWriter& input(const std::string& name, DType dtype, const std::vector<Size>& sizes) {
    return input(name, tensor_type(type_number(dtype), sizes));
  }
  GraphWriter& output(const std::string& name, const Proto& type = {}) { return declare(12, outputs_, name, type); }
  GraphWriter& output(const std::string& name, DType dtype) { return output(name, tensor_type(type_number(dtype))); }
  GraphWriter& output(const std::string& name, DType dtype, const std::vector<Size>& sizes) {
    return output(name, tensor_type(type_number(dtype), sizes));
  }

  GraphWriter& initializer(const std::string& name, const AnyTensor& x) { return field(5, tensor_proto(name, x)); }
  GraphWriter& constant(const std::string& name, const AnyTensor& x) {
    return node("Constant", {}, {name}, {{"value", x}});
  }

  /// The domain comes before the type, unless it is the default: "com.microsoft.MatMulNBits".
  GraphWriter& node(const std::string& type, const Names& inputs, const Names& outputs,
                    const std::vector<Attribute>& attributes = {}, const std::string& name = {}) {
    const std::size_t dot = type.rfind('.');
    Proto& added = nodes_.emplace_back().texts(1, inputs).texts(2, outputs).text(3, name).text(4, type.substr(dot + 1));
    for (const Attribute& attribute : attributes) added.message(5, attribute.proto);
    if (dot != std::string::npos) added.text(7, type.substr(0, dot));
    return field(1, added);
  }

  /// Adds any field of `GraphProto`.
  GraphWriter& field(std::uint32_t number, const Proto& message) {
    proto_.message(number, message);
    return *this;
  }

  const Proto& proto() const { return proto_; }

  /// A `FunctionProto` with these inputs, nodes and outputs, which still lacks a name.
  Proto as_function() const {
    Proto function = Proto().texts(4, inputs_).texts(5, outputs_);
    for (const Proto& message : nodes_) function.message(7, message);
    return function;
  }

 private:
  GraphWriter& declare(std::uint32_t number, Names& names, const std::string& name, const Proto& type) {
    names.push_back(name);
    return field(number, Proto().text(1, name).message(2, type));
  }

  Proto proto_ = Proto().text(2, "graph");
  Names inputs_;
  Names outputs_;
  std::vector<Proto> nodes_;
};

inline Attribute::Attribute(const std::string& name, const GraphWriter& graph) {
  start(name, 5).message(6, graph.proto());
}

class ModelWriter {
 public:
  explicit ModelWriter(const GraphWriter& graph, std::int64_t version = 21, std::int64_t ir_version = 10)
      : version_(version) {
    proto.integer(1, ir_version).message(7, graph.proto());
    opset("", version);
  }

  ModelWriter& opset(const std::string& domain, std::int64_t version) {
    proto.message(8, Proto().text(1, domain).integer(2, version));
    return *this;
  }

  ModelWriter& metadata(const std::string& key, const std::string& value) {
    proto.message(14, Proto().text(1, key).text(2, value));
    return *this;
  }

  /// Nodes call it by the type "local.NAME".
  ModelWriter& function(const std::string& name, const GraphWriter& body, const std::vector<Attribute>& defaults = {}) {
    Proto added = body.as_function().text(1, name).text(10, "local").message(9, Proto().integer(2, version_));
    for (const Attribute& attribute : defaults) added.message(11, attribute.proto);
    proto.message(25, added);
    return opset("local", 1);
  }

  /// Returns the path.
  std::string write(const std::string& path) const {
    std::ofstream(path, std::ios::binary) << proto.bytes;
    return path;
  }

  Proto proto;

 private:
  std::int64_t version_;
};

}  // namespace kiln::onnx_test
