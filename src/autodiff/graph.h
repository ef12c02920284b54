// The graph that operations record for the backward pass. It knows no particular operation: each brings its own rule.
#pragma once

#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "core/context.h"
#include "core/function_ref.h"
#include "core/tensor/view.h"
#include "kiln/detail/op.h"

namespace kiln::detail {

/// The argument of a gradient rule, which computes the gradient of input number `input` from that of the result.
struct Backward {
  const AnyTensor& gradient;
  /// It has a value only if the operation was recorded with `Keeps::result`.
  const AnyTensor& result;
  int input;
};

class Node;

/// The argument of a rule that computes the gradients of all inputs together, because they share work.
struct JointBackward {
  bool wants(std::size_t input) const { return static_cast<bool>(inputs[input]); }

  const AnyTensor& gradient;
  const AnyTensor& result;
  std::span<const Ref<Node>> inputs;
  /// Hands over the gradient of an input that is wanted. It may have a shape that the input broadcasts to, and any
  /// Float or Complex dtype. A Float input takes the real part.
  FunctionRef<void(std::size_t input, const AnyTensor& gradient)> give;
  /// The same for a gradient that is zero but for `values` at the row-major positions `part`, which do not overlap. It
  /// costs only as much as the part.
  FunctionRef<void(std::size_t input, const AnyTensor& values, const Layout& part)> give_part;
  /// Replaces the calls of `give` for all inputs. `stand_in` is the result, computed again from those inputs, and the
  /// backward pass continues through its graph.
  FunctionRef<void(Node& stand_in)> defer_to;
};

/// The dtype in which a rule takes the gradient of an f16 or bf16 result. The backward pass sums such gradients in f32.
enum class Takes : std::uint8_t {
  /// The rule gets the dtype of the result.
  rounded,
  /// It gets that dtype or f32, so that a sum which runs through a chain of such operations is not rounded at each.
  unrounded,
};

/// A node's rule, inputs and saved values. `backward` releases them, unless it is told to keep the graph.
class Record : public RefCounted {
 public:
  virtual void differentiate(const JointBackward& step) const = 0;

  /// An input that is not tracked is null.
  PoolVector<Ref<Node>> inputs;
  /// The saved result is untracked, or it would keep its own node alive.
  AnyTensor result;
  Takes takes = Takes::rounded;
  /// The rule runs in the precision that the operation was called in.
  Precision precision = current_context.precision;
};

/// What an operation needs kept for its rule.
enum class Keeps : std::uint8_t {
  /// The rule needs the values that it has captured.
  captures,
  /// It needs those, and the result.
  result,
  /// It needs no values. Such a node is never consumed, so that a view of a leaf can serve many steps.
  nothing,
};

/// One tracked tensor: a leaf, or the result of a recorded operation.
class Node final : public GraphNode {
 public:
  /// A leaf has no record.
  Node(const AnyTensor& value, Ref<Record> record, Keeps keeps);

  bool is_leaf() const { return is_leaf_; }
  /// The sequence number, which is higher than that of every node that this one was computed from.
  std::uint64_t order() const { return order_; }
  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }

  /// The element-wise operation that gave this tensor, if one did. It is set before anyone else can reach the node.
  std::optional<Op> op() const { return op_; }
  void set_op(Op op) { op_ = op; }

  /// Returns null if the record has been consumed. This call consumes it, unless `keep`.
  Ref<Record> take_record(bool keep);

  /// A handle to `leaf`, whose node this is. All optimizers share it, so that they count as one holder of the leaf.
  std::shared_ptr<const AnyTensor> shared_handle(const AnyTensor& leaf);

 private:
  void destroy() const override;

  Shape shape_;
  DType dtype_;
  bool is_leaf_;
  bool is_consumable_;
  std::optional<Op> op_;
  SpinFlag lock_{0};
  std::uint64_t order_;
  Ref<Record> record_;
  std::weak_ptr<const AnyTensor> shared_handle_;
  mutable const Node* next_to_destroy_ = nullptr;
};

inline Node* node_of(const AnyTensor& x) { return static_cast<Node*>(view_of(x).node.get()); }

/// False inside a `NoGrad` scope.
inline bool recording_enabled() { return current_context.records_gradients; }

/// Whether an operation must record the gradient of `x`, which is null for a number.
inline bool is_tracked(const AnyTensor* x) { return x != nullptr && node_of(*x) != nullptr && recording_enabled(); }
inline bool is_tracked(const AnyTensor& x) { return is_tracked(&x); }

/// A snapshot of `x` for a rule to capture. It stays tracked, so that the rule can be differentiated.
AnyTensor saved(const AnyTensor& x);

/// Ties a tensor that no one else can reach yet to `node`.
AnyTensor attached(AnyTensor x, Ref<Node> node);

/// The `order` of the next node to be made.
std::uint64_t next_order();

/// The operands of a recorded operation. A number, or an optional operand that is absent, is null.
using Inputs = std::span<const AnyTensor* const>;

AnyTensor attach_record(AnyTensor result, Inputs inputs, Ref<Record> record, Keeps keeps);

/// Tracks the new tensor `result`. `rule` takes a `JointBackward`. It runs with recording enabled only if its results
/// will be differentiated, and must then compute them by ordinary operations.
template <class Rule>
AnyTensor record_jointly(AnyTensor result, Inputs inputs, Keeps keeps, Rule rule, Takes takes = Takes::rounded) {
  struct RecordOf final : Record {
    explicit RecordOf(Rule&& moved) : function(std::move(moved)) {}
    void differentiate(const JointBackward& step) const override { function(step); }
    Rule function;
  };
  Ref<Record> record = make_ref<RecordOf>(std::move(rule));
  record->takes = takes;
  return attach_record(std::move(result), inputs, std::move(record), keeps);
}

template <class Rule>
AnyTensor record_jointly(AnyTensor result, std::initializer_list<const AnyTensor*> inputs, Keeps keeps, Rule rule,
                         Takes takes = Takes::rounded) {
  return record_jointly(std::move(result), Inputs(inputs.begin(), inputs.size()), keeps, std::move(rule), takes);
}

/// The same for a `rule` that takes a `Backward`, is written in ordinary operations, and is called for each tracked
/// one of `inputs`.
template <class Rule>
AnyTensor record(AnyTensor result, std::initializer_list<const AnyTensor*> inputs, Keeps keeps, Rule rule,
                 Takes takes = Takes::rounded) {
  auto for_each_input = [each = std::move(rule)](const JointBackward& step) {
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      if (step.wants(i)) step.give(i, each(Backward{step.gradient, step.result, static_cast<int>(i)}));
    }
  };
  return record_jointly(std::move(result), inputs, keeps, std::move(for_each_input), takes);
}

}  // namespace kiln::detail
