/// \file
/// The result of operations that choose elements along an axis.
#pragma once

#include <utility>

#include "kiln/tensor.h"

namespace kiln {

/// Chosen elements, and the i64 indices along the axis at which they were found: `auto [values, indices] = ...`.
/// For an `AnyTensor` both are an `AnyTensor`.
template <int Rank, Kind K = Float>
struct Indexed {
  Tensor<Rank, K> values;
  detail::ResultTensor<Rank, Int, K> indices;
};

namespace detail {

/// The untyped handle of `x`, whose elements are compared along an axis.
template <int Rank, Kind K>
auto& ordered_along_axis(const char* operation, const Tensor<Rank, K>& x) {
  operand_in<kinds::ordered>(operation, x);
  return operand_with_axis(operation, x);
}

using AnyIndexed = Indexed<dynamic, dynamic_kind>;

template <int Rank, Kind K>
Indexed<Rank, K> typed(AnyIndexed&& x) {
  return {typed<Rank, K>(std::move(x.values)), typed<Rank, Int, K>(std::move(x.indices))};
}

}  // namespace detail
}  // namespace kiln
