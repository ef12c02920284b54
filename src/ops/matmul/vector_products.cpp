// Products of vectors, as element-wise operations and the sums that they fuse into.
#include <cmath>

#include "kiln/joining.h"
#include "kiln/products.h"
#include "ops/checks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/non_finite.h"
#include "ops/operators.h"
#include "ops/reduction/scaling.h"

namespace kiln::detail {
namespace {

void check_two_vectors(const char* operation, const AnyTensor& a, const AnyTensor& b) {
  if (a.rank() != 1 || b.rank() != 1) {
    fail<ShapeError>("{}: {} and {}: both must be vectors", operation, a.shape(), b.shape());
  }
}

/// Two operands with the rank of the shape that they broadcast to, in the dtype that they are multiplied in.
struct Factors {
  Factors(const char* operation, const AnyTensor& first, const AnyTensor& second)
      : dtype(promoted_dtype(operation, first.dtype(), second.dtype())),
        shape(checked_broadcast(operation, first.shape(), second.shape())) {
    const auto prepared = [&](AnyTensor x) {
      while (x.rank() < shape.rank()) x = x.unsqueeze(0);
      return in_dtype(x, arithmetic_dtype(dtype));
    };
    a = prepared(first);
    b = prepared(second);
  }

  /// The dtype of the result.
  DType dtype;
  Shape shape;
  AnyTensor a;
  AnyTensor b;
};

/// The vectors of `x` along `axis`, each repeated to `length` and scaled so that its squares are in range.
struct ScaledVectors {
  ScaledVectors(const AnyTensor& x, int axis, std::int64_t length, double epsilon) {
    Shape shape = x.shape();
    shape[axis] = length;
    const auto scale_by = [&](const Scaling& scaling) {
      vectors = scaling.apply(x).expand(shape);
      const AnyTensor squares = reduce_keeping(ReduceOp::sum, square(vectors), {axis});
      squared_norms = maximum(squares, square(scaling.apply(full_like("cosine_similarity", squares, epsilon, {}))));
    };
    if (can_inspect(x)) scale_by({});
    if (!needed_no_scaling(squared_norms)) scale_by(Scaling(maximum(largest_magnitude(x, {axis}), epsilon)));
  }

  AnyTensor vectors;
  AnyTensor squared_norms;
};

}  // namespace

AnyTensor dot(const AnyTensor& a, const AnyTensor& b) {
  check_two_vectors("dot", a, b);
  if (a.size() != b.size()) fail<ShapeError>("dot: {} and {}: the lengths differ", a.shape(), b.shape());
  const Factors factors("dot", a, b);
  return in_dtype(reduce_all(ReduceOp::sum, factors.a * factors.b), factors.dtype);
}

AnyTensor outer(const AnyTensor& a, const AnyTensor& b) {
  check_two_vectors("outer", a, b);
  const Factors factors("outer", a.unsqueeze(1), b);
  return in_dtype(factors.a * factors.b, factors.dtype);
}

AnyTensor cross(const AnyTensor& a, const AnyTensor& b, std::int64_t axis) {
  const Factors factors("cross", a, b);
  const int along = checked_axis("cross", axis, factors.shape);
  if (factors.a.dim(along) != 3 || factors.b.dim(along) != 3) {
    fail<ShapeError>("cross: {} and {}: both must have size 3 along axis {}", a.shape(), b.shape(), axis);
  }
  const auto term = [&](int i, int j) { return factors.a.narrow(along, i, 1) * factors.b.narrow(along, j, 1); };
  return in_dtype(cat({term(1, 2) - term(2, 1), term(2, 0) - term(0, 2), term(0, 1) - term(1, 0)}, along),
                  factors.dtype);
}

AnyTensor trace(const AnyTensor& x) {
  if (x.rank() != 2) fail<ShapeError>("trace: {} is not a matrix", x.shape());
  return reduce_all(ReduceOp::sum, x.diagonal());
}

AnyTensor cosine_similarity(const AnyTensor& a, const AnyTensor& b, std::int64_t axis, const CosineOptions& options) {
  if (!(options.epsilon >= 0 && std::isfinite(options.epsilon))) {
    fail<ValueError>("cosine_similarity: epsilon is {}, but must be finite and at least 0", options.epsilon);
  }
  const Factors factors("cosine_similarity", a, b);
  checked_real("cosine_similarity", factors.dtype);
  const int along = checked_axis("cosine_similarity", axis, factors.shape);
  const ScaledVectors first(factors.a, along, factors.shape[along], options.epsilon);
  const ScaledVectors second(factors.b, along, factors.shape[along], options.epsilon);
  // The root of a rounded square is the number again, so a vector has a cosine of exactly 1 with itself.
  const AnyTensor cosines = reduce_keeping(ReduceOp::sum, first.vectors * second.vectors, {along}) /
                            sqrt(first.squared_norms * second.squared_norms);
  // What lies beyond 1 is only rounding, so cutting it off must not stop the gradient.
  const AnyTensor bounded = with_own_gradient(
      cosines.squeeze(along), [](const AnyTensor& x) { return minimum(maximum(x, -1), 1); },
      [](const AnyTensor& gradient, const AnyTensor& /*x*/) { return gradient; });
  return in_dtype(bounded, factors.dtype);
}

}  // namespace kiln::detail
