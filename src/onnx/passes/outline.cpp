#include "onnx/passes/outline.h"

#include <algorithm>
#include <tuple>

#include "io/common/errors.h"
#include "onnx/format/limits.h"
#include "onnx/operators/table.h"
#include "onnx/passes/order.h"

namespace kiln::onnx {
namespace {

class Outliner {
 public:
  explicit Outliner(const ModelProto& file)
      : file_(file), limit_(file.path, file.file_size, "its graph, with each call of a function written out,") {
    check_opset(file.opsets);
    for (const FunctionProto& function : file.functions) {
      if (!functions_.emplace(FunctionKey(function.domain, function.name, function.overload), &function).second)
        refuse("the function {} is defined twice", detail::io::in_quotes(function.name));
    }
  }

  Outline outline() && {
    result_.model.graph = graph(file_.graph, {.opsets = &file_.opsets});
    return std::move(result_);
  }

 private:
  using FunctionKey = std::tuple<std::string_view, std::string_view, std::string_view>;
  struct Scope;

  /// An attribute, with the scope that it is written in. A graph that is passed to a function uses the caller's names.
  struct Argument {
    const AttributeProto* attribute = nullptr;
    const Scope* scope = nullptr;
  };

  /// The names that the nodes of one graph, or of one call of a function, can use.
  struct Scope {
    const Scope* outer = nullptr;
    const Opsets* opsets = nullptr;
    /// The attributes of the function that is being written out.
    const std::map<std::string_view, Argument>* arguments = nullptr;
    /// What comes before the names of its values and nodes.
    std::string_view prefix = {};
    int depth = 0;
    /// A hash table could be made slow by a choice of names.
    std::map<std::string_view, ValueId> values = {};
  };

  template <class... Args>
  [[noreturn]] void refuse(detail::io::Cause<Args...> cause, const Args&... args) const {
    detail::io::fail_load(file_.path, cause, args...);
  }

  void lack(std::string what) {
    constexpr std::size_t longest = 300;
    if (what.size() > longest) what = detail::io::escaped(std::string_view(what).substr(0, longest)) + "...";
    result_.unsupported.insert(std::move(what));
  }

  void check_opset(const Opsets& opsets) {
    if (const auto opset = opsets.find(""); opset != opsets.end() && opset->second > latest_opset)
      lack(fmt::format("opset {} (the latest is {})", opset->second, latest_opset));
  }

  void count(const std::string& type, bool is_supported) {
    OnnxOperatorInfo& info = result_.operators[type];
    if (info.count++ == 0) info.type = type;
    if (!is_supported) info.is_supported = false;
  }

  std::string prefixed(const Scope& scope, const std::string& name) {
    limit_.add(scope.prefix.size());
    return std::string(scope.prefix) + name;
  }

  ValueId define(Scope& scope, const std::string& name) {
    limit_.add(sizeof(ValueRecord));
    const ValueId id = result_.model.add_value({.name = prefixed(scope, name)});
    if (!scope.values.emplace(name, id).second) refuse("the value {} is defined twice", detail::io::in_quotes(name));
    return id;
  }

  ValueId find(const Scope& innermost, const std::string& name) const {
    if (name.empty()) return no_value;
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->values.find(name); found != scope->values.end()) return found->second;
    }
    refuse("nothing defines the value {}", detail::io::in_quotes(name));
  }

  bool is_stored(ValueId id) const { return result_.model.values[id].role != ValueRecord::Role::computed; }

  void store(ValueId id, const TensorProto& tensor, ValueRecord::Role role) {
    if (!tensor.unsupported.empty()) lack(tensor.unsupported);
    result_.model.values[id].role = role;
    result_.tensors.emplace_back(id, &tensor);
  }

