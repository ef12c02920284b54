// One row of a table of operators.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/graph/graph.h"

namespace kiln::onnx {

class Call;

/// What an operator gives: `return y;` or `return {y, mean, deviation};`. It may stop after the last that is wanted.
struct Outputs {
  Outputs() = default;
  Outputs(Value value) { values.push_back(std::move(value)); }
  template <int Rank, Kind K>
  Outputs(Tensor<Rank, K> x) : Outputs(Value(std::move(x))) {}
  Outputs(std::initializer_list<Value> list) : values(list) {}
  explicit Outputs(std::vector<Value> list) : values(std::move(list)) {}

  std::vector<Value> values;
};

/// Some of an operator's inputs, by position: `{1, 2}`.
class InputSet {
 public:
  constexpr InputSet(std::initializer_list<int> positions = {}) {
    for (const int position : positions) bits_ |= 1U << position;
  }

  constexpr bool contains(std::size_t position) const { return position < 32 && (bits_ >> position & 1) != 0; }

 private:
  std::uint32_t bits_ = 0;
};

/// Whether a node whose inputs are all small constants is run once, at load.
enum class Folding : std::uint8_t {
  never,
  /// The shapes of its inputs bound its work.
  always,
  /// The values of its inputs give the size of its result, as for Expand, so those have to be small too.
  if_values_are_small,
};

struct Operator {
  /// With its domain, unless that is the default. Those that patterns are replaced by are in the domain "kiln".
  std::string_view type;
  /// The first opset for which this row is right. It holds until that of the next row of the same type.
  std::int64_t since;
  Outputs (*run)(const Call&);
  /// The names of all the attributes that it understands, with spaces between them. A node with any other is refused.
  std::string_view attributes = {};
  /// The inputs that say what to do, and are read on the host: a shape, axes, scale factors.
  InputSet settings = {};
  /// The inputs that belong to the module's state but are never trained: running statistics, scales, zero points.
  InputSet statistics = {};
  Folding folding = Folding::never;
  /// Whether two calls with the same inputs may differ.
  bool is_random = false;
  /// Whether it sets the `narrow` type of its results. Otherwise a result with the dtype of the first input has its
  /// type.
  bool sets_types = false;
  /// Asked at load. It gives the reason why this node cannot run, such as "mode \"tf_crop\"", or else an empty string.
  /// It may also throw, as the getters of attributes do.
  std::string (*refusal)(const Node&) = nullptr;
};

}  // namespace kiln::onnx
