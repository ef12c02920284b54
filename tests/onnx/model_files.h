// A fixture for tests that write a model and read it back.
#pragma once

#include <gmock/gmock.h>
#include <kiln/onnx.h>

#include <functional>
#include <string>
#include <vector>

#include "io/scratch_files.h"
#include "onnx/model_writer.h"

namespace kiln::onnx_test {

using testing::HasSubstr;
using testing::StartsWith;

class ModelFiles : public test::ScratchFiles {
 protected:
  std::string written(const ModelWriter& model) const { return file_of(model.proto.bytes, "model.onnx"); }
  std::string written(const GraphWriter& graph) const { return written(ModelWriter(graph)); }

  /// The graph whose output is its one initializer, which is named "w".
  static GraphWriter holding(const Proto& tensor) { return GraphWriter().field(5, tensor).output("w"); }
  AnyTensor stored(const Proto& tensor) const { return OnnxModel(written(holding(tensor)))({}).at("w"); }

  static std::vector<double> values_of(const AnyTensor& x) { return x.to_vector<double>(); }

  /// The message of the `FileError` that `action` throws.
  static std::string failure(const std::function<void()>& action) {
    try {
      action();
    } catch (const FileError& error) {
      return error.what();
    }
    return "nothing was thrown";
  }
  static std::string refusal(const std::string& file) {
    return failure([&] { return OnnxModel(file); });
  }
  std::string refusal(const ModelWriter& model) const { return refusal(written(model)); }
  std::string refusal(const GraphWriter& graph) const { return refusal(written(graph)); }
};

}  // namespace kiln::onnx_test