  Graph graph(const GraphProto& proto, Scope scope) {
    Graph result;
    for (const ValueInfoProto& input : proto.inputs) {
      if (!input.is_supported) lack(input.info.stored_type);
      result.inputs.push_back(define(scope, input.info.name));
      result.input_ranks.push_back(input.info.shape ? input.info.shape->size() : 0);
    }
    for (const TensorProto& tensor : proto.initializers) {
      const auto input = scope.values.find(tensor.name);
      const bool is_default = input != scope.values.end() && !is_stored(input->second);
      store(is_default ? input->second : define(scope, tensor.name), tensor, ValueRecord::Role::buffer);
    }
    // Before version 4 each initializer had to be listed as an input.
    if (file_.ir_version < 4) std::erase_if(result.inputs, [&](ValueId id) { return is_stored(id); });
    add_nodes(proto.nodes, scope, result.nodes);
    for (const ValueInfoProto& output : proto.outputs) {
      if (!output.is_supported) lack(output.info.stored_type);
      result.outputs.push_back(find(scope, output.info.name));
      result.output_types.push_back(output.type);
      Integers& sizes = result.output_shapes.emplace_back();
      if (output.info.shape) {
        for (const OnnxSize& size : *output.info.shape) sizes.push_back(size.value.value_or(0));
      }
      if (result.outputs.back() == no_value) refuse("an output of a graph has no value");
    }
    if (const Node* stuck = sort_topologically(result.nodes))
      refuse("its graph has a cycle, which {} depends on", describe(result_.model, *stuck));
    return result;
  }

