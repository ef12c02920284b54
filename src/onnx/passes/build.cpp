#include <algorithm>
#include <set>
#include <tuple>
#include <unordered_map>

#include "io/common/errors.h"
#include "kiln/native.h"
#include "onnx/format/limits.h"
#include "onnx/operators/table.h"
#include "onnx/passes/passes.h"

namespace kiln::onnx {
namespace {

using detail::io::in_quotes;

/// The names that the nodes of one graph, or of one call of a function, can use.
struct Scope {
  const Scope* outer = nullptr;
  const Opsets* opsets = nullptr;
  /// The attributes of the function that is being written out.
  const std::map<std::string_view, const AttributeProto*>* arguments = nullptr;
  /// What comes before the names of its values and nodes.
  std::string prefix = {};
  int depth = 0;
  std::unordered_map<std::string_view, ValueId> values = {};
};

class Builder {
 public:
  explicit Builder(const ModelProto& file) : file_(file) {
    for (const FunctionProto& function : file.functions)
      functions_[{function.domain, function.name, function.overload}] = &function;
  }

  Model model() {
    const auto opset = file_.opsets.find("");
    if (opset != file_.opsets.end() && opset->second > latest_opset)
      refuse("it has opset {}, and the latest that Kiln knows is {}", opset->second, latest_opset);
    model_.graph = graph(file_.graph, {.opsets = &file_.opsets});
    if (!lacking_.empty()) {
      std::string list;
      for (const std::string& item : lacking_) list += (list.empty() ? "" : ", ") + item;
      refuse("it needs what Kiln does not support: {}", list);
    }
    for (const auto& [id, tensor] : unread_) model_.values[id].stored = Value(tensor->read(), tensor->type);
    return std::move(model_);
  }

 private:
  template <class... Args>
  [[noreturn]] void refuse(detail::io::Cause<Args...> cause, const Args&... args) const {
    detail::io::fail_load(file_.path, cause, args...);
  }

  ValueId define(Scope& scope, const std::string& name) {
    if (model_.values.size() >= max_nodes) refuse("it has more than {} values", max_nodes);
    const ValueId id = model_.add_value({.name = scope.prefix + name});
    if (!scope.values.emplace(name, id).second) refuse("the value {} is defined twice", in_quotes(name));
    return id;
  }

  ValueId find(const Scope& innermost, const std::string& name) const {
    if (name.empty()) return no_value;
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->values.find(name); found != scope->values.end()) return found->second;
    }
    refuse("nothing defines the value {}", in_quotes(name));
  }

  bool can_hold(const TensorProto& tensor) {
    if (!holding_dtype(tensor.type)) lacking_.insert(fmt::format("tensor({})", to_string(tensor.type)));
    return holding_dtype(tensor.type).has_value();
  }

  void store(ValueId id, const TensorProto& tensor, ValueRecord::Role role) {
    model_.values[id].role = role;
    if (can_hold(tensor)) unread_.emplace_back(id, &tensor);
  }

  Graph graph(const GraphProto& proto, Scope scope) {
    Graph result;
    for (const ValueInfoProto& input : proto.inputs) {
      if (!input.is_supported) lacking_.insert(input.info.stored_type);
      result.inputs.push_back(define(scope, input.info.name));
    }
    for (const TensorProto& tensor : proto.initializers) {
      const auto input = scope.values.find(tensor.name);
      const bool is_default =
          input != scope.values.end() && model_.values[input->second].role == ValueRecord::Role::computed;
      store(is_default ? input->second : define(scope, tensor.name), tensor, ValueRecord::Role::buffer);
    }
    // Before version 4 each initializer had to be listed as an input.
    if (file_.ir_version < 4)
      std::erase_if(result.inputs, [&](ValueId id) { return model_.values[id].role != ValueRecord::Role::computed; });
    add_nodes(proto.nodes, scope, result.nodes);
    for (const ValueInfoProto& output : proto.outputs) {
      if (!output.is_supported) lacking_.insert(output.info.stored_type);
      result.outputs.push_back(find(scope, output.info.name));
      result.output_types.push_back(output.type);
      Integers& sizes = result.output_shapes.emplace_back();
      if (output.info.shape) {
        for (const OnnxSize& size : *output.info.shape) sizes.push_back(size.value.value_or(0));
      }
      if (result.outputs.back() == no_value) refuse("an output of a graph has no value");
    }
    sort(result.nodes);
    return result;
  }

