#include "onnx/format/external_data.h"

#include <algorithm>

#include "io/common/errors.h"
#include "io/common/foreign_formats.h"
#include "onnx/format/limits.h"

namespace kiln::onnx {

ExternalData::ExternalData(std::string model_path) : model_path_(std::move(model_path)) {
  // A path that cannot be resolved is left empty, and then no location is inside it.
  std::error_code error;
  const std::filesystem::path model = std::filesystem::absolute(model_path_, error);
  folder_ = std::filesystem::canonical(model.parent_path(), error);
  real_folder_ = std::filesystem::canonical(model, error).parent_path();
}

std::filesystem::path ExternalData::resolved(const std::string& name, const std::string& location) const {
  const auto refuse = [&](std::string_view cause) {
    detail::io::fail_load(model_path_, "tensor {}: its external data {}: {}", detail::io::in_quotes(name),
                          detail::io::in_quotes(location), cause);
  };
  constexpr std::size_t longest_path = 4096;
  if (location.empty() || location.size() > longest_path || location.find('\0') != std::string::npos)
    refuse("this is not the name of a file");
  const std::filesystem::path relative = std::filesystem::path(location).lexically_normal();
  if (folder_.empty() || relative.has_root_path() || *relative.begin() == "..")
    refuse("it must be inside the model's folder");

  std::error_code error;
  std::filesystem::path path = std::filesystem::canonical(folder_ / relative, error);
  if (error) refuse(error.message());
  // In a snapshot of Hugging Face's cache, the model and its data are both links into one folder of blobs.
  const bool is_inside = std::ranges::mismatch(folder_, path).in1 == folder_.end();
  if (!is_inside && path.parent_path() != real_folder_) refuse("a symbolic link leads out of the model's folder");
  return path;
}

ExternalData::DataFile& ExternalData::opened(const std::string& name, const std::string& location) {
  if (const auto known = by_location_.find(location); known != by_location_.end()) return *known->second;
  const std::filesystem::path path = resolved(name, location);
  auto file = files_.find(path);
  if (file == files_.end()) file = files_.emplace(path, DataFile{detail::io::Source::open(path, {})}).first;
  by_location_[location] = &file->second;
  return file->second;
}

detail::io::Source ExternalData::bytes(std::uint64_t id, const std::string& name, const ExternalRange& range) {
  namespace io = detail::io;
  const std::lock_guard lock(mutex_);
  DataFile& file = opened(name, range.location);
  const std::uint64_t size = file.source.size();
  // A small tensor would fit into the text of a pointer.
  const std::string_view pointer = size <= 1024 ? io::pointer_format(file.source.start(size)) : "";
  if (!pointer.empty())
    io::fail_load(model_path_, "its external data {} is {}", io::in_quotes(range.location), pointer);
  if (range.offset > size || range.size > size - range.offset) {
    io::fail_load(model_path_,
                  "tensor {}: its external data {} is cut off: it needs {} bytes at {}, and the file has {}",
                  io::in_quotes(name), io::in_quotes(range.location), range.size, range.offset, size);
  }
  if (!file.tensors.contains(id)) {
    const std::uint64_t allowed = std::min(range.size, max_external_ratio * size - file.bytes);
    if (excess_ + (range.size - allowed) > spare_bytes) {
      io::fail_load(model_path_, "its tensors name the bytes of {} more than {} times over",
                    io::in_quotes(range.location), max_external_ratio);
    }
    file.tensors.insert(id);
    file.bytes += allowed;
    excess_ += range.size - allowed;
  }
  return file.source.part(range.offset, range.size, "a tensor");
}

}  // namespace kiln::onnx
