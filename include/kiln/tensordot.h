/// \file
/// Sums of products over chosen axes. `Int` products are exact, and wrap in the operands' dtype.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/products.h"

namespace kiln {

namespace detail {

AnyTensor tensordot(const AnyTensor& a, const AnyTensor& b, const Axes& axes_of_a, const Axes& axes_of_b);
AnyTensor tensordot(const AnyTensor& a, const AnyTensor& b, std::int64_t count);
AnyTensor vecdot(const AnyTensor& a, const AnyTensor& b, std::int64_t axis);

/// `tensordot` over `Count` axes of each operand, which may be `dynamic`.
template <int Count, int RankA, Kind KindA, int RankB, Kind KindB, class... Which>
auto typed_tensordot(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b, const Which&... which) {
  constexpr bool is_static = Count != dynamic && RankA != dynamic && RankB != dynamic;
  static_assert(!is_static || (Count <= RankA && Count <= RankB),
                "kiln: the tensor has too few axes for this operation");
  constexpr int rank = changed_rank<is_static ? RankA : dynamic, is_static ? RankB - 2 * Count : 0>();
  return typed<rank, product_kind<KindA, KindB>()>(
      detail::tensordot(product_operand("tensordot", a), untyped(b), which...));
}

}  // namespace detail

/// The sum of products over the last `Count` axes of `a` and the first `Count` of `b`. The result has the other axes of
/// `a`, and then those of `b`. Nothing is conjugated. Throws `ShapeError` unless the paired axes have equal sizes.
template <int Count = 2, int RankA, Kind KindA, int RankB, Kind KindB>
[[nodiscard]] auto tensordot(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b) {
  static_assert(Count >= 0, "kiln: tensordot sums over zero or more axes");
  return detail::typed_tensordot<Count>(a, b, std::int64_t{Count});
}

/// The same for a count that is known only at run time. The result has dynamic rank.
template <int RankA, Kind KindA, int RankB, Kind KindB>
[[nodiscard]] auto tensordot(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b, detail::Size count) {
  return detail::typed_tensordot<dynamic>(a, b, std::int64_t{count});
}

/// The same over any pairs of axes: `tensordot(a, b, {0, 2}, {1, 0})`. An `Axes` or a vector gives dynamic rank.
template <int RankA, Kind KindA, int RankB, Kind KindB, std::size_t N>
[[nodiscard]] auto tensordot(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b,
                             const detail::Size (&axes_of_a)[N], const detail::Size (&axes_of_b)[N]) {
  return detail::typed_tensordot<int{N}>(a, b, Axes(axes_of_a), Axes(axes_of_b));
}
template <int RankA, Kind KindA, int RankB, Kind KindB, class List>
[[nodiscard]] auto tensordot(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b, const List& axes_of_a,
                             const List& axes_of_b) {
  static_assert(std::convertible_to<const List&, Axes>, "kiln: the axes go in braces, as in tensordot(a, b, {1}, {0})");
  return detail::typed_tensordot<detail::static_length<List>>(a, b, Axes(axes_of_a), Axes(axes_of_b));
}

/// `sum(conj(a) * b, axis)`: the dot products of the vectors along `axis` of the shape that `a` and `b` broadcast to.
/// Throws `ShapeError` unless both have that axis, with one size.
template <int RankA, Kind KindA, int RankB, Kind KindB>
[[nodiscard]] auto vecdot(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b, detail::Size axis = -1) {
  constexpr int rank = detail::broadcast_rank<Tensor<RankA, KindA>, Tensor<RankB, KindB>>();
  detail::product_operand("vecdot", a);
  return detail::typed<detail::changed_rank<rank, -1>(), detail::product_kind<KindA, KindB>()>(
      detail::vecdot(detail::operand_with_axis("vecdot", a), detail::operand_with_axis("vecdot", b), axis));
}

}  // namespace kiln
