/// \file
/// Reverse-mode differentiation. Operations on a leaf (see `Tensor::require_grad`) are recorded as they are called.
#pragma once

#include <cstddef>
#include <memory>

#include "kiln/tensor.h"

namespace kiln {

/// While one lives, this thread records nothing and may write to tracked tensors.
class NoGrad {
 public:
  [[nodiscard]] NoGrad();
  ~NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;

 private:
  bool was_recording_;
};

/// The optional settings of `backward`.
struct BackwardOptions {
  /// Keeps the saved values, so that `backward` can pass through the graph again.
  bool keep_graph = false;
  /// Records the backward pass too, so that its gradients can be differentiated. It implies `keep_graph`.
  bool differentiable = false;
};

class Gradients;

namespace detail {

struct GradientTable;
struct GradientAccess;

Gradients backward(const AnyTensor& loss, const BackwardOptions& options);
Gradients backward(const AnyTensor& result, const AnyTensor& gradient, const BackwardOptions& options);

}  // namespace detail

/// The gradient of one loss with respect to each leaf that it depends on.
class Gradients {
 public:
  /// With no gradients.
  Gradients() = default;

  /// The stored gradient, with the leaf's shape and dtype. Throws `GradientError` if the argument is not a leaf, or
  /// the loss does not depend on it.
  template <int Rank, Kind K>
  [[nodiscard]] auto operator[](const Tensor<Rank, K>& leaf) const {
    KILN_REQUIRE_KIND("gradients", leaf, inexact, "only Float and Complex tensors have gradients");
    return detail::typed<Rank, K>(gradient_of(detail::untyped(leaf)));
  }

  /// Whether `operator[]` has an answer.
  bool contains(const AnyTensor& leaf) const;
  /// The number of leaves with a gradient.
  std::size_t size() const;

  /// Adds leaf by leaf, and takes on the leaves that only `other` has, at a cost in proportion to `other`. The sums for
  /// f16 and bf16 leaves are kept in f32. Copies of this object, and tensors taken from it, keep their values.
  Gradients& operator+=(const Gradients& other);
  /// Scales every gradient, in the same way.
  Gradients& operator*=(double factor);

 private:
  friend struct detail::GradientAccess;

  AnyTensor gradient_of(const AnyTensor& leaf) const;

  std::shared_ptr<detail::GradientTable> table_;
};

/// Differentiates `loss`, which has one element (else `ShapeError`), and consumes its graph. Throws `GradientError`
/// if the loss is not tracked, or part of its graph has been consumed before.
template <int Rank, Kind K>
Gradients backward(const Tensor<Rank, K>& loss, const BackwardOptions& options = {}) {
  KILN_REQUIRE_KIND("backward", loss, floats, "backward needs a Float loss");
  return detail::backward(loss, options);
}

/// The same for a `result` of any shape whose own `gradient` is given: the vector-Jacobian product. Throws `ShapeError`
/// if the two differ in shape.
template <int Rank, Kind K, int GradientRank, Kind GradientKind>
Gradients backward(const Tensor<Rank, K>& result, const Tensor<GradientRank, GradientKind>& gradient,
                   const BackwardOptions& options = {}) {
  KILN_REQUIRE_KIND("backward", result, inexact, "backward needs a result and a gradient that are Float or Complex");
  KILN_REQUIRE_KIND("backward", gradient, inexact, "backward needs a result and a gradient that are Float or Complex");
  static_assert(detail::ranks_agree(Rank, GradientRank),
                "kiln: backward needs a gradient with the shape of the result");
  return detail::backward(result, gradient, options);
}

}  // namespace kiln
