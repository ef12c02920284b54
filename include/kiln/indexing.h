/// \file
/// Selecting elements by tensors of indices. An index out of range throws `IndexError`.
#pragma once

#include "kiln/tensor.h"

namespace kiln {

namespace detail {

AnyTensor gather(const AnyTensor& x, std::int64_t axis, const AnyTensor& indices);
AnyTensor take(const AnyTensor& x, std::int64_t axis, const AnyTensor& indices);

}  // namespace detail

/// One element of `x` for each index: along axis 1, `result(i, j) = x(i, indices(i, j))`. The result has the shape of
/// `indices`, which may be no larger than `x` on the other axes. As in PyTorch, indices are not negative.
template <int Rank, Kind K, int IndexRank, Kind IndexKind>
[[nodiscard]] Tensor<IndexRank, K> gather(const Tensor<Rank, K>& x, detail::Size axis,
                                          const Tensor<IndexRank, IndexKind>& indices) {
  static_assert(IndexKind == Int, "kiln: indices must be an Int tensor");
  static_assert(Rank == dynamic || IndexRank == dynamic || Rank == IndexRank,
                "kiln: gather needs indices of the tensor's rank; take selects whole slices");
  return detail::typed<IndexRank, K>(detail::gather(x, axis, indices));
}

/// Whole slices of `x`: `take(x, 0, rows)`. The axes of `indices` replace `axis` in the result's shape. As in NumPy,
/// negative indices count from the end.
template <int Rank, Kind K, int IndexRank, Kind IndexKind>
[[nodiscard]] auto take(const Tensor<Rank, K>& x, detail::Size axis, const Tensor<IndexRank, IndexKind>& indices) {
  static_assert(IndexKind == Int, "kiln: indices must be an Int tensor");
  constexpr int others = detail::changed_rank<Rank, -1>();
  constexpr int rank = others == dynamic || IndexRank == dynamic ? dynamic : others + IndexRank;
  return detail::typed<rank, K>(detail::take(x, axis, indices));
}

}  // namespace kiln
