#include "io/tensor_file.h"

#include <numeric>

#include "io/common/errors.h"
#include "io/common/limits.h"

namespace kiln {
namespace detail {

struct OpenFile {
  const io::Entry* find(std::string_view name) const {
    const auto name_at = [&](std::size_t position) { return std::string_view(names[position]); };
    const auto found = std::ranges::lower_bound(by_name, name, {}, name_at);
    return found != by_name.end() && names[*found] == name ? &contents.entries[*found] : nullptr;
  }

  const io::Entry& entry(std::string_view name) const {
    const io::Entry* found = find(name);
    if (found == nullptr) io::fail_load(path, "none of its {} tensors is named {}", names.size(), io::in_quotes(name));
    return *found;
  }

  std::string path;
  io::Contents contents;
  std::vector<std::string> names = {};
  /// The positions of the entries, sorted. A hash table could be made slow by a choice of names.
  std::vector<std::size_t> by_name = {};
};

TensorFile io::opened(const std::string& path, Contents contents) {
  const std::size_t count = contents.entries.size();
  if (count > max_tensors) fail_load(path, "it has {} tensors, over the limit of {}", count, max_tensors);
  OpenFile file = {.path = path, .contents = std::move(contents)};
  file.names.reserve(count);
  for (const Entry& entry : file.contents.entries) file.names.push_back(entry.info.name);
  file.by_name.resize(count);
  std::iota(file.by_name.begin(), file.by_name.end(), 0);
  const auto name_at = [&](std::size_t position) { return std::string_view(file.names[position]); };
  std::ranges::sort(file.by_name, {}, name_at);
  const auto twice = std::ranges::adjacent_find(file.by_name, {}, name_at);
  if (twice != file.by_name.end()) fail_load(path, "two tensors are named {}", in_quotes(name_at(*twice)));
  return TensorFile(std::make_shared<const OpenFile>(std::move(file)));
}

}  // namespace detail

std::string to_string(FileFormat format) {
  constexpr std::array names = {"safetensors", "gguf", "npy", "npz", "pytorch", "onnx"};
  return names.at(static_cast<std::size_t>(format));
}

FileFormat TensorFile::format() const { return file_->contents.format; }

const std::vector<std::string>& TensorFile::names() const& { return file_->names; }

const Metadata& TensorFile::metadata() const& { return file_->contents.metadata; }

bool TensorFile::contains(std::string_view name) const { return file_->find(name) != nullptr; }

TensorInfo TensorFile::info(std::string_view name) const { return file_->entry(name).info; }

AnyTensor TensorFile::at(std::string_view name) const { return file_->entry(name).make(); }

std::map<std::string, AnyTensor> TensorFile::tensors() const {
  std::map<std::string, AnyTensor> all;
  for (const detail::io::Entry& entry : file_->contents.entries) {
    if (entry.info.numeric) all.emplace(entry.info.name, entry.make());
  }
  return all;
}

AnyTensor TensorFile::checked(std::string_view name, int rank, Kind kind) const {
  AnyTensor x = at(name);
  const auto subject = [&] {
    return fmt::format("get: {}: tensor {}", detail::io::escaped(file_->path), detail::io::in_quotes(name));
  };
  if (rank != dynamic && rank != x.rank()) {
    detail::fail<ShapeError>("{}: {} has rank {}, not {}", subject(), x.shape(), x.rank(), rank);
  }
  if (kind != x.kind()) detail::fail<TypeError>("{}: {} is of kind {}, not {}", subject(), x.dtype(), x.kind(), kind);
  return x;
}

}  // namespace kiln
