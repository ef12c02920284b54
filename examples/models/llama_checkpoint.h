// What the two kinds of Llama checkpoint say, in one form.
#pragma once

#include <kiln/rope.h>

#include <cstdint>
#include <filesystem>
#include <string>

#include "models/layers.h"
#include "models/rope_scaling.h"

namespace models {

struct LlamaSizes {
  std::int64_t vocabulary = 0;
  std::int64_t context = 0;
  std::int64_t layers = 0;
  std::int64_t width = 0;
  std::int64_t mlp_width = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t head_size = 0;
};

/// The names of the tensors, without ".weight" or ".bias".
struct LlamaNames {
  std::string embedding;
  std::string final_norm;
  /// That of the embedding, if the two are tied.
  std::string output;
  /// The rest follow this, the number of a layer and a dot.
  std::string layer;
  std::string attention_norm;
  std::string queries;
  std::string keys;
  std::string values;
  std::string attention_output;
  std::string mlp_norm;
  std::string gate;
  std::string up;
  std::string down;
};

struct LlamaCheckpoint {
  Weights weights;
  LlamaNames names = {};
  LlamaSizes sizes = {};
  double epsilon = 0;
  Frequencies rope_frequencies = {};
  double rope_scale = 1;
  kiln::RopePairing rope_pairing = kiln::RopePairing::halves;
};

/// Reads config.json, and opens the weights beside it. Throws `kiln::FileError`.
LlamaCheckpoint open_transformers_llama(const std::string& folder);

/// Opens a file as llama.cpp's converter writes it, or a part of a split one. Throws `kiln::FileError`.
LlamaCheckpoint open_gguf_llama(const std::string& path);

inline LlamaCheckpoint open_llama(const std::string& path) {
  return std::filesystem::is_directory(path) ? open_transformers_llama(path) : open_gguf_llama(path);
}

}  // namespace models
