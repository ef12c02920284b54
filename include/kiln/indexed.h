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

using AnyIndexed = Indexed<dynamic, dynamic_kind>;

template <int Rank, Kind K>
Indexed<Rank, K> typed(AnyIndexed&& x) {
  return {typed<Rank, K>(std::move(x.values)), typed<Rank, Int, K>(std::move(x.indices))};
}

}  // namespace detail
}  // namespace kiln
