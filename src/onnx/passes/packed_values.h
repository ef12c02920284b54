// Keeps track of who reads each value while quantized weights are packed, so that each is packed once, and what it
// replaces is freed at once.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "onnx/graph/graph.h"

namespace kiln::onnx {

class PackedValues {
 public:
  /// No node may be added or removed while this lives.
  explicit PackedValues(Model& model);

  /// Null unless a node of this type, in the default domain or in "com.microsoft", gives the value as its first output.
  const Node* producer(ValueId id, std::string_view type) const;
  const Node* producer(ValueId id) const { return id < producers_.size() ? producers_[id] : nullptr; }

  /// Whether the value is a tensor that the file holds, and that no caller can replace.
  bool is_stored(ValueId id) const;
  /// It is empty for `no_value`.
  const Value& stored(ValueId id) const;

  /// The buffer that `make` gives, or `no_value` if it gives none. It is made once for each list of `sources` and
  /// `settings`, and is named after the first source. None is made once the buffers have read several times as much as
  /// the file stores.
  ValueId buffer(const std::vector<ValueId>& sources, const Integers& settings, std::string_view suffix,
                 const std::function<AnyTensor()>& make);

  /// Gives the node other inputs. The nodes and stored values that are then unread are dropped.
  void rewire(Node& node, std::vector<ValueId> inputs);
  /// Turns it into one of Kiln's own operators too.
  void replace(Node& node, std::string_view type, std::vector<ValueId> inputs, Attributes attributes);

  /// A dropped node has no type, and is left for the caller to erase.
  static bool is_dropped(const Node& node) { return node.type.empty(); }

 private:
  void release(std::vector<ValueId> ids);

  Model& model_;
  std::int64_t allowance_;
  std::vector<Node*> producers_;
  std::vector<std::int64_t> readers_;
  std::vector<bool> is_input_;
  std::set<std::string> names_;
  std::map<std::string, std::int64_t> last_numbers_;
  std::map<std::tuple<std::vector<ValueId>, Integers, std::string_view>, ValueId> buffers_;
};

}  // namespace kiln::onnx
