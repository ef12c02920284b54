/// \file
/// Quantiles of `Float` tensors.
///
/// They take `q`, then their axes as the reductions do, and then their options: `quantile(x, 0.9)`,
/// `quantile(x, {0.25, 0.75}, 1, keepdim, {.method = QuantileMethod::lower})`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "kiln/detail/named_only.h"
#include "kiln/reduction.h"

namespace kiln {

/// What a quantile is if its position, `q * (n - 1)` among `n` sorted values, lies between two of them.
enum class QuantileMethod : std::uint8_t {
  /// The point at that position on the line between them.
  linear,
  lower,
  higher,
  /// The nearer one. Halfway it is the one at the even position.
  nearest,
  /// Their mean.
  midpoint,
};

struct QuantileOptions {
  detail::NamedOnly named = {};
  QuantileMethod method = QuantileMethod::linear;
};

namespace detail {

using Levels = std::initializer_list<double>;

/// A vector of f64 on `device`.
AnyTensor quantile_levels(std::span<const double> q, Device device);

// Over `axes`, or over all axes if that is null.
AnyTensor quantile(const AnyTensor& x, const Axes* axes, bool keep, const Operand& q, const QuantileOptions& options);
AnyTensor nanquantile(const AnyTensor& x, const Axes* axes, bool keep, const Operand& q,
                      const QuantileOptions& options);
AnyTensor nanmedian(const AnyTensor& x, const Axes* axes, bool keep);

template <class Keep, class Function, int Rank, Kind K, class Q, class Which>
auto typed_quantile(const char* operation, Function function, const Tensor<Rank, K>& x, const Q& q, const Which& which,
                    const QuantileOptions& options) {
  if constexpr (TensorOrNumber<Q>) {
    if constexpr (TensorHandle<Q>) {
      float_operand(operation, q);
      KILN_REQUIRE_RANK(operation, q, 0, 1, "q must be a number or a vector");
    }
    // The type from `over_axes` lacks the axis of a vector `q`.
    const auto result = over_axes<Float, Keep>(operation, function, x, which, Operand(q), options);
    constexpr int q_rank = static_rank<Q>;
    constexpr int rank =
        changed_rank<q_rank == dynamic ? dynamic : static_rank<decltype(result)>, q_rank == 1 ? 1 : 0>();
    return typed<rank, Float, K, static_kind<Q>>(AnyTensor(untyped(result)));
  } else {
    return typed_quantile<Keep>(operation, function, x, typed<1>(quantile_levels(q, x.device())), which, options);
  }
}

}  // namespace detail

/// The value below which the share `q` of the elements lies, or NaN if one is NaN or there are none. `q` is a number, a
/// tensor of rank 0 or 1, or doubles in braces or a container. Several give the result a new first axis. A result
/// between an infinity and a finite value is that infinity. Throws `ValueError` unless `q` is from 0 to 1.
template <int Rank, Kind K, class Q = detail::Levels>
[[nodiscard]] auto quantile(const Tensor<Rank, K>& x, const Q& q, const QuantileOptions& options = {}) {
  return detail::typed_quantile<detail::DropDim>("quantile", detail::quantile, x, q, detail::AllAxes{}, options);
}
template <int Rank, Kind K, class Q = detail::Levels, class Which = detail::OneAxis>
[[nodiscard]] auto quantile(const Tensor<Rank, K>& x, const Q& q, const Which& axes,
                            const QuantileOptions& options = {}) {
  return detail::typed_quantile<detail::DropDim>("quantile", detail::quantile, x, q, axes, options);
}
template <int Rank, Kind K, class Q = detail::Levels, class Which>
[[nodiscard]] auto quantile(const Tensor<Rank, K>& x, const Q& q, const Which& axes, KeepDim /*keep*/,
                            const QuantileOptions& options = {}) {
  return detail::typed_quantile<KeepDim>("quantile", detail::quantile, x, q, axes, options);
}
template <int Rank, Kind K, class Q = detail::Levels, std::size_t N>
  requires(N > 1)
[[nodiscard]] auto quantile(const Tensor<Rank, K>& x, const Q& q, const detail::Size (&axes)[N],
                            const QuantileOptions& options = {}) {
  return detail::typed_quantile<detail::DropDim>("quantile", detail::quantile, x, q, axes, options);
}
template <int Rank, Kind K, class Q = detail::Levels, std::size_t N>
[[nodiscard]] auto quantile(const Tensor<Rank, K>& x, const Q& q, const detail::Size (&axes)[N], KeepDim /*keep*/,
                            const QuantileOptions& options = {}) {
  return detail::typed_quantile<KeepDim>("quantile", detail::quantile, x, q, axes, options);
}

/// The quantile of the elements that are not NaN. Those that are get a gradient of zero.
template <int Rank, Kind K, class Q = detail::Levels>
[[nodiscard]] auto nanquantile(const Tensor<Rank, K>& x, const Q& q, const QuantileOptions& options = {}) {
  return detail::typed_quantile<detail::DropDim>("nanquantile", detail::nanquantile, x, q, detail::AllAxes{}, options);
}
template <int Rank, Kind K, class Q = detail::Levels, class Which = detail::OneAxis>
[[nodiscard]] auto nanquantile(const Tensor<Rank, K>& x, const Q& q, const Which& axes,
                               const QuantileOptions& options = {}) {
  return detail::typed_quantile<detail::DropDim>("nanquantile", detail::nanquantile, x, q, axes, options);
}
template <int Rank, Kind K, class Q = detail::Levels, class Which>
[[nodiscard]] auto nanquantile(const Tensor<Rank, K>& x, const Q& q, const Which& axes, KeepDim /*keep*/,
                               const QuantileOptions& options = {}) {
  return detail::typed_quantile<KeepDim>("nanquantile", detail::nanquantile, x, q, axes, options);
}
template <int Rank, Kind K, class Q = detail::Levels, std::size_t N>
  requires(N > 1)
[[nodiscard]] auto nanquantile(const Tensor<Rank, K>& x, const Q& q, const detail::Size (&axes)[N],
                               const QuantileOptions& options = {}) {
  return detail::typed_quantile<detail::DropDim>("nanquantile", detail::nanquantile, x, q, axes, options);
}
template <int Rank, Kind K, class Q = detail::Levels, std::size_t N>
[[nodiscard]] auto nanquantile(const Tensor<Rank, K>& x, const Q& q, const detail::Size (&axes)[N], KeepDim /*keep*/,
                               const QuantileOptions& options = {}) {
  return detail::typed_quantile<KeepDim>("nanquantile", detail::nanquantile, x, q, axes, options);
}

/// The `median` of the elements that are not NaN, likewise.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto nanmedian(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::over_axes<Float, Keep>("nanmedian", detail::nanmedian, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto nanmedian(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return nanmedian<Rank, K, detail::Size[N]>(x, axes, keep);
}

}  // namespace kiln
