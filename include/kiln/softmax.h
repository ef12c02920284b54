/// \file
/// Softmax and its relatives, which turn scores along an axis into probabilities.
///
/// A NaN or a positive infinity makes its whole row NaN. If the gradient of such a row is all zeros, so is that of
/// its input. A bad axis throws `IndexError`.
#pragma once

#include "kiln/tensor.h"

namespace kiln {

namespace detail {

AnyTensor softmax(const AnyTensor& x, std::int64_t axis);
AnyTensor log_softmax(const AnyTensor& x, std::int64_t axis);
AnyTensor softmin(const AnyTensor& x, std::int64_t axis);
AnyTensor quiet_softmax(const AnyTensor& x, std::int64_t axis);

}  // namespace detail

/// `exp(x) / sum(exp(x))` along `axis`, computed without overflow. A row of negative infinities gives NaN.
template <int Rank, Kind K>
[[nodiscard]] auto softmax(const Tensor<Rank, K>& x, detail::Size axis) {
  KILN_REQUIRE_RANK("softmax", x, 1, max_rank, "softmax needs a tensor with at least one axis");
  return detail::typed<Rank, K>(detail::softmax(detail::float_operand("softmax", x), axis));
}

/// `log(softmax(x, axis))`, computed without underflow. A result near zero keeps its digits.
template <int Rank, Kind K>
[[nodiscard]] auto log_softmax(const Tensor<Rank, K>& x, detail::Size axis) {
  KILN_REQUIRE_RANK("log_softmax", x, 1, max_rank, "log_softmax needs a tensor with at least one axis");
  return detail::typed<Rank, K>(detail::log_softmax(detail::float_operand("log_softmax", x), axis));
}

/// `softmax(-x, axis)`.
template <int Rank, Kind K>
[[nodiscard]] auto softmin(const Tensor<Rank, K>& x, detail::Size axis) {
  KILN_REQUIRE_RANK("softmin", x, 1, max_rank, "softmin needs a tensor with at least one axis");
  return detail::typed<Rank, K>(detail::softmin(detail::float_operand("softmin", x), axis));
}

/// `exp(x) / (1 + sum(exp(x)))` along `axis`: a softmax whose row can be near zero everywhere.
template <int Rank, Kind K>
[[nodiscard]] auto quiet_softmax(const Tensor<Rank, K>& x, detail::Size axis) {
  KILN_REQUIRE_RANK("quiet_softmax", x, 1, max_rank, "quiet_softmax needs a tensor with at least one axis");
  return detail::typed<Rank, K>(detail::quiet_softmax(detail::float_operand("quiet_softmax", x), axis));
}

}  // namespace kiln
