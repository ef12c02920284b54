/// \file
/// Tensors as sets of values. Elements compare as with `==`, so NaN equals nothing and -0.0 equals 0.0.
#pragma once

#include <utility>

#include "kiln/tensor.h"

namespace kiln {

/// The result of `unique_all`. For an `AnyTensor` all four are an `AnyTensor`.
template <int Rank, Kind K = Float>
struct UniqueAll {
  /// The distinct elements, ascending.
  detail::ResultTensor<1, K> values;
  /// The row-major position in the input at which each first occurs.
  detail::ResultTensor<1, Int, K> indices;
  /// Where each element of the input is in `values`.
  detail::ResultTensor<Rank, Int, K> inverse;
  /// How often each of `values` occurs.
  detail::ResultTensor<1, Int, K> counts;
};

namespace detail {

AnyTensor isin(const Operand& elements, const Operand& set);
UniqueAll<dynamic, dynamic_kind> unique_all(const AnyTensor& x);

}  // namespace detail

/// Whether each of `elements` equals some element of `set`, which may have any shape. Either may be a number. For n
/// elements and a set of m, the time grows at most as (n + m) log m.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto isin(const A& elements, const B& set) {
  constexpr Kind kind = detail::allowed_kind<detail::kinds::ordered, detail::tensor_kind<A, B>()>();
  return detail::typed<detail::static_rank<A>, Bool, kind>(detail::isin(elements, set));
}

/// `unique`, and also where each value first occurs.
template <int Rank, Kind K>
[[nodiscard]] UniqueAll<Rank, K> unique_all(const Tensor<Rank, K>& x) {
  auto [values, indices, inverse, counts] =
      detail::unique_all(detail::operand_in<detail::kinds::ordered>("unique_all", x));
  return {detail::typed<1, K>(std::move(values)), detail::typed<1, Int, K>(std::move(indices)),
          detail::typed<Rank, Int, K>(std::move(inverse)), detail::typed<1, Int, K>(std::move(counts))};
}

}  // namespace kiln