  void add_nodes(const std::vector<NodeProto>& protos, Scope& scope, std::vector<Node>& nodes) {
    if (scope.depth > max_nesting)
      refuse("its graphs and functions are nested more than {} deep, or a function calls itself", max_nesting);
    for (const NodeProto& proto : protos) {
      if (++node_count_ > max_nodes) refuse("it has more than {} nodes", max_nodes);
      for (const std::string& name : proto.outputs) {
        if (!name.empty()) define(scope, name);
      }
    }
    for (const NodeProto& proto : protos) {
      const auto function = functions_.find({proto.domain, proto.type, proto.overload});
      if (function != functions_.end()) {
        write_out(*function->second, proto, scope, nodes);
      } else if (proto.domain.empty() && proto.type == "Constant") {
        add_constant(proto, scope);
      } else {
        nodes.push_back(node(proto, scope));
      }
    }
  }

  /// Null if the attribute stands for one that the call of its function does not give.
  static const AttributeProto* resolved(const AttributeProto& attribute, const Scope& scope) {
    if (attribute.reference.empty()) return &attribute;
    if (scope.arguments == nullptr) return nullptr;
    const auto found = scope.arguments->find(attribute.reference);
    return found != scope.arguments->end() ? found->second : nullptr;
  }

  void add_constant(const NodeProto& proto, const Scope& scope) {
    const AttributeProto* attribute = proto.attributes.size() == 1 ? resolved(proto.attributes[0], scope) : nullptr;
    if (attribute == nullptr || proto.outputs.size() != 1 || proto.outputs[0].empty())
      refuse("the Constant {} must have one attribute and one output", in_quotes(proto.name));
    const ValueId id = find(scope, proto.outputs[0]);
    const auto set = [&]<class T>(std::span<const T> elements, const Shape& shape) {
      const AnyTensor tensor = detail::uninitialized(shape, dtype_of<T>);
      std::ranges::copy(elements, tensor.buffer<T>().begin());
      model_.values[id].role = ValueRecord::Role::constant;
      model_.values[id].stored = tensor;
    };
    std::visit(
        [&]<class T>(const T& value) {
          if constexpr (std::is_same_v<T, TensorProto>) {
            store(id, value, ValueRecord::Role::constant);
          } else if constexpr (std::is_arithmetic_v<T>) {
            set(std::span<const T>(&value, 1), {});
          } else if constexpr (detail::OneOf<T, Integers, std::vector<float>>) {
            set(std::span(value), {value.size()});
          } else {
            lacking_.insert("Constant with the attribute " + in_quotes(proto.attributes[0].name));
          }
        },
        attribute->value);
  }

  Node node(const NodeProto& proto, const Scope& scope) {
    Node result{.name = proto.name.empty() ? std::string() : scope.prefix + proto.name,
                .type = proto.domain.empty() ? proto.type : proto.domain + "." + proto.type};
    for (const std::string& name : proto.inputs) result.inputs.push_back(find(scope, name));
    for (const std::string& name : proto.outputs) result.outputs.push_back(find(scope, name));
    for (const Opsets* opsets : {&file_.opsets, scope.opsets}) {
      if (const auto found = opsets->find(proto.domain); found != opsets->end()) result.opset = found->second;
    }
    if (!result.type.starts_with("kiln.")) result.op = find_operator(result.type, result.opset);
    for (const AttributeProto& written : proto.attributes) {
      if (const AttributeProto* attribute = resolved(written, scope))
        add_attribute(result, written.name, *attribute, scope);
    }
    if (std::string refusal = refusal_of(result); !refusal.empty()) lacking_.insert(std::move(refusal));
    return result;
  }

