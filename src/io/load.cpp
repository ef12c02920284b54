// From a path to its contents: one file, a part of a split model, the index of a sharded model, or a model's folder.
#include "io/load.h"

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>

#include "io/common/errors.h"
#include "io/common/limits.h"
#include "io/gguf/gguf.h"
#include "io/numpy/npy.h"
#include "io/numpy/npz.h"
#include "io/pytorch/checkpoint.h"
#include "io/recognize.h"
#include "io/safetensors/safetensors.h"
#include "io/shard_index.h"
#include "io/split_gguf.h"
#include "io/tensor_file.h"
#include "io/zip/archive.h"

namespace kiln {
namespace detail::io {
namespace {

/// The file that stands for the model in `folder`.
std::string model_in(const std::string& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator next(folder, error), end; !error && next != end; next.increment(error)) {
    const std::string name = next->path().filename();
    if (!name.starts_with('.')) names.insert(name);
  }
  if (error) fail_load(folder, "{}", error.message());

  for (const char* usual :
       {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (names.contains(usual)) return std::filesystem::path(folder) / usual;
  }
  for (const char* ending : {".safetensors.index.json", ".safetensors"}) {
    std::vector<std::string> found;
    std::ranges::copy_if(names, std::back_inserter(found), [&](const auto& name) { return name.ends_with(ending); });
    if (found.empty()) continue;
    if (found[0].find("-of-0") != std::string::npos) {
      fail_load(folder, "the folder has the shard {}, but not its index", in_quotes(found[0]));
    }
    if (found.size() > 1) {
      fail_load(folder, "the folder has both {} and {}; name one", in_quotes(found[0]), in_quotes(found[1]));
    }
    return std::filesystem::path(folder) / found[0];
  }
  fail_load(folder, "the folder has no .safetensors file, pytorch_model.bin or index of shards");
}

/// The shards in the order of their names. A tensor that the index leaves out is kept.
Contents read_sharded(const Source& source, const LoadOptions& options) {
  const ShardIndex index = read_shard_index(source);
  std::map<std::string_view, std::set<std::string_view>> wanted_from;
  for (const auto& [name, shard] : index.shard_of) wanted_from[shard].insert(name);

  Contents model = {.format = FileFormat::safetensors};
  for (auto& [shard, wanted] : wanted_from) {
    Contents part = read_any(Source::open(std::filesystem::path(source.path()).parent_path() / shard, options));
    if (!model.entries.empty() && part.format != model.format) {
      fail_load(source.path(), "the shard {} is {}, and others are {}", in_quotes(shard), part.format, model.format);
    }
    model.format = part.format;
    model.metadata.merge(part.metadata);
    for (Entry& entry : part.entries) {
      const auto listed = index.shard_of.find(entry.info.name);
      if (listed != index.shard_of.end() && listed->second != shard) continue;
      wanted.erase(entry.info.name);
      model.entries.push_back(std::move(entry));
    }
    for (const std::string& name : part.companions) wanted.erase(name);
    if (!wanted.empty()) {
      fail_load(source.path(), "tensor {} is not in its shard {}", in_quotes(*wanted.begin()), in_quotes(shard));
    }
    if (model.entries.size() > max_tensors) {
      fail_load(source.path(), "it has more tensors than the limit of {}", max_tensors);
    }
  }
  return model;
}

Contents read_gguf_files(const Source& source, const LoadOptions& options) {
  return read_gguf_model(source, [&](const std::string& path) -> std::optional<Source> {
    std::error_code error;
    if (std::filesystem::symlink_status(path, error).type() == std::filesystem::file_type::not_found) return {};
    return Source::open(path, options);
  });
}

}  // namespace

Contents read_zip(const Source& source) {
  const auto archive = std::make_shared<const ZipReader>(source);
  return holds_checkpoint(*archive) ? read_zip_checkpoint(archive) : read_npz(archive);
}

Contents read_any(const Source& source) {
  switch (recognize(source)) {
    case Container::safetensors:
      return read_safetensors(source);
    case Container::gguf:
      return read_gguf(source);
    case Container::npy:
      return read_npy(source);
    case Container::zip:
      return read_zip(source);
    case Container::legacy_checkpoint:
      return read_legacy_checkpoint(source);
    case Container::json:
      break;
  }
  fail_load(source.path(), "this is JSON, not a file of tensors");
}

}  // namespace detail::io

TensorFile load(const std::string& path, const LoadOptions& options) {
  namespace io = detail::io;
  std::error_code left_to_open;
  const bool is_folder = path.find('\0') == std::string::npos && std::filesystem::is_directory(path, left_to_open);
  const io::Source source = io::Source::open(is_folder ? io::model_in(path) : path, options);
  const io::Container container = io::recognize(source);
  if (container == io::Container::gguf) return io::opened(source.path(), io::read_gguf_files(source, options));
  const bool is_index = container == io::Container::json;
  return io::opened(source.path(), is_index ? io::read_sharded(source, options) : io::read_any(source));
}

AnyTensor load_npy(const std::string& path, const LoadOptions& options) {
  namespace io = detail::io;
  const io::Source source = io::Source::open(path, options);
  if (io::recognize(source) != io::Container::npy) io::fail_load(path, "this is not an .npy file; open it with `load`");
  return io::read_npy(source).entries.front().make();
}

}  // namespace kiln
