/// \file
/// ONNX models as modules. This is the component `kiln::onnx`.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kiln/detail/named_only.h"
#include "kiln/files.h"
#include "kiln/nn/module.h"

namespace kiln {

/// What a model takes or gives: an optional that is empty, a tensor, or a sequence of tensors.
using OnnxValue = std::variant<std::monostate, AnyTensor, std::vector<AnyTensor>>;

/// The size of an axis, as a model declares it. It may have a value, a name such as "batch", or neither.
struct OnnxSize {
  std::optional<std::int64_t> value = {};
  std::string name = {};
};

/// An input or an output of a model.
struct OnnxValueInfo {
  std::string name = {};
  /// ONNX's own name for the type, such as "tensor(float)" or "seq(tensor(int64))".
  std::string stored_type = {};
  /// That of the tensor, or of each in a sequence. It is absent if the file gives none, or one that Kiln lacks.
  std::optional<DType> dtype = {};
  /// Absent if even the rank is open.
  std::optional<std::vector<OnnxSize>> shape = {};
  bool is_sequence = false;
  /// Whether an input may be left out, or an output may be empty.
  bool is_optional = false;
};

/// "f32 [batch, 3, ?, ?]", or "sequence of i64".
std::string to_string(const OnnxValueInfo& info);

/// An operator that a model uses.
struct OnnxOperatorInfo {
  /// As in `OnnxStep`.
  std::string type = {};
  /// Its nodes in all graphs. Those of a function count once for each call.
  std::int64_t count = 0;
  /// False if Kiln cannot run one of those nodes.
  bool is_supported = true;
};

/// What an .onnx file holds, whether or not Kiln can run it.
struct OnnxFile {
  /// The initializers of all graphs, and the tensors of Constant nodes other than scalars and short lists of indices.
  /// Each is read when it is asked for. Names and shapes are the file's, with "#2", "#3" and so on after a name that
  /// several graphs use. Its metadata is the model's.
  TensorFile weights;
  std::int64_t ir_version = 0;
  /// The name and version of the program that wrote it.
  std::string producer = {};
  /// The version of each domain's operators. The default domain is "ai.onnx".
  std::map<std::string, std::int64_t> opsets = {};
  Metadata metadata = {};
  std::vector<OnnxValueInfo> inputs = {};
  std::vector<OnnxValueInfo> outputs = {};
  /// The paths of the files that its tensors name for their elements. They have not been opened or checked.
  std::vector<std::string> data_files = {};
  /// Sorted by type.
  std::vector<OnnxOperatorInfo> operators = {};
  /// The operators, attributes and types for which `OnnxModel` would refuse the file.
  std::vector<std::string> unsupported = {};
};

/// Reads a model's graph, but none of its weights. Throws `FileError` if it is damaged.
[[nodiscard]] OnnxFile inspect_onnx(const std::string& path);

/// The optional settings of `OnnxModel`.
struct OnnxOptions {
  detail::NamedOnly named = {};
  /// With false, each node runs as it is written: no constants are folded, and no patterns are replaced.
  bool optimize = true;
};

/// A node that has just been called. Its results may still be pending.
struct OnnxStep {
  std::string_view name = {};
  /// Such as "Conv". An operator outside the default domain has that before it: "com.microsoft.MatMulNBits".
  std::string_view type = {};
  std::vector<std::pair<std::string_view, OnnxValue>> outputs = {};
};

/// The optional settings of `OnnxModel::run`.
struct OnnxRunOptions {
  detail::NamedOnly named = {};
  /// It is called after each node, also inside a branch or a loop.
  std::function<void(const OnnxStep&)> observer = {};
};

namespace detail {

struct LoadedOnnxModel;

}  // namespace detail

/// A model from an .onnx file. It is a module, whose weights have the file's names and start frozen. A call runs the
/// graph as ordinary operations, so it fuses, has gradients and follows its weights to a device. Any number of threads
/// may call one model at once.
class OnnxModel {
 public:
  /// Reads all of the model, with its external data. Throws `FileError` if it is damaged, or needs what Kiln lacks.
  explicit OnnxModel(const std::string& path, const OnnxOptions& options = {});
  OnnxModel(OnnxModel&& other) noexcept;
  OnnxModel& operator=(OnnxModel&& other) noexcept;
  ~OnnxModel();

  const std::vector<OnnxValueInfo>& inputs() const&;
  std::vector<OnnxValueInfo> inputs() const&& { return inputs(); }
  const std::vector<OnnxValueInfo>& outputs() const&;
  std::vector<OnnxValueInfo> outputs() const&& { return outputs(); }
  /// The model's own properties, which are all strings.
  const Metadata& metadata() const&;
  Metadata metadata() const&& { return metadata(); }

  /// The outputs by name: `model({{"x", x}}).at("y")`. An input is converted to the model's dtype of its kind, and
  /// moved to the model's device. An empty optional is left out of the result.
  ///
  /// Throws `ValueError` for an input that is missing or unknown, `ShapeError` for a wrong shape, and `TypeError` for a
  /// wrong kind or if an output is a sequence. An error inside the graph names its node.
  [[nodiscard]] std::map<std::string, AnyTensor> operator()(const std::map<std::string, AnyTensor>& inputs) const;

  /// The same, for sequences and optionals too.
  [[nodiscard]] std::map<std::string, OnnxValue> run(const std::map<std::string, OnnxValue>& inputs,
                                                     const OnnxRunOptions& options = {}) const;

  void visit_members(nn::Visitor& visitor);

 private:
  detail::LoadedOnnxModel& loaded() const;

  std::unique_ptr<detail::LoadedOnnxModel> loaded_;
};

}  // namespace kiln
