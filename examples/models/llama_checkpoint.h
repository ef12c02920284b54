// What the two kinds of Llama checkpoint say, in one form.
#pragma once

#include <kiln/files.h>
#include <kiln/rope.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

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

struct LlamaCheckpoint {
  std::string path;
  kiln::TensorFile file = kiln::load(path);
  /// For each of the file's tensors that the network must use, the name that transformers has for it.
  std::map<std::string, std::string> names = {};
  LlamaSizes sizes = {};
  /// Whether the embedding is the output layer too.
  bool tied = false;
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
