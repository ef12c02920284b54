/// \file
/// Softmax and its relatives, which turn scores along an axis into probabilities.
#pragma once

#include "kiln/tensor.h"

namespace kiln {

namespace detail {

AnyTensor softmax(const AnyTensor& x, std::int64_t axis);
AnyTensor log_softmax(const AnyTensor& x, std::int64_t axis);

}  // namespace detail

/// `exp(x) / sum(exp(x))` along `axis`, computed without overflow.
template <int Rank, Kind K>
[[nodiscard]] auto softmax(const Tensor<Rank, K>& x, detail::Size axis) {
  static_assert(Rank != 0, "kiln: softmax needs a tensor with at least one axis");
  return detail::typed<Rank, detail::float_kind<K>()>(detail::softmax(x, axis));
}

/// `log(softmax(x, axis))`, computed without underflow.
template <int Rank, Kind K>
[[nodiscard]] auto log_softmax(const Tensor<Rank, K>& x, detail::Size axis) {
  static_assert(Rank != 0, "kiln: log_softmax needs a tensor with at least one axis");
  return detail::typed<Rank, detail::float_kind<K>()>(detail::log_softmax(x, axis));
}

}  // namespace kiln
