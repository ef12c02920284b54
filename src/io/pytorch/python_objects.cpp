#include "io/pytorch/python_objects.h"

#include <map>

namespace kiln::detail::io {
namespace {

/// The dictionaries of attributes in a call's state. That is one such dictionary or, for a class with `__slots__`, a
/// pair whose first may be None. Empty for any other state.
std::vector<const pickle::Object*> attribute_dictionaries(const pickle::Object& call) {
  using pickle::Type;
  // A module from torch.fx is rebuilt from its attributes and its source text.
  const bool is_traced = call.calls("torch.fx.graph_module.reduce_graph_module") && call.arguments > 0;
  const pickle::Object* state = is_traced ? call.items[0] : call.state;
  if (state == nullptr) return {};
  if (state->type == Type::dict) return {state};
  if (state->type != Type::tuple || state->items.size() != 2 || state->items[1]->type != Type::dict) return {};
  if (state->items[0]->type == Type::none) return {state->items[1]};
  return state->items[0]->type == Type::dict ? state->items : std::vector<const pickle::Object*>();
}

/// A number is pickled anew wherever it occurs.
bool is_same_object(const pickle::Object& a, const pickle::Object& b) {
  using enum pickle::Type;
  const bool is_number = a.type == boolean || a.type == integer || a.type == real;
  return &a == &b || (is_number && a.type == b.type && a.integer == b.integer && a.real == b.real);
}

}  // namespace

const pickle::Object* PythonInstance::attribute(std::string_view name) const {
  for (std::size_t i = 0; i < attribute_pairs.size(); i += 2) {
    if (attribute_pairs[i]->text == name) return attribute_pairs[i + 1];
  }
  return nullptr;
}

std::size_t python_instance_size(const pickle::Object& call) {
  std::size_t size = call.items.size();
  for (const pickle::Object* dictionary : attribute_dictionaries(call)) size += dictionary->items.size();
  return size;
}

PythonInstance python_instance(const pickle::Object& call) {
  PythonInstance instance = {.arguments = PythonItems(call.items).first(call.arguments),
                             .item_pairs = PythonItems(call.items).subspan(call.arguments),
                             .content = call.appended};
  // The first two arguments of this one are the class and its base.
  if (call.calls("copyreg._reconstructor") && call.arguments == 3) instance.arguments = instance.arguments.last(1);

  // Older versions of PyTorch save a tensor from a TPU as a NumPy array, followed by its dtype and device.
  if (call.calls("torch._utils._rebuild_device_tensor_from_numpy") && call.arguments > 0)
    return {.content = call.items[0]};

  // torch.compile wraps a module in another, which is rebuilt from it and from the compiler's settings.
  if (call.calls("torch._dynamo.eval_frame.OptimizedModule") && call.arguments > 0) {
    static const pickle::Object name = {.type = pickle::Type::text, .text = "_orig_mod"};
    return {.attribute_pairs = {&name, call.items[0]}};
  }

  // Some subclasses of dict, such as EasyDict, set each item as an attribute too. A string is then pickled only once.
  std::map<const pickle::Object*, const pickle::Object*> items;
  for (std::size_t i = 0; i < instance.item_pairs.size(); i += 2) {
    items.emplace(instance.item_pairs[i], instance.item_pairs[i + 1]);
  }
  const std::vector<const pickle::Object*> dictionaries = attribute_dictionaries(call);
  for (const pickle::Object* dictionary : dictionaries) {
    const auto& pairs = dictionary->items;
    for (std::size_t i = 0; i < pairs.size(); i += 2) {
      const auto item = items.find(pairs[i]);
      if (item != items.end() && is_same_object(*item->second, *pairs[i + 1])) continue;
      instance.attribute_pairs.insert(instance.attribute_pairs.end(), {pairs[i], pairs[i + 1]});
    }
  }
  if (instance.content == nullptr && dictionaries.empty()) instance.content = call.state;

  // OmegaConf wraps each container and value of a configuration in a node, with its type and its parent.
  if (call.text.starts_with("omegaconf.")) {
    for (const char* name : {"_content", "_val"}) {
      if (const pickle::Object* content = instance.attribute(name)) return {.content = content};
    }
  }
  return instance;
}

std::optional<TorchModule> torch_module(const PythonInstance& instance) {
  TorchModule module = {
      instance.attribute("_parameters"), instance.attribute("_buffers"), instance.attribute("_modules"), {}};
  if (module.parameters == nullptr || module.buffers == nullptr || module.modules == nullptr) return std::nullopt;
  // Before PyTorch 1.6 all buffers were persistent.
  if (const pickle::Object* names = instance.attribute("_non_persistent_buffers_set")) {
    module.transient_buffers = python_sequence(*names).value_or(PythonItems());
  }
  return module;
}

}  // namespace kiln::detail::io
