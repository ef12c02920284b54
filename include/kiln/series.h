/// \file
/// A series of samples: the differences between them, and the values between them.
#pragma once

#include <cstdint>
#include <optional>

#include "kiln/detail/named_only.h"
#include "kiln/tensor.h"

namespace kiln {

struct InterpOptions {
  detail::NamedOnly named = {};
  /// The results before the first point and after the last. By default they are the values at those points.
  std::optional<double> left = {};
  std::optional<double> right = {};
};

namespace detail {

AnyTensor diff(const AnyTensor& x, std::int64_t order, std::int64_t axis);
AnyTensor interp(const Operand& x, const AnyTensor& points, const AnyTensor& values, const InterpOptions& options);

}  // namespace detail

/// Each entry of `axis` less the one before it, `order` times over. Each time the axis gets shorter by one, until it is
/// empty. `Bool` gives whether the two differ, and integers wrap around. Throws `ValueError` for a negative order.
template <int Rank, Kind K>
[[nodiscard]] auto diff(const Tensor<Rank, K>& x, detail::Size order = 1, detail::Size axis = -1) {
  return detail::typed<Rank, K>(detail::diff(detail::operand_with_axis("diff", x), order, axis));
}

/// The function that joins the `values` at the `points` by straight lines, at `x`, which is a tensor of any shape or a
/// number. Where a point is repeated, its last value holds. All three have gradients, which at a point are those of the
/// line to its right if there is one. Throws `ShapeError` unless `points` and `values` are vectors of one length that
/// is not 0, and `ValueError` if the points decrease or are not finite.
template <detail::TensorOrNumber X, int PointRank, Kind PointKind, int ValueRank, Kind ValueKind>
[[nodiscard]] auto interp(const X& x, const Tensor<PointRank, PointKind>& points,
                          const Tensor<ValueRank, ValueKind>& values, const InterpOptions& options = {}) {
  static_assert(detail::ranks_agree(PointRank, 1) && detail::ranks_agree(ValueRank, 1),
                "kiln: interp needs a vector of points and a vector of values");
  constexpr Kind kind = detail::float_kind<detail::common_kind<X, Tensor<PointRank, PointKind>>()>();
  return detail::typed<detail::static_rank<X>, kind, ValueKind>(
      detail::interp(x, detail::float_operand("interp", points), detail::float_operand("interp", values), options));
}

}  // namespace kiln
