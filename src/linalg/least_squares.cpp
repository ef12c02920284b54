// `matrix_rank`, `pinv` and `lstsq`, which drop the singular values that count as zero.
#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "linalg/matrices.h"
#include "linalg/svd.h"

namespace kiln::detail::matrices {
namespace {

/// Whether each of the singular values `s` of `a` counts. NaN does not.
AnyTensor significant(const Call& call, const AnyTensor& a, const AnyTensor& s, const linalg::RankOptions& options) {
  // Rounding errors add up more slowly than their number. With the side itself, a fit of 100,000 points in f32 would
  // lose every singular value below a hundredth of the largest.
  const auto side = static_cast<double>(std::max(a.dim(-2), a.dim(-1)));
  const double rounding = epsilon_of(s.dtype()) * std::min(side, 16 * std::sqrt(side));
  const double relative = options.relative.value_or(options.absolute > 0 ? 0 : rounding);
  if (!(relative >= 0 && options.absolute >= 0)) {
    fail<ValueError>("{}: relative is {} and absolute is {}, but both must be at least 0", call.name(), relative,
                     options.absolute);
  }
  return unrecorded([&] { return (s > relative * as_column(largest_of(s))) & (s > options.absolute); });
}

/// The size of each matrix of `x`, or 1 if that is zero. A product of two such matrices leaves the range long before
/// they do, unless one is divided by this first.
AnyTensor scale_of(const AnyTensor& x) {
  return unrecorded([&] {
    const AnyTensor size = per_matrix(one_norm(x));
    return where(size == 0, 1, size);
  });
}

/// The pseudoinverse V diag(1 / s) U^H, in its factors.
class Pseudoinverse {
 public:
  Pseudoinverse(const Call& call, const AnyTensor& a, const linalg::RankOptions& options)
      : a_(a), factors_(decomposed(call, a)), kept_(significant(call, a, values(), options)) {
    if (!is_tracked(a)) return;
    const NoGrad untracked;
    const AnyTensor noise = 16 * epsilon_of(a.dtype()) * as_column(largest_of(values()));
    has_own_rule_ = !any(~kept_ & (values() > noise)).item<bool>();
  }

  const AnyTensor& values() const { return factors_[1]; }
  AnyTensor rank() const { return sum(kept_, -1); }

  AnyTensor matrix() const {
    const auto compute = [&] { return matmul(adjoint(factors_[2]), over_values(adjoint(factors_[0]))); };
    if (!has_own_rule_) return compute();
    return record(unrecorded(compute), {&a_}, Keeps::result, [a = saved(a_)](const Backward& step) {
      const AnyTensor& x = step.result;
      if (a.dim(-2) >= a.dim(-1)) return tall_gradient(a, x, step.gradient);
      return adjoint(tall_gradient(adjoint(a), adjoint(x), adjoint(step.gradient)));
    });
  }

  /// The product with `b`. Its residual is as small as rounding allows, which that of `matmul(matrix(), b)` is not.
  AnyTensor times(const AnyTensor& b) const {
    const auto compute = [&] { return matmul(adjoint(factors_[2]), over_values(matmul(adjoint(factors_[0]), b))); };
    if (!has_own_rule_) return compute();
    return record_jointly(unrecorded(compute), {&a_, &b}, Keeps::result,
                          [a = saved(a_), sides = saved(b), inverse = matrix()](const JointBackward& step) {
                            const AnyTensor& x = step.result;
                            const AnyTensor of_side = matmul(adjoint(inverse), step.gradient);
                            if (step.wants(1)) step.give(1, of_side);
                            const AnyTensor residual = sides - matmul(a, x);
                            const AnyTensor unseen = step.gradient - matmul(adjoint(a), of_side);
                            const AnyTensor scale = scale_of(inverse);
                            step.give(0, matmul(residual * scale, adjoint(matmul(inverse, of_side / scale))) -
                                             matmul(of_side, adjoint(x)) +
                                             matmul(matmul(adjoint(inverse), x), adjoint(unseen)));
                          });
  }

 private:
  /// Golub and Pereyra's derivative of X = pinv(A) at constant rank:
  /// -X^H G X^H + (1 - A X) G^H X X^H + X^H X G^H (1 - X A). No product here is larger than A, which is not wide.
  static AnyTensor tall_gradient(const AnyTensor& a, const AnyTensor& x, const AnyTensor& gradient) {
    const AnyTensor back = adjoint(x);
    const AnyTensor inner = matmul(gradient, back);
    const AnyTensor scale = scale_of(x);
    const AnyTensor unit = x / scale;
    const AnyTensor spread = matmul(adjoint(gradient * scale), matmul(unit, back));
    const AnyTensor unseen = adjoint(inner) - matmul(adjoint(inner), matmul(x, a));
    return spread - matmul(a * scale, matmul(unit, spread)) + matmul(back, unseen - inner);
  }

  /// Divides each row by its singular value, or makes it zero if that does not count.
  AnyTensor over_values(const AnyTensor& rows) const {
    const AnyTensor kept = as_column(kept_);
    return where(kept, rows / where(kept, as_column(values()), 1), 0);
  }

  AnyTensor a_;
  Parts<3> factors_;
  AnyTensor kept_;
  /// The derivative at constant rank holds if the values that were dropped are zero but for rounding. Otherwise the
  /// gradient goes through the decomposition.
  bool has_own_rule_ = false;
};

}  // namespace

AnyTensor matrix_rank(const AnyTensor& a, const linalg::RankOptions& options) {
  const Call call("matrix_rank", Needs::any_shape, a);
  const NoGrad untracked;
  const AnyTensor s = singular_values(call, call.operand(a));
  const AnyTensor failed = !is_finite(largest_of(s));
  if (any(failed)) call.refuse(argmax(failed.flatten().to(DType::u8)).item<std::int64_t>(), "is not finite");
  return call.result(sum(significant(call, a, s, options), -1));
}

AnyTensor pinv(const AnyTensor& a, const linalg::RankOptions& options) {
  const Call call("pinv", Needs::any_shape, a);
  return call.result(Pseudoinverse(call, call.operand(a), options).matrix());
}

Parts<4> lstsq(const AnyTensor& a, const AnyTensor& b, const linalg::RankOptions& options) {
  const Call call("lstsq", Needs::any_shape, a, &b);
  const AnyTensor matrix = call.operand(a);
  const AnyTensor sides = call.right_side(b);
  const Pseudoinverse inverse(call, matrix, options);
  const AnyTensor x = inverse.times(sides);
  const AnyTensor error = matmul(matrix, x) - sides;
  const AnyTensor squares = error.kind() == Complex ? real(error * conjugate(error)) : square(error);
  return {call.result_by_column(x), call.result_by_column(sum(squares, -2)), call.result(inverse.rank()),
          call.result(inverse.values())};
}

}  // namespace kiln::detail::matrices
