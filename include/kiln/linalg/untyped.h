// The untyped functions behind kiln/linalg.h, and its compile-time checks. The functions check the ranks and kinds of
// their operands themselves.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "kiln/linalg/options.h"
#include "kiln/linalg/results.h"
#include "kiln/tensor.h"

namespace kiln::detail::matrices {

/// The members of a result, in order.
template <std::size_t Count>
using Parts = std::array<AnyTensor, Count>;

AnyTensor solve(const AnyTensor& a, const AnyTensor& b);
AnyTensor solve_triangular(const AnyTensor& a, const AnyTensor& b, linalg::Triangle triangle,
                           const linalg::TriangularOptions& options);
Parts<2> lu_factor(const AnyTensor& a);
AnyTensor lu_solve(const AnyTensor& factors, const AnyTensor& pivots, const AnyTensor& b);
AnyTensor cholesky_solve(const AnyTensor& l, const AnyTensor& b);
Parts<4> lstsq(const AnyTensor& a, const AnyTensor& b, const linalg::RankOptions& options);
AnyTensor inv(const AnyTensor& a);
AnyTensor pinv(const AnyTensor& a, const linalg::RankOptions& options);
Parts<3> lu(const AnyTensor& a);
AnyTensor cholesky(const AnyTensor& a);
Parts<2> qr(const AnyTensor& a, const linalg::QrOptions& options);
Parts<3> svd(const AnyTensor& a, const linalg::SvdOptions& options);
AnyTensor svdvals(const AnyTensor& a);
Parts<2> eigh(const AnyTensor& a);
AnyTensor eigvalsh(const AnyTensor& a);
Parts<2> eig(const AnyTensor& a);
AnyTensor eigvals(const AnyTensor& a);
AnyTensor det(const AnyTensor& a);
Parts<2> slogdet(const AnyTensor& a);
AnyTensor matrix_rank(const AnyTensor& a, const linalg::RankOptions& options);
AnyTensor matrix_norm(const AnyTensor& a, linalg::NormOrder order);
AnyTensor cond(const AnyTensor& a, linalg::NormOrder order);
AnyTensor matrix_power(const AnyTensor& a, std::int64_t exponent);
AnyTensor matrix_exp(const AnyTensor& a);

template <int Rank, Kind K>
auto& operand(const Tensor<Rank, K>& a) {
  static_assert(may_be_between(2, max_rank, Rank), "kiln: linear algebra needs a tensor with at least two axes");
  [[maybe_unused]] constexpr Kind checked = allowed_kind<kinds::inexact, K>();
  return untyped(a);
}

template <int Rank, Kind K>
auto& right_side(const Tensor<Rank, K>& b) {
  static_assert(Rank != 0, "kiln: the right-hand side must be a vector or a matrix");
  [[maybe_unused]] constexpr Kind checked = allowed_kind<kinds::inexact, K>();
  return untyped(b);
}

constexpr int solution_rank(int a, int b) {
  if (a < 2 || b < 1) return dynamic;
  if (b == 1) return a - 1;
  return a > b ? a : b;
}

template <int RankA, Kind KindA, int RankB, Kind KindB>
auto solution(AnyTensor&& x) {
  return typed<solution_rank(RankA, RankB), tensor_kind<Tensor<RankA, KindA>, Tensor<RankB, KindB>>()>(std::move(x));
}

template <int Rank, int Fewer, Kind K, Kind OperandKind = K>
Reduced<Rank, Fewer, K, OperandKind> reduced(AnyTensor&& x) {
  return typed<(Rank < Fewer ? dynamic : Rank - Fewer), K, OperandKind>(std::move(x));
}

template <int Rank, Kind K>
void set_part(Tensor<Rank, K>& member, AnyTensor& part) {
  member = typed<Rank, K>(std::move(part));
}

/// The struct `Result`, whose members have the ranks and kinds of `parts`.
template <class Result, std::size_t Count>
Result typed_parts(Parts<Count> parts) {
  Result result;
  const auto set = [&](auto&... members) {
    std::size_t next = 0;
    (matrices::set_part(members, parts[next++]), ...);
  };
  if constexpr (Count == 2) {
    auto& [first, second] = result;
    set(first, second);
  } else if constexpr (Count == 3) {
    auto& [first, second, third] = result;
    set(first, second, third);
  } else {
    auto& [first, second, third, fourth] = result;
    set(first, second, third, fourth);
  }
  return result;
}

}  // namespace kiln::detail::matrices
