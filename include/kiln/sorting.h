/// \file
/// Sorting, and what builds on it.
///
/// There is one order: NaN is larger than every number, -0.0 equals 0.0, and equal elements keep the order of their
/// indices, whether the sort is ascending or descending. A bad axis throws `IndexError`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "kiln/indexed.h"
#include "kiln/reduction.h"
#include "kiln/tensor.h"

namespace kiln {

/// The optional settings of `sort` and `argsort`.
struct SortOptions {
  bool descending = false;
};

/// The optional settings of `topk`.
struct TopkOptions {
  /// False chooses the smallest elements.
  bool largest = true;
};

/// The optional settings of `searchsorted`.
struct SearchSortedOptions {
  /// Gives the index after the elements that equal a value, rather than before them.
  bool right = false;
};

/// The result of `unique`. For an `AnyTensor` all three are an `AnyTensor`.
template <int Rank, Kind K = Float>
struct Unique {
  /// The distinct elements, ascending.
  detail::ResultTensor<1, K> values;
  /// Where each element of the input is in `values`: `take(values, 0, inverse)` is the input.
  detail::ResultTensor<Rank, Int, K> inverse;
  /// How often each of `values` occurs.
  detail::ResultTensor<1, Int, K> counts;
};

namespace detail {

using AnyUnique = Unique<dynamic, dynamic_kind>;

AnyIndexed sort(const AnyTensor& x, std::int64_t axis, const SortOptions& options);
AnyTensor argsort(const AnyTensor& x, std::int64_t axis, const SortOptions& options);
AnyIndexed topk(const AnyTensor& x, std::int64_t k, std::int64_t axis, const TopkOptions& options);
/// Over `axes`, or all axes if that is null.
AnyTensor median(const AnyTensor& x, const Axes* axes, bool keep);
AnyTensor searchsorted(const AnyTensor& sorted, const AnyTensor& values, const SearchSortedOptions& options);
AnyUnique unique(const AnyTensor& x);

}  // namespace detail

/// The elements in order along `axis`, and the indices that they had.
template <int Rank, Kind K>
[[nodiscard]] Indexed<Rank, K> sort(const Tensor<Rank, K>& x, detail::Size axis = -1, const SortOptions& options = {}) {
  return detail::typed<Rank, K>(detail::sort(detail::ordered_along_axis("sort", x), axis, options));
}
template <int Rank, Kind K>
[[nodiscard]] Indexed<Rank, K> sort(const Tensor<Rank, K>& x, const SortOptions& options) {
  return sort(x, -1, options);
}

/// The indices of `sort` alone.
template <int Rank, Kind K>
[[nodiscard]] auto argsort(const Tensor<Rank, K>& x, detail::Size axis = -1, const SortOptions& options = {}) {
  return detail::typed<Rank, Int, K>(detail::argsort(detail::ordered_along_axis("argsort", x), axis, options));
}
template <int Rank, Kind K>
[[nodiscard]] auto argsort(const Tensor<Rank, K>& x, const SortOptions& options) {
  return argsort(x, -1, options);
}

/// The first `k` elements of a descending sort along `axis`, and their indices. Throws `ValueError` unless `k` is
/// between 0 and the size of that axis.
template <int Rank, Kind K>
[[nodiscard]] Indexed<Rank, K> topk(const Tensor<Rank, K>& x, detail::Size k, detail::Size axis = -1,
                                    const TopkOptions& options = {}) {
  return detail::typed<Rank, K>(detail::topk(detail::ordered_along_axis("topk", x), k, axis, options));
}
template <int Rank, Kind K>
[[nodiscard]] Indexed<Rank, K> topk(const Tensor<Rank, K>& x, detail::Size k, const TopkOptions& options) {
  return topk(x, k, -1, options);
}

/// The middle element, or as in NumPy the mean of the middle two; NaN if there is one, or no element. It takes axes
/// as `sum` does. The gradient goes to the elements that `sort` puts in the middle.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto median(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::over_axes<Float, Keep>("median", detail::median, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto median(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return median<Rank, K, detail::Size[N]>(x, axes, keep);
}

/// For each of `values`, the i64 index at which inserting it keeps the last axis of `sorted` ascending. A `sorted` of
/// rank 1 serves values of any shape; otherwise the other axes of the two must agree, or it throws `ShapeError`.
template <int SortedRank, Kind K, int Rank, Kind ValueKind>
[[nodiscard]] auto searchsorted(const Tensor<SortedRank, K>& sorted, const Tensor<Rank, ValueKind>& values,
                                const SearchSortedOptions& options = {}) {
  constexpr Kind kind = detail::tensor_kind<Tensor<SortedRank, K>, Tensor<Rank, ValueKind>>();
  const AnyTensor& rows = detail::ordered_along_axis("searchsorted", sorted);
  detail::operand_in<detail::kinds::ordered>("searchsorted", values);
  static_assert(SortedRank == 1 || detail::ranks_agree(SortedRank, Rank),
                "kiln: searchsorted needs one sorted row, or one for each row of the values");
  return detail::typed<Rank, Int, kind>(detail::searchsorted(rows, values, options));
}

/// The distinct elements of the whole tensor, with the inverse indices and the counts. As in PyTorch, each NaN is
/// distinct. The gradient of a value goes to its first occurrence.
template <int Rank, Kind K>
[[nodiscard]] Unique<Rank, K> unique(const Tensor<Rank, K>& x) {
  detail::AnyUnique result = detail::unique(detail::operand_in<detail::kinds::ordered>("unique", x));
  return {detail::typed<1, K>(std::move(result.values)), detail::typed<Rank, Int, K>(std::move(result.inverse)),
          detail::typed<1, Int, K>(std::move(result.counts))};
}

}  // namespace kiln
