/// \file
/// Statistics of `Float` tensors. `var`, `stddev` and `norm` also take `Complex` ones, and give `Float` results.
///
/// All but `cov` take their axes as the reductions do, and then their options: `var(x)`,
/// `var(x, 0, {.correction = 1})`, `norm(x, {1, 2}, keepdim, {.p = 1})`, `norm(x, {.p = 3})`.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/detail/named_only.h"
#include "kiln/detail/tensor_field.h"
#include "kiln/reduction.h"
#include "kiln/tensor.h"

namespace kiln {
namespace detail {

inline constexpr char fweights_name[] = "cov: fweights";
inline constexpr char aweights_name[] = "cov: aweights";

}  // namespace detail

struct VarianceOptions {
  detail::NamedOnly named = {};
  /// The sum of squares is divided by the number of values less this. The default is NumPy's; PyTorch's is 1.
  double correction = 0;
};

struct NormOptions {
  detail::NamedOnly named = {};
  /// Any number, or an infinity.
  double p = 2;
};

struct CovarianceOptions {
  detail::NamedOnly named = {};
  /// The sums of products are divided by the number of observations less this.
  double correction = 1;
  /// How many times each observation was made. By default, once.
  detail::TensorField<detail::fweights_name, 1, Int> fweights = {};
  /// The importance of each observation. By default they are equal.
  detail::TensorField<detail::aweights_name, 1> aweights = {};
};

namespace detail {

// Over `axes`, or over all axes if that is null.
AnyTensor var(const AnyTensor& x, const Axes* axes, bool keep, const VarianceOptions& options);
AnyTensor stddev(const AnyTensor& x, const Axes* axes, bool keep, const VarianceOptions& options);
AnyTensor norm(const AnyTensor& x, const Axes* axes, bool keep, const NormOptions& options);
AnyTensor logsumexp(const AnyTensor& x, const Axes* axes, bool keep);

AnyTensor cov(const AnyTensor& x, const CovarianceOptions& options);

/// `over_axes` for a statistic of distances, which is `Float` for a `Complex` tensor too.
template <class Keep>
auto real_statistic(const char* operation, auto function, const auto& x, const auto& which, const auto& options) {
  return over_axes<Float, Keep, kinds::inexact>(operation, function, x, which, options);
}

}  // namespace detail

/// The mean squared distance from the mean. It stays accurate where the mean is far larger than the spread, and is
/// exactly zero for equal values. If the correction leaves no values to divide by, it is infinite or NaN.
template <int Rank, Kind K>
[[nodiscard]] auto var(const Tensor<Rank, K>& x, const VarianceOptions& options = {}) {
  return detail::real_statistic<detail::DropDim>("var", detail::var, x, detail::AllAxes{}, options);
}
template <int Rank, Kind K, class Which = detail::OneAxis>
[[nodiscard]] auto var(const Tensor<Rank, K>& x, const Which& axes, const VarianceOptions& options = {}) {
  return detail::real_statistic<detail::DropDim>("var", detail::var, x, axes, options);
}
template <int Rank, Kind K, class Which>
[[nodiscard]] auto var(const Tensor<Rank, K>& x, const Which& axes, KeepDim /*keep*/,
                       const VarianceOptions& options = {}) {
  return detail::real_statistic<KeepDim>("var", detail::var, x, axes, options);
}
template <int Rank, Kind K, std::size_t N>
  requires(N > 1)
[[nodiscard]] auto var(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], const VarianceOptions& options = {}) {
  return detail::real_statistic<detail::DropDim>("var", detail::var, x, axes, options);
}
template <int Rank, Kind K, std::size_t N>
[[nodiscard]] auto var(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], KeepDim /*keep*/,
                       const VarianceOptions& options = {}) {
  return detail::real_statistic<KeepDim>("var", detail::var, x, axes, options);
}

