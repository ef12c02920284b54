/// \file
/// Counting the elements of a tensor of any shape into bins.
///
/// Counts are i64. With `weights`, which have the shape of the tensor, each bin has the sum of its elements' weights
/// instead, with the dtype of `sum(weights)` and a gradient. Floats are added in f64.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "kiln/detail/named_only.h"
#include "kiln/tensor.h"

namespace kiln {

struct HistogramOptions {
  detail::NamedOnly named = {};
  /// The first and the last edge, if the bins are given as a number: `{.range = {{0, 1}}}`. By default they are the
  /// smallest and the largest finite element. If the two are equal, each moves outwards by 0.5.
  std::optional<std::array<double, 2>> range = {};
};

struct BincountOptions {
  detail::NamedOnly named = {};
  /// The result has at least this many bins.
  std::int64_t min_length = 0;
};

namespace detail {

AnyTensor histogram_density(const AnyTensor& counts, const AnyTensor& edges);

}  // namespace detail

/// The result of `histogram`. If an argument is an `AnyTensor`, both members are.
template <Kind CountKind = Int, Kind EdgeKind = Float>
struct Histogram {
  /// The counts divided by their total and by the widths of their bins, so that their integral is 1. It has the dtype
  /// of the edges, or the default dtype if those are `Int`.
  [[nodiscard]] auto density() const {
    return detail::typed<1, Float, CountKind, EdgeKind>(detail::histogram_density(counts, edges));
  }

  detail::ResultTensor<1, CountKind, EdgeKind> counts;
  /// There is one more edge than there are bins. They are not tracked.
  detail::ResultTensor<1, EdgeKind, CountKind> edges;
};

namespace detail {

using AnyHistogram = Histogram<dynamic_kind, dynamic_kind>;

// `weights` may be null. `bins` is their number, or their edges.
AnyHistogram histogram(const AnyTensor& x, const Operand& bins, const AnyTensor* weights,
                       const HistogramOptions& options);
AnyTensor bincount(const AnyTensor& x, const AnyTensor* weights, const BincountOptions& options);

template <Kind CountKind, int Rank, Kind K, class Bins>
auto typed_histogram(const Tensor<Rank, K>& x, const Bins& bins, const AnyTensor* weights,
                     const HistogramOptions& options) {
  static_assert(Integer<Bins> || TensorHandle<Bins>, "kiln: histogram takes a number of bins, or a tensor of edges");
  if constexpr (TensorHandle<Bins>) {
    numeric_operand("histogram", bins);
    KILN_REQUIRE_RANK("histogram", bins, 1, 1, "the edges of a histogram are a vector");
  }
  constexpr Kind edge_kind = K == dynamic_kind ? K : (TensorHandle<Bins> ? static_kind<Bins> : Float);
  auto [counts, edges] = detail::histogram(numeric_operand("histogram", x), bins, weights, options);
  return Histogram<CountKind, edge_kind>{typed<1, CountKind, edge_kind>(std::move(counts)),
                                         typed<1, edge_kind, CountKind>(std::move(edges))};
}

}  // namespace detail

/// `bins` is a number of equal bins, or a vector of edges that do not decrease. As in NumPy, a bin holds its left edge,
/// and only the last also its right one. NaN, and whatever lies outside the edges, is not counted. Equal bins have f32
/// edges, or f64 ones for f64 and `Int`. Throws `ValueError` if there is no bin, if the edges or the range are out of
/// order, or if equal bins are too narrow for their dtype.
template <int Rank, Kind K, class Bins = int>
[[nodiscard]] auto histogram(const Tensor<Rank, K>& x, const Bins& bins = 10, const HistogramOptions& options = {}) {
  return detail::typed_histogram<Int>(x, bins, nullptr, options);
}
template <int Rank, Kind K, class Bins, int WeightRank, Kind WeightKind>
[[nodiscard]] auto histogram(const Tensor<Rank, K>& x, const Bins& bins, const Tensor<WeightRank, WeightKind>& weights,
                             const HistogramOptions& options = {}) {
  return detail::typed_histogram<WeightKind>(x, bins, &detail::numeric_operand("histogram", weights), options);
}

/// How often each of 0, 1, ..., `max(x)` occurs. Throws `ValueError` for a negative element.
template <int Rank, Kind K>
[[nodiscard]] auto bincount(const Tensor<Rank, K>& x, const BincountOptions& options = {}) {
  return detail::typed<1, Int, K>(detail::bincount(detail::index_operand("bincount", x), nullptr, options));
}
template <int Rank, Kind K, int WeightRank, Kind WeightKind>
[[nodiscard]] auto bincount(const Tensor<Rank, K>& x, const Tensor<WeightRank, WeightKind>& weights,
                            const BincountOptions& options = {}) {
  return detail::typed<1, WeightKind, K>(
      detail::bincount(detail::index_operand("bincount", x), &detail::numeric_operand("bincount", weights), options));
}

}  // namespace kiln
