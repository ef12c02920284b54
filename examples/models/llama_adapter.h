// A Llama's LoRA adapter as a folder in PEFT's format: adapter_config.json and adapter_model.safetensors.
#pragma once

#include <kiln/nn/lora.h>

#include <string>

#include "models/llama.h"

namespace models {

struct AdapterConfig {
  kiln::nn::LoraOptions lora = {};
  /// The path or the repository of the model that it was trained on.
  std::string base_model = {};
};

/// Throws `kiln::FileError`, also for the variants of LoRA that would compute something else here, such as DoRA.
AdapterConfig read_adapter_config(const std::string& folder);

/// The path of the model that an adapter was trained on. Throws `kiln::FileError` if that is not on this machine.
std::string base_model_of(const std::string& adapter);

/// `nn::add_lora` for a model whose layers are not joined. Throws `kiln::FileError` if its file has joined them.
void add_adapter(Llama& model, const kiln::nn::LoraOptions& options);

/// Adds the adapter in `folder` likewise, and returns its settings. Throws `kiln::FileError`.
AdapterConfig load_adapter(Llama& model, const std::string& folder);

/// Makes the folder if there is none, and changes nothing in it. Throws `kiln::FileError` unless it can be written.
void prepare_folder(const std::string& folder);

/// Makes the folder if there is none. Each file is replaced whole or not at all. Throws `kiln::FileError`.
void save_adapter(const Llama& model, const AdapterConfig& config, const std::string& folder);

}  // namespace models