/// The square root of `var`. Where it is zero, so is its gradient.
template <int Rank, Kind K>
[[nodiscard]] auto stddev(const Tensor<Rank, K>& x, const VarianceOptions& options = {}) {
  return detail::real_statistic<detail::DropDim>("stddev", detail::stddev, x, detail::AllAxes{}, options);
}
template <int Rank, Kind K, class Which = detail::OneAxis>
[[nodiscard]] auto stddev(const Tensor<Rank, K>& x, const Which& axes, const VarianceOptions& options = {}) {
  return detail::real_statistic<detail::DropDim>("stddev", detail::stddev, x, axes, options);
}
template <int Rank, Kind K, class Which>
[[nodiscard]] auto stddev(const Tensor<Rank, K>& x, const Which& axes, KeepDim /*keep*/,
                          const VarianceOptions& options = {}) {
  return detail::real_statistic<KeepDim>("stddev", detail::stddev, x, axes, options);
}
template <int Rank, Kind K, std::size_t N>
  requires(N > 1)
[[nodiscard]] auto stddev(const Tensor<Rank, K>& x, const detail::Size (&axes)[N],
                          const VarianceOptions& options = {}) {
  return detail::real_statistic<detail::DropDim>("stddev", detail::stddev, x, axes, options);
}
template <int Rank, Kind K, std::size_t N>
[[nodiscard]] auto stddev(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], KeepDim /*keep*/,
                          const VarianceOptions& options = {}) {
  return detail::real_statistic<KeepDim>("stddev", detail::stddev, x, axes, options);
}

/// The vector norm `sum(abs(x)^p)^(1/p)`, by default the Euclidean length; a bare number, as in `norm(x, 1)`, is an
/// axis. `p = 0` counts the values that are not zero, and the infinities give the largest and smallest magnitude.
/// No power overflows or underflows on the way, and the gradient at zero is zero. Throws `ShapeError` for a negative
/// `p` and an empty axis.
template <int Rank, Kind K>
[[nodiscard]] auto norm(const Tensor<Rank, K>& x, const NormOptions& options = {}) {
  return detail::real_statistic<detail::DropDim>("norm", detail::norm, x, detail::AllAxes{}, options);
}
template <int Rank, Kind K, class Which = detail::OneAxis>
[[nodiscard]] auto norm(const Tensor<Rank, K>& x, const Which& axes, const NormOptions& options = {}) {
  return detail::real_statistic<detail::DropDim>("norm", detail::norm, x, axes, options);
}
template <int Rank, Kind K, class Which>
[[nodiscard]] auto norm(const Tensor<Rank, K>& x, const Which& axes, KeepDim /*keep*/,
                        const NormOptions& options = {}) {
  return detail::real_statistic<KeepDim>("norm", detail::norm, x, axes, options);
}
template <int Rank, Kind K, std::size_t N>
  requires(N > 1)
[[nodiscard]] auto norm(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], const NormOptions& options = {}) {
  return detail::real_statistic<detail::DropDim>("norm", detail::norm, x, axes, options);
}
template <int Rank, Kind K, std::size_t N>
[[nodiscard]] auto norm(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], KeepDim /*keep*/,
                        const NormOptions& options = {}) {
  return detail::real_statistic<KeepDim>("norm", detail::norm, x, axes, options);
}

/// `log(sum(exp(x)))` without overflow. No values, or only -infinity, give -infinity and a gradient of zero.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto logsumexp(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::over_axes<Float, Keep>("logsumexp", detail::logsumexp, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto logsumexp(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep /*keep*/ = {}) {
  return detail::over_axes<Float, Keep>("logsumexp", detail::logsumexp, x, axes);
}

/// The covariance matrix [variables, variables] of [variables, observations]; of one vector of observations, its
/// variance. Throws `ShapeError` unless there is a weight for each observation, and `ValueError` if one is negative or
/// all are zero.
template <int Rank, Kind K>
[[nodiscard]] auto cov(const Tensor<Rank, K>& x, const CovarianceOptions& options = {}) {
  KILN_REQUIRE_RANK("cov", x, 1, 2, "cov needs [variables, observations], or one vector");
  constexpr int rank = Rank == 1 ? 0 : Rank;
  return detail::typed<rank, K>(detail::cov(detail::float_operand("cov", x), options));
}

}  // namespace kiln
