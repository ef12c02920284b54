// Records a factorization, whose results share one gradient rule, and takes that rule's limits at equal values.
//
// The rules of svd, eigh and eig divide by the differences of the values, and that of svd by the values and their sums.
// Where such a denominator vanishes, the vectors are not unique. A loss that does not depend on their choice, such as
// one of V f(L) V^H, has a numerator that vanishes too. By l'Hopital's rule the quotient is then that of their
// derivatives in a direction in which the values move apart, and the numerator's is a curvature of the loss.
#pragma once

#include "core/function_ref.h"
#include "kiln/any_tensor.h"

namespace kiln::detail::matrices {

/// The values that are so close that rounding errors would show in their quotients.
struct Ties {
  /// A direction in which they move apart, with the shape of the values. It has no value if there are none.
  AnyTensor direction;
  /// The machine epsilon of the results as the loss gets them.
  double epsilon = 0;
};

/// Finds those among `values`, and if they are `singular` also those that are near zero.
Ties ties_among(const AnyTensor& values, double epsilon, bool singular = false);

/// The argument of a factorization's gradient rule. Lists have an entry for each result.
struct FactorStep {
  /// Divides each of `numerators(gradients)`, which is linear, by its entry of `denominators(values)`, and takes the
  /// limit at a tie. `magnitudes()` are the sizes of the terms that make up each numerator, and so of its rounding.
  TensorList quotients(FunctionRef<TensorList(const TensorList& gradients)> numerators,
                       FunctionRef<TensorList(const AnyTensor& values)> denominators,
                       FunctionRef<TensorList()> magnitudes) const;

  /// Whether the gradient of the values is all that counts, so that a rule can leave out its other terms.
  bool has_only_values() const;

  TensorList results;
  TensorList gradients;
  Ties ties;
  /// The first and second derivatives of `gradients` in the direction of `ties`, as far as they are needed and not 0.
  PoolVector<TensorList> slopes;
};

/// Returns the gradient of the matrix that was factored.
using FactorRule = AnyTensor (*)(const FactorStep& step);

/// Tracks the `results` of factoring `a`. If they have `ties`, the first of them is the values.
TensorList record_factors(const TensorList& results, const AnyTensor& a, FactorRule rule, Ties ties = {});

/// A matrix of `values[j] - values[i]`, with ones on the diagonal.
AnyTensor gaps_between(const AnyTensor& values);
/// `x` with zeros on the diagonal.
AnyTensor off_diagonal(const AnyTensor& x);
/// The Euclidean norm of each column.
AnyTensor column_norms(const AnyTensor& x);

}  // namespace kiln::detail::matrices
