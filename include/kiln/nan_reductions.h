/// \file
/// Reductions that skip NaN, for data with missing values. `nanmedian` and `nanquantile` are in quantile.h.
///
/// Each takes the axes, options and kinds of its namesake in reduction.h or statistics.h, and gives its dtype. A NaN
/// gets a gradient of zero, and spoils no other gradient. A complex number is skipped if either part is NaN.
#pragma once

#include <cstddef>

#include "kiln/reduction.h"
#include "kiln/statistics.h"

namespace kiln {

namespace detail {

// Over `axes`, or over all axes if that is null.
AnyTensor reduce_without_nan(const AnyTensor& x, const Axes* axes, bool keep, const char* operation,
                             ReduceOp reduction);
AnyTensor nanvar(const AnyTensor& x, const Axes* axes, bool keep, const VarianceOptions& options);
AnyTensor nanstd(const AnyTensor& x, const Axes* axes, bool keep, const VarianceOptions& options);

template <KindSet Allowed, Kind Result, class Keep, int Rank, Kind K, class Which>
auto reduction_without_nan(const char* operation, ReduceOp reduction, const Tensor<Rank, K>& x, const Which& which) {
  return over_axes<Result, Keep, Allowed>(operation, reduce_without_nan, x, which, operation, reduction);
}

}  // namespace detail

/// The sum, which is 0 if all are NaN.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto nansum(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::reduction_without_nan<detail::kinds::any, detail::total_kind<K>, Keep>("nansum", detail::ReduceOp::sum,
                                                                                        x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto nansum(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return nansum<Rank, K, detail::Size[N]>(x, axes, keep);
}

/// The product, which is 1 if all are NaN.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto nanprod(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::reduction_without_nan<detail::kinds::any, detail::total_kind<K>, Keep>(
      "nanprod", detail::ReduceOp::prod, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto nanprod(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return nanprod<Rank, K, detail::Size[N]>(x, axes, keep);
}

/// The mean, which is NaN if all are.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto nanmean(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::reduction_without_nan<detail::kinds::inexact, K, Keep>("nanmean", detail::ReduceOp::mean, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto nanmean(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return nanmean<Rank, K, detail::Size[N]>(x, axes, keep);
}

/// The largest value, which is NaN if all are. Ties share the gradient. Throws `ShapeError` for an empty axis.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto nanmax(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::reduction_without_nan<detail::kinds::ordered, K, Keep>("nanmax", detail::ReduceOp::max, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto nanmax(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return nanmax<Rank, K, detail::Size[N]>(x, axes, keep);
}

/// The smallest value, as `nanmax`.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto nanmin(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::reduction_without_nan<detail::kinds::ordered, K, Keep>("nanmin", detail::ReduceOp::min, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto nanmin(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return nanmin<Rank, K, detail::Size[N]>(x, axes, keep);
}

/// The index of the first largest value. Throws `ValueError` if all are NaN, and `ShapeError` for an empty axis.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto nanargmax(const Tensor<Rank, K>& x, const Which& axis = {}, Keep /*keep*/ = {}) {
  static_assert(detail::Integer<Which> || detail::OneOf<Which, detail::AllAxes, KeepDim>,
                "kiln: nanargmax takes one axis");
  return detail::reduction_without_nan<detail::kinds::ordered, Int, Keep>("nanargmax", detail::ReduceOp::argmax, x,
                                                                          axis);
}

/// The index of the first smallest value, as `nanargmax`.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto nanargmin(const Tensor<Rank, K>& x, const Which& axis = {}, Keep /*keep*/ = {}) {
  static_assert(detail::Integer<Which> || detail::OneOf<Which, detail::AllAxes, KeepDim>,
                "kiln: nanargmin takes one axis");
  return detail::reduction_without_nan<detail::kinds::ordered, Int, Keep>("nanargmin", detail::ReduceOp::argmin, x,
                                                                          axis);
}

/// The variance of a `Float` tensor, as accurate as `var`. It is NaN if the correction leaves no values to divide by.
template <int Rank, Kind K>
[[nodiscard]] auto nanvar(const Tensor<Rank, K>& x, const VarianceOptions& options = {}) {
  return detail::over_axes<Float, detail::DropDim>("nanvar", detail::nanvar, x, detail::AllAxes{}, options);
}
template <int Rank, Kind K, class Which = detail::OneAxis>
[[nodiscard]] auto nanvar(const Tensor<Rank, K>& x, const Which& axes, const VarianceOptions& options = {}) {
  return detail::over_axes<Float, detail::DropDim>("nanvar", detail::nanvar, x, axes, options);
}
template <int Rank, Kind K, class Which>
[[nodiscard]] auto nanvar(const Tensor<Rank, K>& x, const Which& axes, KeepDim /*keep*/,
                          const VarianceOptions& options = {}) {
  return detail::over_axes<Float, KeepDim>("nanvar", detail::nanvar, x, axes, options);
}
template <int Rank, Kind K, std::size_t N>
  requires(N > 1)
[[nodiscard]] auto nanvar(const Tensor<Rank, K>& x, const detail::Size (&axes)[N],
                          const VarianceOptions& options = {}) {
  return detail::over_axes<Float, detail::DropDim>("nanvar", detail::nanvar, x, axes, options);
}
template <int Rank, Kind K, std::size_t N>
[[nodiscard]] auto nanvar(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], KeepDim /*keep*/,
                          const VarianceOptions& options = {}) {
  return detail::over_axes<Float, KeepDim>("nanvar", detail::nanvar, x, axes, options);
}

/// The square root of `nanvar`. Where it is zero, so is its gradient.
template <int Rank, Kind K>
[[nodiscard]] auto nanstd(const Tensor<Rank, K>& x, const VarianceOptions& options = {}) {
  return detail::over_axes<Float, detail::DropDim>("nanstd", detail::nanstd, x, detail::AllAxes{}, options);
}
template <int Rank, Kind K, class Which = detail::OneAxis>
[[nodiscard]] auto nanstd(const Tensor<Rank, K>& x, const Which& axes, const VarianceOptions& options = {}) {
  return detail::over_axes<Float, detail::DropDim>("nanstd", detail::nanstd, x, axes, options);
}
template <int Rank, Kind K, class Which>
[[nodiscard]] auto nanstd(const Tensor<Rank, K>& x, const Which& axes, KeepDim /*keep*/,
                          const VarianceOptions& options = {}) {
  return detail::over_axes<Float, KeepDim>("nanstd", detail::nanstd, x, axes, options);
}
template <int Rank, Kind K, std::size_t N>
  requires(N > 1)
[[nodiscard]] auto nanstd(const Tensor<Rank, K>& x, const detail::Size (&axes)[N],
                          const VarianceOptions& options = {}) {
  return detail::over_axes<Float, detail::DropDim>("nanstd", detail::nanstd, x, axes, options);
}
template <int Rank, Kind K, std::size_t N>
[[nodiscard]] auto nanstd(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], KeepDim /*keep*/,
                          const VarianceOptions& options = {}) {
  return detail::over_axes<Float, KeepDim>("nanstd", detail::nanstd, x, axes, options);
}

}  // namespace kiln
