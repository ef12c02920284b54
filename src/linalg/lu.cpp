// `lu`, `lu_factor` and `lu_solve`.
#include <algorithm>
#include <numeric>

#include "kiln/indexing.h"
#include "kiln/joining.h"
#include "kiln/linalg/untyped.h"
#include "kiln/sorting.h"
#include "linalg/matrices.h"
#include "linalg/solve.h"
#include "ops/checks.h"

namespace kiln::detail::matrices {
namespace {

/// For each row of L U, the row of `a` that it equals.
AnyTensor row_order(const AnyTensor& a, const AnyTensor& pivots) {
  const std::int64_t rows = a.dim(-2);
  const AnyTensor order = allocated_for(a, {rows}, DType::i64);
  const AnyTensor swaps = in_row_major(pivots, DType::i64);
  const auto* next = first_element<const std::int64_t>(swaps);
  const std::int64_t k = pivots.dim(-1);
  auto* all = first_element<std::int64_t>(order);
  for (std::int64_t* own = all; own != all + order.size(); own += rows) {
    std::iota(own, own + rows, 0);
    for (std::int64_t i = 0; i < k; ++i, ++next) {
      if (*next < 0 || *next >= rows) fail<IndexError>("lu_solve: pivot {} is out of range for {} rows", *next, rows);
      std::swap(own[i], own[*next]);
    }
  }
  return order;
}

AnyTensor gathered_rows(const AnyTensor& x, const AnyTensor& order) {
  return detail::gather(x, -2, as_column(order).expand(x.shape()));
}

/// With the square L and U, A = P L U has the gradient P L^-H (gU + tril(L^H gL - gU U^H, -1) U^-H). Further columns
/// of U are L^-1 times those of A, and further rows of L are those of A times U^-1.
AnyTensor lu_gradient(const AnyTensor& factors, const AnyTensor& gradient, const AnyTensor& order) {
  const std::int64_t k = std::min(factors.dim(-2), factors.dim(-1));
  const std::int64_t below = factors.dim(-2) - k;
  const AnyTensor top = factors.narrow(-2, 0, k);
  const AnyTensor square = top.narrow(-1, 0, k);
  AnyTensor of_u = triu(gradient.narrow(-2, 0, k), 0);
  AnyTensor of_rest;
  if (below > 0) {
    of_rest = over_adjoint_of_upper(gradient.narrow(-2, k, below), square, false);
    of_u = of_u - triu(matmul(adjoint(factors.narrow(-2, k, below)), of_rest), 0);
  }
  const AnyTensor l = tril(square, -1) + identity_like(square);
  const AnyTensor of_l = tril(gradient.narrow(-2, 0, k).narrow(-1, 0, k), -1);
  const AnyTensor mixed = tril(matmul(adjoint(l), of_l) - matmul(of_u, adjoint(triu(top, 0))), -1);
  const AnyTensor inner = of_u + with_zero_columns(over_adjoint_of_upper(mixed, square, true), top.dim(-1));
  const AnyTensor of_top = substituted(square, unit_lower_part, Taken::adjoint, inner);
  return gathered_rows(below > 0 ? detail::cat({of_top, of_rest}, -2) : of_top, argsort(order, -1, {}));
}

AnyTensor tracked_factors(const AnyTensor& a, const PackedLu& packed) {
  if (!is_tracked(a)) return packed.factors;
  return record(packed.factors.clone(), {&a}, Keeps::result,
                [order = row_order(a, packed.pivots)](const Backward& step) {
                  return lu_gradient(step.result, step.gradient, order);
                });
}

}  // namespace

Parts<3> lu(const AnyTensor& a) {
  const Call call("lu", Needs::any_shape, a);
  const AnyTensor matrix = call.operand(a);
  const PackedLu packed = factored(matrix);
  const AnyTensor factors = tracked_factors(matrix, packed);
  const std::int64_t k = packed.pivots.dim(-1);
  const AnyTensor rows = detail::arange(0, a.dim(-2), 1, Int, {DType::i64, Device::cpu()});
  const AnyTensor p = (as_column(rows) == as_row(row_order(matrix, packed.pivots))).to(matrix.dtype());
  const AnyTensor left = factors.narrow(-1, 0, k);
  return {call.result(p), call.result(tril(left, -1) + identity_like(left)),
          call.result(triu(factors.narrow(-2, 0, k), 0))};
}

Parts<2> lu_factor(const AnyTensor& a) {
  const Call call("lu_factor", Needs::square, a);
  const AnyTensor matrix = call.operand(a);
  const PackedLu packed = factored(matrix);
  call.check(packed.statuses);
  return {call.result(tracked_factors(matrix, packed)), call.result(packed.pivots)};
}

AnyTensor lu_solve(const AnyTensor& factors, const AnyTensor& pivots, const AnyTensor& b) {
  const Call call("lu_solve", Needs::square, factors, &b);
  require_kind("lu_solve", pivots, kinds::integers, "the pivots must be an Int tensor");
  if (pivots.shape() != with_sizes(batch_of(factors.shape()), {factors.dim(-1)})) {
    fail<ShapeError>("lu_solve: factors {} and pivots {}: each row must have one pivot", factors.shape(),
                     pivots.shape());
  }
  return call.solve(factors, b, [&](const AnyTensor& matrix, const AnyTensor& sides) {
    const AnyTensor permuted = gathered_rows(sides, row_order(matrix, pivots.to(Device::cpu())));
    return substituted(matrix, upper_part, Taken::as_is, substituted(matrix, unit_lower_part, Taken::as_is, permuted),
                       &call);
  });
}

}  // namespace kiln::detail::matrices