  void add_nodes(const std::vector<NodeProto>& protos, Scope& scope, std::vector<Node>& nodes) {
    if (scope.depth > max_nesting)
      refuse("its graphs and functions are nested more than {} deep, or a function calls itself", max_nesting);
    for (const NodeProto& proto : protos) {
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

  /// It has no attribute if `written` stands for one that the call of its function does not give.
  Argument resolved(const AttributeProto& written, const Scope& scope) {
    if (written.reference.empty()) return {&written, &scope};
    if (scope.arguments == nullptr)
      refuse("the attribute {} refers to another, outside any function", detail::io::in_quotes(written.name));
    const auto found = scope.arguments->find(written.reference);
    if (found == scope.arguments->end()) return {};
    limit_.add(found->second.attribute->description_bytes);
    return found->second;
  }

  void add_constant(const NodeProto& proto, const Scope& scope) {
    std::vector<const AttributeProto*> given;
    for (const AttributeProto& written : proto.attributes) {
      if (const AttributeProto* attribute = resolved(written, scope).attribute) given.push_back(attribute);
    }
    if (given.size() != 1 || proto.outputs.size() != 1 || proto.outputs[0].empty())
      refuse("the Constant {} must have one attribute and one output", detail::io::in_quotes(proto.name));
    const TensorProto* tensor = constant_of(*given[0]);
    if (tensor == nullptr) refuse("the Constant {} has no value", detail::io::in_quotes(proto.name));
    count("Constant", tensor->unsupported.empty());
    store(find(scope, proto.outputs[0]), *tensor, ValueRecord::Role::constant);
  }

  /// Null if the attribute is no tensor, number, string or list.
  const TensorProto* constant_of(const AttributeProto& attribute) {
    if (const auto* tensor = std::get_if<TensorProto>(&attribute.value)) return tensor;
    std::optional<TensorProto> tensor = tensor_of_list(attribute);
    if (!tensor) return nullptr;
    return &result_.listed_constants.try_emplace(&attribute, std::move(*tensor)).first->second;
  }

  Node node(const NodeProto& proto, const Scope& scope) {
    Node result{.name = proto.name.empty() ? std::string() : prefixed(scope, proto.name),
                .type = proto.domain.empty() ? proto.type : proto.domain + "." + proto.type};
    for (const std::string& name : proto.inputs) result.inputs.push_back(find(scope, name));
    for (const std::string& name : proto.outputs) result.outputs.push_back(find(scope, name));
    for (const Opsets* opsets : {&file_.opsets, scope.opsets}) {
      if (const auto found = opsets->find(proto.domain); found != opsets->end()) result.opset = found->second;
    }
    if (proto.type.empty()) refuse("{} has no operator", describe(result_.model, result));
    // Only Kiln's own passes may use the operators of its domain, which do not check all that they are given.
    if (!result.type.starts_with("kiln.")) result.op = find_operator(result.type, result.opset);
    if (result.op != nullptr && proto.attributes.size() > max_attributes)
      refuse("{} has more than {} attributes", describe(result_.model, result), max_attributes);

    bool is_supported = true;
    for (const AttributeProto& written : proto.attributes) {
      const Argument argument = resolved(written, scope);
      if (argument.attribute != nullptr && !add_attribute(result, written.name, argument, scope.depth))
        is_supported = false;
    }
    std::string refusal = result.op == nullptr && result.type.starts_with("kiln.") ? detail::io::escaped(result.type)
                                                                                   : refusal_of(result);
    count(result.type, is_supported && refusal.empty());
    if (!refusal.empty()) lack(std::move(refusal));
    return result;
  }

  /// Returns false if it is a tensor that Kiln cannot hold.
  bool add_attribute(Node& owner, const std::string& name, const Argument& argument, int depth) {
    return std::visit(
        [&]<class T>(const T& value) {
          if constexpr (std::is_same_v<T, std::shared_ptr<const GraphProto>>) {
            const Scope& outer = *argument.scope;
            owner.graphs.push_back(graph(*value, {&outer, outer.opsets, outer.arguments, outer.prefix, depth + 1}));
            owner.graphs.back().name = name;
          } else if constexpr (std::is_same_v<T, TensorProto>) {
            if (!value.unsupported.empty()) lack(value.unsupported);
            if (value.unsupported.empty() && owner.op != nullptr) owner.attributes.set(name, tensors_.read(value));
            return value.unsupported.empty();
          } else if constexpr (detail::OneOf<T, std::monostate, ValueInfoProto>) {
            if (owner.op != nullptr) owner.attributes.set(name, Value());
          } else {
            if (owner.op != nullptr) owner.attributes.set(name, value);
          }
          return true;
        },
        argument.attribute->value);
  }

  void write_out(const FunctionProto& function, const NodeProto& call, const Scope& caller, std::vector<Node>& nodes) {
    if (call.inputs.size() > function.inputs.size() || call.outputs.size() > function.outputs.size())
      refuse("a call of the function {} has too many inputs or outputs", detail::io::in_quotes(function.name));
    limit_.add(function.description_bytes + call.outputs.size() * sizeof(Node));
    check_opset(function.opsets);
    const std::string prefix = prefixed(caller, (call.name.empty() ? function.name : call.name) + "/");
    std::map<std::string_view, Argument> arguments;
    Scope scope{.opsets = &function.opsets, .arguments = &arguments, .prefix = prefix, .depth = caller.depth + 1};
    for (const AttributeProto& attribute : function.defaults) arguments[attribute.name] = {&attribute, &scope};
    for (const AttributeProto& written : call.attributes) {
      if (const Argument argument = resolved(written, caller); argument.attribute != nullptr)
        arguments[written.name] = argument;
    }
    for (std::size_t i = 0; i < function.inputs.size(); ++i)
      scope.values[function.inputs[i]] = i < call.inputs.size() ? find(caller, call.inputs[i]) : no_value;
    add_nodes(function.nodes, scope, nodes);
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].empty()) continue;
      const ValueId id = find(scope, function.outputs[i]);
      if (id == no_value) refuse("an output of the function {} has no value", detail::io::in_quotes(function.name));
      nodes.push_back({.type = "Identity",
                       .opset = latest_opset,
                       .op = find_operator("Identity", latest_opset),
                       .inputs = {id},
                       .outputs = {find(caller, call.outputs[i])}});
    }
  }

  const ModelProto& file_;
  DescriptionLimit limit_;
  std::map<FunctionKey, const FunctionProto*> functions_;
  SharedTensors tensors_;
  Outline result_;
};

}  // namespace

Value SharedTensors::read(const TensorProto& tensor) {
  AnyTensor& first = tensors_[&tensor];
  // A clone shares the memory until it is written.
  if (first.has_value()) return {first.clone(), tensor.type};
  first = tensor.read();
  return {first, tensor.type};
}

Outline outline_of(const ModelProto& file) { return Outliner(file).outline(); }

void number_repeated_names(const std::vector<std::string*>& names) {
  std::map<std::string, std::size_t> counts;
  for (const std::string* name : names) counts[*name] = 0;
  for (std::string* name : names) {
    std::size_t& count = counts[*name];
    if (++count == 1) continue;
    while (counts.contains(fmt::format("{}#{}", *name, count))) ++count;
    *name += fmt::format("#{}", count);
  }
}

}  // namespace kiln::onnx
