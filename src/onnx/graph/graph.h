// A model that is ready to be rewritten and run. Functions are written out, nodes come after those that they read, and
// each value has one number in the whole model, whichever graph defines it.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/graph/attributes.h"

namespace kiln::onnx {

using ValueId = std::uint32_t;

/// An input or output that is left out.
inline constexpr ValueId no_value = std::numeric_limits<ValueId>::max();

/// A constant up to this size may be a shape or a list of axes, and stays on the CPU wherever the model is.
inline constexpr std::int64_t max_host_elements = 64;

struct Node;
struct Operator;

struct Graph {
  /// The name of the attribute that holds it.
  std::string name = {};
  std::vector<ValueId> inputs = {};
  std::vector<ValueId> outputs = {};
  /// The types that the file declares for the outputs. A loop needs them if it has no pass.
  std::vector<ElementType> output_types = {};
  std::vector<Node> nodes;
  /// The shapes that the file declares for the outputs, with 0 for a size that is open.
  std::vector<Integers> output_shapes = {};
  /// The ranks that it declares for the inputs, or 0. A loop may ask for its counter as a vector.
  std::vector<std::size_t> input_ranks = {};
  /// Its own values that no node drops, which are dropped when it has finished.
  std::vector<ValueId> last_uses = {};
};

struct Node {
  std::string name = {};
  /// With its domain, unless that is the default: "Conv", "com.microsoft.MatMulNBits".
  std::string type = {};
  /// The version of its domain.
  std::int64_t opset = 0;
  const Operator* op = nullptr;
  std::vector<ValueId> inputs = {};
  std::vector<ValueId> outputs = {};
  Attributes attributes = {};
  std::vector<Graph> graphs = {};
  /// The values that no later node reads, which are dropped after this one.
  std::vector<ValueId> last_uses = {};
  /// For each input, whether it is among those and is read nowhere else in the node.
  std::vector<bool> may_take = {};
  /// How often a random operator with a seed has drawn. Threads share it, so it is only used atomically.
  mutable std::uint64_t seeded_calls = 0;

  /// `no_value` past the end.
  ValueId input(std::size_t index) const { return index < inputs.size() ? inputs[index] : no_value; }
  /// Throws `ValueError` if there is none of that name.
  const Graph& graph(std::string_view attribute) const;
};

struct ValueRecord {
  enum class Role : std::uint8_t {
    /// An input of a graph, or the result of a node.
    computed,
    /// A part of the program, such as a shape or an exponent. It never changes, and may be folded.
    constant,
    /// These two are the module's state. They may be replaced between calls, so nothing may be derived from them at
    /// load.
    buffer,
    parameter,
  };

  std::string name = {};
  Role role = Role::computed;
  /// Empty for a computed value.
  Value stored = {};
  /// Whether it is a parameter that only products read, as [in, out].
  bool is_in_out_matrix = false;
};

struct Model {
  ValueId add_value(ValueRecord record);
  /// Null unless the value is a constant tensor.
  const AnyTensor* constant(ValueId id) const;

  Graph graph;
  std::vector<ValueRecord> values;
};

/// Calls `visit` for `graph` and for each graph within it, the inner ones first.
void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit);

/// Calls `visit` for each input of the node, and for all that the graphs within it read or give as an output. The
/// values that those graphs define are among these. The second form may change them.
void for_each_read(const Node& node, const std::function<void(ValueId)>& visit);
void replace_each_read(Node& node, const std::function<ValueId(ValueId)>& replace);

/// For a message: node "/encoder/Add_1" (Add).
std::string describe(const Model& model, const Node& node);

}  // namespace kiln::onnx
