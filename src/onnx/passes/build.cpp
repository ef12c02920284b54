#include "io/common/errors.h"
#include "onnx/passes/outline.h"
#include "onnx/passes/passes.h"

namespace kiln::onnx {
namespace {

std::string list_of_unsupported(const std::set<std::string>& items) {
  // This is more than ONNX has operators, so only a hostile file's list is cut short.
  constexpr std::size_t most = 300;
  std::string list;
  std::size_t count = 0;
  for (const std::string& item : items) {
    if (count == most) return fmt::format("{} and {} more", list, items.size() - most);
    list.append(count++ == 0 ? "" : ", ").append(item);
  }
  return list;
}

}  // namespace

Model build(const ModelProto& file) {
  Outline outline = outline_of(file);
  if (!outline.unsupported.empty())
    detail::io::fail_load(file.path, "it needs what Kiln does not support: {}",
                          list_of_unsupported(outline.unsupported));
  SharedTensors tensors;
  for (const auto& [id, tensor] : outline.tensors) outline.model.values[id].stored = tensors.read(*tensor);
  return std::move(outline.model);
}

}  // namespace kiln::onnx
