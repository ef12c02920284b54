/// \file
/// Running reductions along an axis. Each result has the shape of its input, and a bad axis throws `IndexError`.
#pragma once

#include <cstdint>

#include "kiln/indexed.h"
#include "kiln/tensor.h"

namespace kiln {

namespace detail {

AnyTensor cumsum(const AnyTensor& x, std::int64_t axis);
AnyTensor cumprod(const AnyTensor& x, std::int64_t axis);
AnyIndexed cummax(const AnyTensor& x, std::int64_t axis);
AnyIndexed cummin(const AnyTensor& x, std::int64_t axis);

}  // namespace detail

/// The sum of each element and those before it. Floats accumulate in f64. `Int` and `Bool` give i64, but u64 stays u64.
template <int Rank, Kind K>
[[nodiscard]] auto cumsum(const Tensor<Rank, K>& x, detail::Size axis) {
  return detail::typed<Rank, detail::total_kind<K>>(detail::cumsum(detail::operand_with_axis("cumsum", x), axis));
}

/// The product of each element and those before it, with the dtypes of `cumsum`. Its gradient holds at zeros too.
template <int Rank, Kind K>
[[nodiscard]] auto cumprod(const Tensor<Rank, K>& x, detail::Size axis) {
  return detail::typed<Rank, detail::total_kind<K>>(detail::cumprod(detail::operand_with_axis("cumprod", x), axis));
}

/// The largest element so far, or NaN once there is one, and its index. Of ties the latest is chosen, and gets the
/// gradient.
template <int Rank, Kind K>
[[nodiscard]] Indexed<Rank, K> cummax(const Tensor<Rank, K>& x, detail::Size axis) {
  return detail::typed<Rank, K>(detail::cummax(detail::ordered_along_axis("cummax", x), axis));
}

/// The smallest element so far, as `cummax`.
template <int Rank, Kind K>
[[nodiscard]] Indexed<Rank, K> cummin(const Tensor<Rank, K>& x, detail::Size axis) {
  return detail::typed<Rank, K>(detail::cummin(detail::ordered_along_axis("cummin", x), axis));
}

}  // namespace kiln
