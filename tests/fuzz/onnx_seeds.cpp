// Usage: onnx_seeds FOLDER
//
// Writes the seeds of the fuzz target onnx.
#include <iostream>
#include <sstream>

#include "onnx/model_writer.h"
#include "onnx/operators/table.h"

namespace {

using namespace kiln;
using namespace kiln::onnx_test;

AnyTensor indices(const std::vector<std::int64_t>& values) { return to_tensor(values); }

/// Each way to store a tensor.
ModelWriter tensors_model() {
  GraphWriter graph;
  for (std::int64_t type = 17; type <= 28; ++type) {
    const std::string name = std::to_string(type);
    graph.field(5, tensor_header(name, type, {1}).integer(5, 3)).output(name);
  }
  const auto entry = [](const char* key, const char* value) { return Proto().text(1, key).text(2, value); };
  const Proto values = tensor_header("sparse", 11, {1}).text(10, std::string(8, '\1'));
  const Proto sparse =
      Proto().message(1, values).message(2, tensor_header("", 7, {1, 2}).text(7, "\1\2")).integer(3, 2).integer(3, 3);
  return ModelWriter(graph.initializer("raw", ones({2, 2}))
                         .field(5, tensor_header("floats", 1, {2}).number(4, 1).number(4, 2))
                         .field(5, tensor_header("six bits", 27, {4}).text(9, "abc"))
                         .field(5, tensor_header("external", 3, {2, 4})
                                       .integer(14, 1)
                                       .message(13, entry("location", "data"))
                                       .message(13, entry("offset", "16"))
                                       .message(13, entry("length", "8")))
                         .field(15, sparse)
                         .node("Constant", {}, {"list"}, {{"value_floats", std::vector<float>{1, 2}}})
                         .output("sparse"))
      .metadata("key", "value");
}

ModelWriter control_flow_model() {
  const auto branch = GraphWriter().initializer("w", ones({2})).node("Add", {"w", "a"}, {"r"}).output("r");
  const auto function = GraphWriter()
                            .input("a")
                            .input("go")
                            .node("If", {"go"}, {"h"}, {{"then_branch", branch}, {"else_branch", branch}})
                            .node("Softmax", {"h"}, {"b"}, {Attribute::reference("axis", "along")})
                            .output("b");
  const auto body = GraphWriter()
                        .input("i")
                        .input("more")
                        .input("state")
                        .node("local.F", {"state", "more"}, {"next"}, {{"along", 0}})
                        .output("more")
                        .output("next", DType::f32, {2});
  const auto graph = GraphWriter()
                         .input("x", DType::f32, {"n"})
                         .input("s", optional_type(sequence_type(tensor_type(7))))
                         .node("Constant", {}, {"count"}, {{"value_int", 3}})
                         .node("Loop", {"count", "", "x"}, {"y"}, {{"body", body}})
                         .output("y");
  return ModelWriter(graph).function("F", function, {{"along", -1}});
}

/// A norm, attention and GELU as exporters write them.
ModelWriter patterns_model() {
  const std::vector<Attribute> last_axis = {{"axes", {-1}}};
  GraphWriter graph = GraphWriter().input("x", DType::f32, {1, 2, "n", 4}).input("mask", DType::f32);
  for (const auto& [name, value] : {std::pair("half", 0.5), {"1", 1}, {"2", 2}, {"root", 1.4142135}, {"eps", 1e-5}})
    graph.constant(name, full({}, value));
  return ModelWriter(graph.initializer("w", ones({4}))
                         .node("ReduceMean", {"x"}, {"a"}, last_axis)
                         .node("Sub", {"x", "a"}, {"b"})
                         .node("Pow", {"b", "2"}, {"c"})
                         .node("ReduceMean", {"c"}, {"d"}, last_axis)
                         .node("Add", {"d", "eps"}, {"e"})
                         .node("Sqrt", {"e"}, {"f"})
                         .node("Div", {"b", "f"}, {"g"})
                         .node("Mul", {"g", "w"}, {"h"})
                         .node("Add", {"h", "w"}, {"i"})
                         .node("Transpose", {"i"}, {"j"}, {{"perm", {0, 1, 3, 2}}})
                         .node("MatMul", {"i", "j"}, {"k"})
                         .node("Div", {"k", "2"}, {"l"})
                         .node("Add", {"l", "mask"}, {"m"})
                         .node("Softmax", {"m"}, {"n"}, {{"axis", -1}})
                         .node("MatMul", {"n", "i"}, {"o"})
                         .node("Div", {"o", "root"}, {"p"})
                         .node("Erf", {"p"}, {"q"})
                         .node("Add", {"q", "1"}, {"r"})
                         .node("Mul", {"o", "r"}, {"s"})
                         .node("Mul", {"s", "half"}, {"y"})
                         .output("y"),
                     14);
}

ModelWriter quantized_model() {
  const auto graph = GraphWriter()
                         .input("x", DType::f32, {"n", 32})
                         .initializer("w", ones({32, 2}).to<Int>(DType::i8))
                         .initializer("scale", ones({2}))
                         .initializer("zero", zeros({2}).to<Int>(DType::i8))
                         .initializer("blocks", ones({2, 1, 16}).to<Int>(DType::u8))
                         .node("DequantizeLinear", {"w", "scale", "zero"}, {"a"}, {{"axis", 1}})
                         .node("MatMul", {"x", "a"}, {"y"})
                         .node("DynamicQuantizeLinear", {"x"}, {"b", "c", "d"})
                         .initializer("v", ones({32, 2}).to<Int>(DType::i8))
                         .node("MatMulInteger", {"b", "v", "d", "zero"}, {"e"})
                         .node("Cast", {"e"}, {"f"}, {{"to", 1}})
                         .node("Mul", {"c", "scale"}, {"g"})
                         .node("Mul", {"f", "g"}, {"z"})
                         .initializer("scales", ones({2}))
                         .node("com.microsoft.MatMulNBits", {"x", "blocks", "scales"}, {"u"},
                               {{"K", 32}, {"N", 2}, {"bits", 4}, {"block_size", 32}})
                         .output("y")
                         .output("z")
                         .output("u");
  return ModelWriter(graph).opset("com.microsoft", 1);
}

/// Nodes of one operator on constants, which are run at load. Each of its attributes is 1, if it is given any.
ModelWriter folded_model(const onnx::Operator& op, bool with_attributes) {
  std::vector<Attribute> attributes;
  std::istringstream names{std::string(with_attributes ? op.attributes : "")};
  for (std::string name; names >> name;) {
    const bool is_list = name == "axes" || name == "perm" || name == "split" || name == "starts" || name == "ends";
    attributes.push_back(is_list ? Attribute(name, {1, 0}) : Attribute(name, 1));
  }
  const std::string type(op.type);
  const auto graph = GraphWriter()
                         .constant("f", ones({2, 2}))
                         .constant("i", indices({1, 0}))
                         .constant("j", indices({2, -1}))
                         .constant("k", scalar(1))
                         .node(type, {"f"}, {"a"}, attributes)
                         .node(type, {"j"}, {"b"}, attributes)
                         .node(type, {"f", "i"}, {"c"}, attributes)
                         .node(type, {"j", "j"}, {"d"}, attributes)
                         .node(type, {"f", "i", "j"}, {"e"}, attributes)
                         .node(type, {"k", "k", "k"}, {"g"}, attributes)
                         .output("c");
  return ModelWriter(graph, op.since).opset("com.microsoft", 1);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: onnx_seeds FOLDER");
  const std::string folder = std::string(argv[1]) + '/';
  tensors_model().write(folder + "tensors");
  control_flow_model().write(folder + "control_flow");
  patterns_model().write(folder + "patterns");
  quantized_model().write(folder + "quantized");
  for (const onnx::Operator* op : onnx::all_operators()) {
    if (op->folding == onnx::Folding::never) continue;
    const std::string path = folder + std::string(op->type) + '-' + std::to_string(op->since);
    folded_model(*op, false).write(path);
    if (!op->attributes.empty()) folded_model(*op, true).write(path + "-attributes");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
