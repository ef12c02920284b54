#include "file_access.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>

#include "kiln/error.h"
#include "text.h"

namespace kiln::command {
namespace {

/// A model has no magic number. It starts with field 1, its version, and then one of the fields 2 to 8.
bool looks_like_onnx(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) return false;
  std::ifstream file(path, std::ios::binary);
  const int first_key = file.get();
  const int version = file.get();
  const int second_field = file.get() / 8;
  return lower_case(path).ends_with(".onnx") ||
         (first_key == 8 && version < 64 && second_field >= 2 && second_field <= 8);
}

}  // namespace

OpenedFile open_file(const std::string& path) {
  try {
    return {load(path)};
  } catch (const FileError&) {
    if (!looks_like_onnx(path)) throw;
  }
  const OnnxFile model = inspect_onnx(path);
  return {model.weights, model};
}

FileFormat format_to_write(const std::string& path) {
  const std::string lower = lower_case(path);
  for (const FileFormat format : {FileFormat::safetensors, FileFormat::gguf, FileFormat::npz, FileFormat::npy}) {
    if (lower.ends_with(fmt::format(".{}", to_string(format)))) return format;
  }
  throw FileError(fmt::format("{}: the name must end in .safetensors, .gguf, .npz or .npy", path));
}

void check_not_overwritten(const std::string& output, const std::string& input, const char* role) {
  std::error_code either_is_absent;
  if (std::filesystem::equivalent(output, input, either_is_absent))
    throw FileError(fmt::format("{} is {}; write another file", output, role));
}

void check_data_not_overwritten(const std::string& output, const OnnxFile& model) {
  for (const std::string& path : model.data_files) check_not_overwritten(output, path, "the model's external data");
}

}  // namespace kiln::command
