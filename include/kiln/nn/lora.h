/// \file
/// Low-rank adaptation (LoRA): training a small addition to the weights of a model's linear layers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kiln/nn/linear.h"
#include "kiln/nn/state_dict.h"

namespace kiln::nn {

/// The settings of `add_lora`. The numbers have PEFT's defaults.
struct LoraOptions {
  detail::NamedOnly named = {};
  std::int64_t rank = 8;
  /// An adapter's scale is `alpha / rank`.
  double alpha = 8;
  /// The probability of dropping an element of an adapter's input, while the layer is training.
  double dropout = 0;
  /// Each is the full name of a layer, or the part after any of its dots: "q_proj" or "layers.0.self_attn.q_proj".
  /// Without any, every `Linear` is chosen.
  std::vector<std::string> targets = {};
  /// If true, the scale is `alpha / sqrt(rank)`, as in rsLoRA.
  bool rank_stabilized = false;
};

/// Gives each chosen `Linear` an adapter, and freezes all parameters but the adapters'. `a` starts uniform within
/// `1 / sqrt(in)` of zero and `b` as zeros, so the model's results stay as they are. An adapter is on its layer's
/// device, in its training mode, and of f32 unless the weight is f64.
///
/// Throws `ValueError`, and changes nothing, for a setting out of range, a target that names no `Linear`, or a chosen
/// layer that has an adapter already.
void add_lora(detail::MutableModuleRef module, const LoraOptions& options = {});

/// As `state_dict`, with only the adapters' tensors. PEFT's files have the prefix "base_model.model.".
[[nodiscard]] NamedTensors lora_state_dict(detail::ModuleRef module, const std::string& prefix = "");

/// As `load_state_dict`, into only the adapters. Throws `ValueError` if there are none.
LoadReport load_lora_state_dict(detail::MutableModuleRef module, const TensorFile& state,
                                const LoadStateOptions& options = {});
LoadReport load_lora_state_dict(detail::MutableModuleRef module, const NamedTensors& state,
                                const LoadStateOptions& options = {});

/// The optional settings of `merge_lora`.
struct MergeLoraOptions {
  detail::NamedOnly named = {};
  /// The plain `Float` dtype of the merged weights. By default each keeps its own dtype, or its scheme, whose rounding
  /// can be coarser than what the adapter adds.
  std::optional<DType> dtype = {};
};

/// Adds each adapter to its layer's weight, and removes it. The layer gets a new tensor, so what was tied to its weight
/// keeps the old values, and the model's results change only by rounding. If a sum cannot be quantized, it throws and
/// has changed nothing.
void merge_lora(detail::MutableModuleRef module, const MergeLoraOptions& options = {});

/// Removes the adapters without merging them. The other parameters stay frozen.
void remove_lora(detail::MutableModuleRef module);

}  // namespace kiln::nn
