// Scaling values so that their squares neither overflow nor underflow.
#pragma once

#include "kiln/any_tensor.h"

namespace kiln::detail {

/// The largest magnitude along `axes`, which stay with size 1, or 0 if they are empty. It is untracked.
AnyTensor largest_magnitude(const AnyTensor& x, const Axes& axes);

/// `x`, which is not empty, less the first of its elements along `axes`. That element is untracked.
AnyTensor relative_to_first(const AnyTensor& x, const Axes& axes);

/// The largest distance along `axes` from the first element, as `largest_magnitude` gives it.
AnyTensor spread_along(const AnyTensor& x, const Axes& axes);

/// Whether `squares`, which were summed without scaling, are known to be far from overflow and underflow. If so, the
/// pass that finds the magnitudes for a `Scaling` can be spared. It is false if they have no value.
bool needed_no_scaling(const AnyTensor& squares);

/// An even power of two for each set of values, such as a row. Multiplying by it changes no digit, so a result does
/// not depend on whether it was needed.
class Scaling {
 public:
  /// The identity: every factor is 1.
  Scaling() = default;

  /// Brings each of `magnitudes`, which are untracked f32 or f64, near enough to 1 that even fourth powers are in
  /// range. Zero and NaN get the factor 1.
  explicit Scaling(const AnyTensor& magnitudes);

  AnyTensor apply(const AnyTensor& x) const;
  AnyTensor undo(const AnyTensor& x) const;
  /// Undoes the scaling of `x`, which holds the product of each pair of scaled rows. The factors are [n, 1].
  AnyTensor undo_for_pairs(const AnyTensor& x) const;

 private:
  /// It has no value if all are known to be 1.
  AnyTensor factors_;
};

}  // namespace kiln::detail
