/// \file
/// The result of operations that choose elements along an axis.
#pragma once

#include <utility>

#include "kiln/tensor.h"

namespace kiln {

/// Chosen elements, and the i64 indices along the axis at which they were found: `auto [values, indices] = ...`.
template <int Rank, Kind K = Float>
struct Indexed {
  Tensor<Rank, K> values;
  Tensor<Rank, Int> indices;
};

namespace detail {

struct AnyIndexed {
  AnyTensor values;
  AnyTensor indices;
};

template <int Rank, Kind K>
Indexed<Rank, K> typed(AnyIndexed&& x) {
  return {typed<Rank, K>(std::move(x.values)), typed<Rank, Int>(std::move(x.indices))};
}

/// `Rank`, for an operation that works along an axis.
template <int Rank>
constexpr int rank_with_axis() {
  static_assert(Rank != 0, "kiln: this operation works along an axis, and rank 0 has none; use unsqueeze(0)");
  return Rank;
}

}  // namespace detail
}  // namespace kiln
