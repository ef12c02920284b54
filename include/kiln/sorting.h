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
  /// Gives the place after the elements that equal a value, rather than before them.
  bool right = false;
};

/// The result of `unique`.
template <int Rank, Kind K = Float>
struct Unique {
  /// The distinct elements, ascending.
  Tensor<1, K> values;
  /// Where each element of the input is in `values`: `take(values, 0, inverse)` is the input.
  Tensor<Rank, Int> inverse;
  /// How often each of `values` occurs.
  Tensor<1, Int> counts;
};

namespace detail {

struct AnyUnique {
  AnyTensor values;
  AnyTensor inverse;
  AnyTensor counts;
};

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
  return detail::typed<detail::rank_with_axis<Rank>(), K>(detail::sort(x, axis, options));
}
template <int Rank, Kind K>
[[nodiscard]] Indexed<Rank, K> sort(const Tensor<Rank, K>& x, const SortOptions& options) {
  return sort(x, -1, options);
}

/// The indices of `sort` alone.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, Int> argsort(const Tensor<Rank, K>& x, detail::Size axis = -1,
                                        const SortOptions& options = {}) {
  return detail::typed<detail::rank_with_axis<Rank>(), Int>(detail::argsort(x, axis, options));
}
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, Int> argsort(const Tensor<Rank, K>& x, const SortOptions& options) {
  return argsort(x, -1, options);
}

/// The first `k` elements of a descending sort along `axis`, and their indices. Throws `ValueError` unless `k` is
/// between 0 and the size of that axis.
template <int Rank, Kind K>
[[nodiscard]] Indexed<Rank, K> topk(const Tensor<Rank, K>& x, detail::Size k, detail::Size axis = -1,
                                    const TopkOptions& options = {}) {
  return detail::typed<detail::rank_with_axis<Rank>(), K>(detail::topk(x, k, axis, options));
}
template <int Rank, Kind K>
[[nodiscard]] Indexed<Rank, K> topk(const Tensor<Rank, K>& x, detail::Size k, const TopkOptions& options) {
  return topk(x, k, -1, options);
}

/// The middle element, or as in NumPy the mean of the middle two; NaN if there is one, or no element. It takes axes
/// as `sum` does. The gradient goes to the elements that `sort` puts in the middle.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto median(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::over_axes<detail::float_kind<K>(), Keep>(detail::median, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto median(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return median<Rank, K, detail::Size[N]>(x, axes, keep);
}

/// For each of `values`, the i64 index at which inserting it keeps the last axis of `sorted` ascending. A `sorted` of
/// rank 1 serves values of any shape; otherwise the other axes of the two must agree, or it throws `ShapeError`.
template <int SortedRank, Kind K, int Rank, Kind ValueKind>
[[nodiscard]] Tensor<Rank, Int> searchsorted(const Tensor<SortedRank, K>& sorted, const Tensor<Rank, ValueKind>& values,
                                             const SearchSortedOptions& options = {}) {
  static_assert(K == ValueKind,
                "kiln: the operands are of different kinds; convert one with .to<Float>() or .to<Int>()");
  static_assert(
      detail::rank_with_axis<SortedRank>() == 1 || SortedRank == dynamic || Rank == dynamic || SortedRank == Rank,
      "kiln: searchsorted needs one sorted row, or one for each row of the values");
  return detail::typed<Rank, Int>(detail::searchsorted(sorted, values, options));
}

/// The distinct elements of the whole tensor, with their places and counts. As in PyTorch, each NaN is distinct. The
/// gradient of a value goes to its first occurrence.
template <int Rank, Kind K>
[[nodiscard]] Unique<Rank, K> unique(const Tensor<Rank, K>& x) {
  detail::AnyUnique result = detail::unique(x);
  return {detail::typed<1, K>(std::move(result.values)), detail::typed<Rank, Int>(std::move(result.inverse)),
          detail::typed<1, Int>(std::move(result.counts))};
}

}  // namespace kiln
