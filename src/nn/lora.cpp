#include "kiln/nn/lora.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>
#include <utility>

#include "core/fail.h"
#include "kiln/autocast.h"
#include "kiln/autodiff.h"
#include "kiln/nn/init.h"
#include "kiln/nn/parameters.h"
#include "kiln/products.h"
#include "kiln/quantization.h"
#include "ops/checks.h"
#include "ops/operators.h"
#include "platform/floating_point_mode.h"

namespace kiln::nn {
namespace {

using NamedLinear = std::pair<std::string, Linear*>;

/// The adapters within a module, as a module of their own, under the names that they have there.
struct AdaptedLayers {
  AdaptedLayers(const char* operation, const detail::ModuleRef& module) : layers(module.modules<Linear>(operation)) {
    std::erase_if(layers, [](const NamedLinear& layer) { return !layer.second->lora; });
  }

  void visit_members(Visitor& visitor) {
    for (const auto& [name, layer] : layers) visitor(name, layer->lora);
  }

  std::vector<NamedLinear> layers;
};

AdaptedLayers adapters_to_load(const detail::ModuleRef& module) {
  AdaptedLayers adapted("load_lora_state_dict", module);
  if (adapted.layers.empty())
    detail::fail<ValueError>("load_lora_state_dict: the module has no adapters; call add_lora first");
  return adapted;
}

void check_lora_options(const LoraOptions& options) {
  if (options.rank < 1) detail::fail<ValueError>("add_lora: rank is {}: it must be at least 1", options.rank);
  if (!std::isfinite(options.alpha) || options.alpha <= 0)
    detail::fail<ValueError>("add_lora: alpha is {}: it must be positive and finite", options.alpha);
  if (!(options.dropout >= 0 && options.dropout < 1))
    detail::fail<ValueError>("add_lora: dropout is {}: it must be from 0 to below 1", options.dropout);
}

bool is_lora_target(const std::string& name, const std::string& target) {
  return name == target || name.ends_with("." + target);
}

/// The distinct last parts of the layers' names, such as "q_proj, k_proj".
std::string possible_targets(const std::vector<NamedLinear>& layers) {
  std::unordered_set<std::string> seen;
  std::string list;
  for (const auto& [name, layer] : layers) {
    const std::string last = name.substr(name.rfind('.') + 1);
    if (seen.insert(last).second) list += (list.empty() ? "" : ", ") + last;
  }
  return list;
}

std::vector<NamedLinear> chosen_layers(const detail::ModuleRef& module, const std::vector<std::string>& targets) {
  std::vector<NamedLinear> layers = module.modules<Linear>("add_lora");
  if (layers.empty()) detail::fail<ValueError>("add_lora: the module has no nn::Linear");
  for (const std::string& target : targets) {
    if (std::ranges::any_of(layers, [&](const NamedLinear& layer) { return is_lora_target(layer.first, target); }))
      continue;
    detail::fail<ValueError>(R"(add_lora: the target "{}" names no nn::Linear; their names end in: {})", target,
                             possible_targets(layers));
  }
  std::erase_if(layers, [&](const NamedLinear& layer) {
    const auto names_it = [&](const std::string& target) { return is_lora_target(layer.first, target); };
    return !targets.empty() && std::ranges::none_of(targets, names_it);
  });
  for (const auto& [name, layer] : layers) {
    if (layer->lora) detail::fail<ValueError>(R"(add_lora: "{}" has an adapter already; merge or remove it)", name);
  }
  return layers;
}

LoraAdapter new_adapter(const Linear& layer, const LoraOptions& options) {
  const detail::DefaultFloatingPointMode mode;
  const auto new_leaf = [&](const Shape& shape) {
    const DType dtype = detail::arithmetic_dtype(layer.weight.dtype());
    return detail::full("add_lora", shape, 0, Float, {dtype, layer.weight.device()}).require_grad().as<2>();
  };
  const auto rank = static_cast<double>(options.rank);
  LoraAdapter adapter = {.a = new_leaf({options.rank, layer.weight.dim(1)}),
                         .b = new_leaf({layer.weight.dim(0), options.rank}),
                         .scale = options.alpha / (options.rank_stabilized ? std::sqrt(rank) : rank),
                         .dropout = Dropout(options.dropout)};
  init::kaiming_uniform(adapter.a, {.negative_slope = std::sqrt(5.0)});
  adapter.dropout.training = layer.training;
  return adapter;
}

/// The sum of a layer's weight and its adapter, in f32 or f64.
Tensor<2> adapted_weight(const Linear& layer) {
  const DType dtype = detail::arithmetic_dtype(layer.weight.dtype());
  return layer.weight.to(dtype) + matmul(layer.lora->b.to(dtype), layer.lora->a.to(dtype)) * layer.lora->scale;
}

/// An optimizer that still holds the adapter then throws, rather than training nothing.
void drop_adapter(Linear& layer) {
  detail::view_of(detail::untyped(layer.lora->a)).was_replaced = true;
  detail::view_of(detail::untyped(layer.lora->b)).was_replaced = true;
  layer.lora.reset();
}

}  // namespace

void add_lora(detail::MutableModuleRef module, const LoraOptions& options) {
  check_lora_options(options);
  const std::vector<NamedLinear> layers = chosen_layers(module, options.targets);
  std::vector<LoraAdapter> adapters;
  adapters.reserve(layers.size());
  for (const auto& [name, layer] : layers) adapters.push_back(new_adapter(*layer, options));

  std::unordered_set<std::string> earlier;
  for (auto& [name, leaf] : parameters(AdaptedLayers("add_lora", module))) earlier.insert(std::move(name));
  set_trainable(module, false, [&](const std::string& name) { return !earlier.contains(name); });
  for (std::size_t i = 0; i < layers.size(); ++i) layers[i].second->lora = std::move(adapters[i]);
}

NamedTensors lora_state_dict(detail::ModuleRef module, const std::string& prefix) {
  return state_dict(AdaptedLayers("lora_state_dict", module), prefix);
}

LoadReport load_lora_state_dict(detail::MutableModuleRef module, const TensorFile& state,
                                const LoadStateOptions& options) {
  AdaptedLayers adapted = adapters_to_load(module);
  return load_state_dict(adapted, state, options);
}

LoadReport load_lora_state_dict(detail::MutableModuleRef module, const NamedTensors& state,
                                const LoadStateOptions& options) {
  AdaptedLayers adapted = adapters_to_load(module);
  return load_state_dict(adapted, state, options);
}

void merge_lora(detail::MutableModuleRef module, const MergeLoraOptions& options) {
  detail::checked_dtype("merge_lora", options.dtype, Float);
  const NoGrad untracked;
  const Autocast exact(DType::f32);
  const std::vector<NamedLinear> layers = AdaptedLayers("merge_lora", module).layers;

  // Only quantizing can fail, so that comes first. Plain weights are replaced one at a time, to hold no second model.
  std::vector<Tensor<2>> quantized(layers.size());
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const auto& [name, layer] = layers[i];
    if (options.dtype || layer->weight.dtype() != DType::qfloat) continue;
    try {
      quantized[i] = kiln::quantize(adapted_weight(*layer), scheme_of(layer->weight)).eval();
    } catch (const ValueError& error) {
      detail::fail<ValueError>(R"(merge_lora: "{}": {}; give it a dtype, such as {{.dtype = DType::f32}})", name,
                               error.what());
    }
  }
  for (std::size_t i = 0; i < layers.size(); ++i) {
    Linear& layer = *layers[i].second;
    const Tensor<2> merged = quantized[i].has_value()
                                 ? quantized[i]
                                 : adapted_weight(layer).to(options.dtype.value_or(layer.weight.dtype())).eval();
    const bool is_trained = layer.weight.requires_grad();
    if (is_trained) detail::view_of(detail::untyped(layer.weight)).was_replaced = true;
    layer.weight = is_trained ? merged.require_grad() : merged;
    drop_adapter(layer);
  }
}

void remove_lora(detail::MutableModuleRef module) {
  for (const auto& [name, layer] : AdaptedLayers("remove_lora", module).layers) drop_adapter(*layer);
}

}  // namespace kiln::nn
