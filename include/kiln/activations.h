/// \file
/// Activation functions.
#pragma once

#include "kiln/tensor.h"

namespace kiln {

/// `maximum(x, 0)`, whose gradient at zero is zero.
template <int Rank, Kind K>
[[nodiscard]] auto relu(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::numeric_kind<K>()>(detail::unary(detail::Op::relu, detail::untyped(x)));
}

}  // namespace kiln
