// Fuzzes the reader of ONNX files, and all the passes that prepare a model. The model is not run.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "file_checks.h"
#include "kiln/error.h"
#include "onnx/format/reader.h"
#include "onnx/inspect.h"
#include "onnx/load.h"
#include "require.h"

namespace {

using namespace kiln;

/// The folder that the model seems to be in. Its only file is "data", for external data.
struct ModelFolder {
  ModelFolder() {
    fuzz::require(::mkdtemp(path.data()) != nullptr, "there is no folder for external data");
    std::ofstream(path + "/data") << std::string(256, '\1');
  }
  ~ModelFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path = std::filesystem::temp_directory_path() / "kiln-fuzz-XXXXXX";
};

/// The executor trusts the passes for these. `is_defined` is a copy, since each branch may drop the same value.
void check_graph(const onnx::Model& model, const onnx::Graph& graph, std::vector<bool> is_defined) {
  const auto check_read = [&](onnx::ValueId id) {
    fuzz::require(id < model.values.size() && (is_defined[id] || !model.values[id].stored.is_empty()),
                  "a value is read before it is computed");
  };
  for (const onnx::ValueId id : graph.inputs) is_defined.at(id) = true;
  for (const onnx::Node& node : graph.nodes) {
    fuzz::require(node.op != nullptr, "a node has no operator");
    for (const onnx::ValueId id : node.inputs) {
      if (id != onnx::no_value) check_read(id);
    }
    for (const onnx::Graph& inner : node.graphs) check_graph(model, inner, is_defined);
    for (const onnx::ValueId id : node.outputs) {
      if (id != onnx::no_value) is_defined.at(id) = true;
    }
    for (const onnx::ValueId id : node.last_uses) is_defined.at(id) = false;
  }
  for (const onnx::ValueId id : graph.outputs) check_read(id);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const ModelFolder folder;
  try {
    const onnx::ModelProto file =
        onnx::read_model(detail::io::Source::copy_of(std::as_bytes(std::span(data, size)), folder.path + "/model"));
    const OnnxFile description = onnx::inspect_model(file);
    fuzz::exercise(description.weights);
    for (const std::string& what : description.unsupported) fuzz::check_message(what);

    const onnx::Model model = onnx::load_model(file, {});
    fuzz::require(description.unsupported.empty(), "a model loads that is said to be unsupported");
    check_graph(model, model.graph, std::vector<bool>(model.values.size()));
  } catch (const FileError& error) {
    fuzz::check_message(error.what());
  }
  return 0;
}
