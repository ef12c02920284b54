// The graph that a file's messages describe, before any of its weights has been read.
#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "onnx/format/messages.h"
#include "onnx/graph/graph.h"

namespace kiln::onnx {

struct Outline {
  /// Its stored values have their roles, but are empty. A node that Kiln cannot run may have no `op`.
  Model model = {};
  /// The tensor of each stored value, which is in the file's messages or below. The calls of a function share theirs.
  std::vector<std::pair<ValueId, const TensorProto*>> tensors = {};
  /// The tensors of the Constant nodes whose attribute is a number or a list.
  std::map<const AttributeProto*, TensorProto> listed_constants = {};
  std::map<std::string, OnnxOperatorInfo> operators = {};
  /// What Kiln lacks, as printable text.
  std::set<std::string> unsupported = {};
};

/// Reads each tensor once, however many calls of a function have it.
class SharedTensors {
 public:
  Value read(const TensorProto& tensor);

 private:
  std::map<const TensorProto*, AnyTensor> tensors_;
};

/// Numbers the values, writes out the functions and sorts the nodes. Throws `FileError` for a graph that is not valid.
Outline outline_of(const ModelProto& file);

/// Each branch of an If may have a weight of the same name. The later ones get "#2", "#3" and so on.
void number_repeated_names(const std::vector<std::string*>& names);

}  // namespace kiln::onnx
