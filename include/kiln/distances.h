/// \file
/// Distances between sets of points.
#pragma once

#include "kiln/statistics.h"

namespace kiln {

namespace detail {

AnyTensor cdist(const AnyTensor& a, const AnyTensor& b, const NormOptions& options);

}  // namespace detail

/// The `norm` of the difference between each row of `a` and each row of `b`: [..., n, d] and [..., m, d] give
/// [..., n, m], and the leading axes broadcast. It subtracts the points themselves, so close points keep their distance
/// however far they are from the origin, and equal ones have a distance and a gradient of exactly 0. Neither it nor its
/// gradient holds all the differences in memory. Throws `ShapeError` if the sizes do not fit, and `ValueError` for a
/// `p` that is negative or NaN.
template <int RankA, Kind KindA, int RankB, Kind KindB>
[[nodiscard]] auto cdist(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b,
                         const NormOptions& options = {}) {
  KILN_REQUIRE_RANK("cdist", a, 2, max_rank, "cdist needs points of shape [..., count, coordinates]");
  KILN_REQUIRE_RANK("cdist", b, 2, max_rank, "cdist needs points of shape [..., count, coordinates]");
  return detail::typed<detail::broadcast_rank<Tensor<RankA, KindA>, Tensor<RankB, KindB>>(), Float, KindA, KindB>(
      detail::cdist(detail::float_operand("cdist", a), detail::float_operand("cdist", b), options));
}

}  // namespace kiln
