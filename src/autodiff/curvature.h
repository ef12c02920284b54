// Gradient rules that need a second derivative of the loss.
//
// At equal eigenvalues, the gradient of an eigendecomposition has terms of the form 0 / 0. Their limits are not
// functions of the gradient that the rule is given, but of how that gradient changes with the eigenvalues: of the
// loss's curvature. So the backward pass records the part of itself that leads up to such a rule, and the rule
// differentiates that part. A pass whose graph has no such rule does none of this.
#pragma once

#include <cstdint>

#include "autodiff/graph.h"
#include "core/memory/pool_containers.h"

namespace kiln::detail {

/// The derivative of `sum(gradient * direction)` with respect to the operation's result. `gradient` is that of the
/// result, or what an earlier call gave. There is no value if it does not depend on the result.
using Curvature = FunctionRef<AnyTensor(const AnyTensor& gradient, const AnyTensor& direction)>;

/// The record of an operation whose rule may ask for a `Curvature`.
///
/// The passes that compute one rule's curvature take the results of all other such rules and operations as constants,
/// or a chain of them would cost exponential time. That is exact for a decomposition as long as the input of the next
/// one does not depend on its choice among equally good vectors.
class CurvatureRecord : public Record {
 public:
  CurvatureRecord();
  ~CurvatureRecord() override;

  /// The gradient of the only input.
  virtual AnyTensor input_gradient(const JointBackward& step, Curvature curvature) const = 0;

  void differentiate(const JointBackward& /*step*/) const final {}
};

/// `result`, which has a `CurvatureRecord`, under a new node. Only a loss that depends on this node is recorded for the
/// sake of the curvature.
AnyTensor needing_curvature(const AnyTensor& result);

/// `record` as a `CurvatureRecord`. It is null for another record, and while a curvature is being computed.
const CurvatureRecord* wanting_curvature(const Record& record);

/// While this lives, the thread's backward passes are those that compute a curvature.
struct CurvatureScope : ContextScope<bool> {
  CurvatureScope();
};

/// The gradient that a `CurvatureRecord` has computed, under a node at which such passes end.
AnyTensor hidden_from_curvature(const AnyTensor& gradient);

/// The nodes that a backward pass must record although its own gradients will not be differentiated.
class CurvaturePlan {
 public:
  /// Adds those in the graph of `root` whose order is at least `first`.
  void add(Node& root, std::uint64_t first);

  /// Whether a rule that is yet to run needs a curvature. Until it has, no record may be consumed.
  bool is_pending() const { return !nodes_.empty(); }
  /// Whether the gradient of `node` must stay tracked.
  bool tracks_gradient_of(const Node& node) const { return nodes_.contains(node.order()); }
  /// `gradient`, untracked if a pending plan does not need it otherwise.
  AnyTensor gradient_for(const Node& node, const AnyTensor& gradient) const;
  /// Whether the rule of `node` must be recorded.
  bool records_rule_of(const Node& node) const;

  /// Notes that the rule of `node` has run. After the earliest node of the plan, it consumes the records if `consumes`.
  void finish(const Ref<Node>& node, bool consumes);

 private:
  /// By order, the nodes that need a curvature, and with `true` those that were computed from one of them.
  PoolMap<std::uint64_t, bool> nodes_;
  PoolVector<Ref<Node>> finished_;
};

}  // namespace kiln::detail
