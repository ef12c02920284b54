// Opening what a command is given, and checking where it is to write.
#pragma once

#include <optional>
#include <string>

#include "kiln/files.h"
#include "kiln/onnx.h"

namespace kiln::command {

struct OpenedFile {
  TensorFile tensors;
  /// Present if the tensors are the weights of an ONNX model.
  std::optional<OnnxFile> model = {};
};

/// Opens what `load` does, or an ONNX model. Throws `FileError`.
OpenedFile open_file(const std::string& path);

/// The format that the extension names. Throws `FileError` if Kiln does not write that.
FileFormat format_to_write(const std::string& path);

/// Throws `FileError` if the two are one file, by any names. `role` says what that file is: "the model".
void check_not_overwritten(const std::string& output, const std::string& input, const char* role);

/// The same for the files that hold a model's external data, which may well be named .safetensors.
void check_data_not_overwritten(const std::string& output, const OnnxFile& model);

}  // namespace kiln::command
