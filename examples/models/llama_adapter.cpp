#include "models/llama_adapter.h"

#include <fmt/core.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "models/config.h"

using namespace kiln;

namespace models {
namespace {

constexpr const char* peft_prefix = "base_model.model.";

// A GGUF file has the rows of each head of the queries and keys in another order than transformers: there the two that
// turn together are neighbours. This converts an adapter's rows to the model's order, or back.
void reorder_rows(NamedTensors& state, const Llama& model, bool to_model) {
  if (model.rope_pairing() != RopePairing::interleaved) return;
  const std::int64_t pairs = model.sizes().head_size / 2;
  for (auto& [name, b] : state) {
    if (!name.ends_with(".q_proj.lora_B.weight") && !name.ends_with(".k_proj.lora_B.weight")) continue;
    const Shape heads = {-1, to_model ? 2 : pairs, to_model ? pairs : 2, b.dim(-1)};
    b = b.reshape(heads).swap_dims(1, 2).reshape(b.shape());
  }
}

}  // namespace

AdapterConfig read_adapter_config(const std::string& folder) {
  const Config file(folder + "/adapter_config.json");
  file.require("peft_type", R"("LORA")");
  file.require("bias", R"("none")");
  for (const char* key : {"use_dora", "use_qalora", "lora_bias"}) file.require(key, "false");
  for (const char* key : {"rank_pattern", "alpha_pattern"}) file.require(key, "{}");
  for (const char* key : {"alora_invocation_tokens", "layer_replication"}) file.require(key, "null");
  // The other ways to start an adapter, such as PiSSA, also change the base model's weights.
  if (file.contains("init_lora_weights")) {
    const std::string start = nlohmann::json::parse(read_file(file.path()))["init_lora_weights"].dump();
    if (start != "false" && start != R"("gaussian")") file.require("init_lora_weights", "true");
  }

  AdapterConfig config = {.lora = {.rank = file.size("r"),
                                   .alpha = file.number("lora_alpha"),
                                   .dropout = file.number("lora_dropout", 0),
                                   .rank_stabilized = file.flag("use_rslora", false)},
                          .base_model = file.text("base_model_name_or_path", "")};
  // PEFT has several ways to choose layers, so the tensors' names say which were chosen.
  const std::string ending = ".lora_A.weight";
  for (const std::string& name : load(folder + "/adapter_model.safetensors").names()) {
    if (!name.starts_with(peft_prefix) || !name.ends_with(ending)) continue;
    config.lora.targets.push_back(name.substr(0, name.size() - ending.size()).substr(std::strlen(peft_prefix)));
  }
  if (config.lora.targets.empty()) throw FileError(fmt::format("{} holds no adapter of a linear layer", folder));
  return config;
}

std::string base_model_of(const std::string& adapter) {
  std::string path = read_adapter_config(adapter).base_model;
  if (std::filesystem::exists(path)) return path;
  throw FileError(fmt::format("{} was trained on \"{}\"; give that model's files with --model", adapter, path));
}

void add_adapter(Llama& model, const nn::LoraOptions& options) {
  for (const auto& [name, layer] : nn::modules<nn::Linear>(model)) {
    if (!name.ends_with(".q_k_v_proj")) continue;
    throw FileError("this model's file holds queries, keys and values in one matrix, and an adapter needs them apart");
  }
  nn::add_lora(model, options);
}

AdapterConfig load_adapter(Llama& model, const std::string& folder) {
  AdapterConfig config = read_adapter_config(folder);
  const std::map<std::string, AnyTensor> tensors = load(folder + "/adapter_model.safetensors").tensors();
  NamedTensors state(tensors.begin(), tensors.end());
  try {
    reorder_rows(state, model, true);
    add_adapter(model, config.lora);
    nn::load_lora_state_dict(model, state, {.prefix = peft_prefix});
  } catch (const Error& error) {
    throw FileError(fmt::format("the adapter {} does not fit this model: {}", folder, error.what()));
  }
  return config;
}

void prepare_folder(const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw FileError(fmt::format("cannot make the folder {}: {}", folder, error.message()));
  const std::string trial = folder + "/adapter_config.json.partial";
  if (!std::ofstream(trial)) throw FileError(fmt::format("cannot write in {}: {}", folder, std::strerror(errno)));
  std::filesystem::remove(trial);
}

void save_adapter(const Llama& model, const AdapterConfig& config, const std::string& folder) {
  prepare_folder(folder);
  NamedTensors state = nn::lora_state_dict(model, peft_prefix);
  reorder_rows(state, model, false);
  save(folder + "/adapter_model.safetensors", state, {.metadata = {{"format", "pt"}}});

  const nlohmann::json settings = {{"peft_type", "LORA"},
                                   {"task_type", "CAUSAL_LM"},
                                   {"base_model_name_or_path", config.base_model},
                                   {"r", config.lora.rank},
                                   {"lora_alpha", config.lora.alpha},
                                   {"lora_dropout", config.lora.dropout},
                                   {"use_rslora", config.lora.rank_stabilized},
                                   {"target_modules", config.lora.targets},
                                   {"bias", "none"},
                                   {"inference_mode", true}};
  const std::string path = folder + "/adapter_config.json";
  std::ofstream file(path + ".partial");
  file << settings.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
  file.close();
  std::error_code error;
  if (file) std::filesystem::rename(path + ".partial", path, error);
  if (!file || error) throw FileError(fmt::format("cannot write {}", path));
}

}  // namespace models
