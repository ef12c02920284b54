// Backward passes to chosen tensors. They compute no other gradients, and leave the graph as it is.
#pragma once

#include "autodiff/backward.h"
#include "core/function_ref.h"

namespace kiln::detail {

/// The nodes older than `boundary` that the newer part of the graph of `result` reads directly, oldest first.
PoolVector<Ref<Node>> sources_of(const AnyTensor& result, std::uint64_t boundary);

/// Gives gradients by its targets, any number of times.
class Pullback final : GradientFilter {
 public:
  /// Sees each gradient that a rule gives, and returns what takes its place.
  using Amend = FunctionRef<AnyTensor(const GivenGradient&)>;

  /// The targets are tracked, and were all made before anything was computed from one of them.
  explicit Pullback(TensorList targets);

  const TensorList& targets() const { return targets_; }

  /// Whether the graph leads from `x` to a target.
  bool reaches(const AnyTensor& x);

  /// The gradient of each target, if those of `roots` are `seeds`. It is zeros for a target that they do not reach, and
  /// a seed with no value stands for zeros. As those of `propagate`, they may share storage and have a wider dtype.
  TensorList operator()(const TensorList& roots, const TensorList& seeds, bool differentiable,
                        const Amend* amend = nullptr);

 private:
  bool wants(Node& node) override;
  AnyTensor amended(const GivenGradient& given) override;

  TensorList targets_;
  /// The orders of the targets lie from `first_` to just before `boundary_`.
  std::uint64_t first_;
  std::uint64_t boundary_ = 0;
  /// Whether each node that has been looked at leads to a target, keyed by its order.
  PoolMap<std::uint64_t, bool> known_;
  const Amend* amend_ = nullptr;
};

}  // namespace kiln::detail
