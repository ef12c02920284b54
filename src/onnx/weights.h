// The stored values of a model, as the members of a module.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "kiln/nn/module.h"
#include "onnx/graph/graph.h"

namespace kiln::onnx {

class Weights {
 public:
  /// Moves the model's state to the default device. The model must outlive this. It gets further inputs, for the stored
  /// values that a call may need in another form.
  explicit Weights(Model& model);

  void visit(nn::Visitor& visitor);

  /// Where the state is, if there is any.
  std::optional<Device> device() const;
  /// The dtype of the first parameter that is not quantized.
  std::optional<DType> dtype() const;

  /// Completes the user's inputs, for a call on `device`.
  void bind(std::vector<Value>& inputs, Device device) const;

 private:
  struct Member {
    std::string name;
    ValueId id;
    /// Set for a matrix that is only ever read as [in, out]. It is its place among the graph's inputs.
    std::optional<std::size_t> input = {};
    bool is_transposed = false;
  };

  AnyTensor& tensor_of(ValueId id) const { return model_.values[id].stored.tensor; }

  Model& model_;
  std::vector<Member> members_;
  /// The constants that meet the data, and so are copied once to each device. They are the graph's last inputs.
  std::vector<ValueId> constants_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::vector<Value>> constants_by_device_;
};

}  // namespace kiln::onnx