  void add_attribute(Node& owner, const std::string& name, const AttributeProto& attribute, const Scope& scope) {
    std::visit(
        [&]<class T>(const T& value) {
          if constexpr (std::is_same_v<T, std::shared_ptr<const GraphProto>>) {
            owner.graphs.push_back(
                graph(*value, {&scope, scope.opsets, scope.arguments, scope.prefix, scope.depth + 1}));
            owner.graphs.back().name = name;
          } else if constexpr (std::is_same_v<T, TensorProto>) {
            if (can_hold(value)) owner.attributes.set(name, Value(value.read(), value.type));
          } else if constexpr (detail::OneOf<T, std::monostate, ValueInfoProto>) {
            owner.attributes.set(name, Value());
          } else {
            owner.attributes.set(name, value);
          }
        },
        attribute.value);
  }

  void write_out(const FunctionProto& function, const NodeProto& call, const Scope& caller, std::vector<Node>& nodes) {
    if (call.inputs.size() > function.inputs.size() || call.outputs.size() > function.outputs.size())
      refuse("a call of the function {} has too many inputs or outputs", in_quotes(function.name));
    std::map<std::string_view, const AttributeProto*> arguments;
    for (const AttributeProto& attribute : function.defaults) arguments[attribute.name] = &attribute;
    for (const AttributeProto& written : call.attributes) {
      if (const AttributeProto* attribute = resolved(written, caller)) arguments[written.name] = attribute;
    }
    Scope scope{.opsets = &function.opsets,
                .arguments = &arguments,
                .prefix = caller.prefix + (call.name.empty() ? function.name : call.name) + "/",
                .depth = caller.depth + 1};
    for (std::size_t i = 0; i < function.inputs.size(); ++i)
      scope.values[function.inputs[i]] = i < call.inputs.size() ? find(caller, call.inputs[i]) : no_value;
    add_nodes(function.nodes, scope, nodes);
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].empty()) continue;
      nodes.push_back({.type = "Identity",
                       .opset = latest_opset,
                       .op = find_operator("Identity", latest_opset),
                       .inputs = {find(scope, function.outputs[i])},
                       .outputs = {find(caller, call.outputs[i])}});
    }
  }

  /// Keeps the order of the file wherever that is valid.
  void sort(std::vector<Node>& nodes) const {
    std::unordered_map<ValueId, std::size_t> producers;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      for (const ValueId id : nodes[i].outputs) producers[id] = i;
    }
    std::vector<std::vector<std::size_t>> readers(nodes.size());
    std::vector<std::size_t> waits(nodes.size());
    std::set<std::size_t> ready;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      for_each_read(nodes[i], [&](ValueId id) {
        const auto producer = producers.find(id);
        if (producer == producers.end()) return;
        readers[producer->second].push_back(i);
        ++waits[i];
      });
      if (waits[i] == 0) ready.insert(i);
    }
    std::vector<Node> sorted;
    while (!ready.empty()) {
      const std::size_t next = ready.extract(ready.begin()).value();
      sorted.push_back(std::move(nodes[next]));
      for (const std::size_t reader : readers[next]) {
        if (--waits[reader] == 0) ready.insert(reader);
      }
    }
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      if (waits[i] > 0) refuse("its graph has a cycle, which {} depends on", describe(model_, nodes[i]));
    }
    nodes = std::move(sorted);
  }

  const ModelProto& file_;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionProto*> functions_;
  Model model_;
  std::size_t node_count_ = 0;
  std::set<std::string> lacking_;
  /// No weight is read until the graph has been found valid.
  std::vector<std::pair<ValueId, const TensorProto*>> unread_;
};

}  // namespace

Model build(const ModelProto& file) { return Builder(file).model(); }

}  // namespace kiln::onnx
