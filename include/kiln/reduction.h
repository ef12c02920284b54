/// \file
/// Reductions.
///
/// Each takes all axes, one, or a list: `sum(x)`, `sum(x, 1)`, `sum(x, {0, 2}, keepdim)`. The reduced axes are
/// dropped, or stay with size 1 under `keepdim`. An `Axes` or a vector gives a result of dynamic rank, and reduces
/// nothing if it is empty. Results do not depend on the number of threads.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "kiln/tensor.h"

namespace kiln {

/// A way of combining many values into one, where an argument chooses it.
enum class Reduction : std::uint8_t { sum, mean, prod, max, min };

/// The type of `keepdim`.
struct KeepDim {};

/// Keeps each reduced axis, with size 1, so that the result broadcasts against the input.
inline constexpr KeepDim keepdim{};

namespace detail {

struct AllAxes {};
struct DropDim {};

/// Reduces `axes`, or all axes if that is null.
AnyTensor reduce(ReduceOp reduction, const AnyTensor& x, const Axes* axes, bool keep);

/// A list of one axis. As an array it would also match `{.p = 1}` in GCC 12, which overlooks the name.
struct OneAxis {
  Size axis;
};

/// Calls `function(x, axes, keep, options...)` with the axes that `which` names, or null for all, and gives its result
/// the rank of a reduction and the kind `Result`. `x` must be of a kind in `Allowed`, which is `Float` alone if the
/// result is.
template <Kind Result, class Keep, KindSet Allowed = Result == Float ? kinds::floats : kinds::any, class Function,
          int Rank, Kind K, class Which, class... Options>
auto over_axes(const char* operation, Function function, const Tensor<Rank, K>& x, const Which& which,
               const Options&... options) {
  if constexpr (Allowed != kinds::any) operand_in<Allowed>(operation, x);
  static_assert(OneOf<Keep, KeepDim, DropDim>, "kiln: the argument after the axes can only be keepdim");
  constexpr bool keep = std::same_as<Keep, KeepDim> || std::same_as<Which, KeepDim>;
  if constexpr (OneOf<Which, AllAxes, KeepDim>) {
    return typed<keep ? Rank : 0, Result, K>(function(untyped(x), nullptr, keep, options...));
  } else if constexpr (std::same_as<Which, OneAxis>) {
    return over_axes<Result, Keep, Allowed>(operation, function, x, std::int64_t{which.axis}, options...);
  } else if constexpr (Integer<Which>) {
    const Axes axes = {Size(which)};
    constexpr int dropped_rank = changed_rank<Rank, -1>();
    return typed<keep ? Rank : dropped_rank, Result, K>(
        function(operand_changing_rank<-1>(operation, x), &axes, keep, options...));
  } else {
    static_assert(!std::same_as<Which, bool>, "kiln: to keep the reduced axes pass keepdim, not true");
    static_assert(std::convertible_to<const Which&, Axes>,
                  "kiln: a reduction takes an axis or a list of axes; to compare two operands use maximum or minimum");
    const Axes axes = which;
    constexpr int count = static_length<Which>;
    constexpr int change = count == dynamic ? 0 : -count;
    constexpr int dropped_rank = count == dynamic ? dynamic : changed_rank<Rank, change>();
    return typed<keep ? Rank : dropped_rank, Result, K>(
        function(operand_changing_rank<change>(operation, x), &axes, keep, options...));
  }
}

struct ReduceCall {
  AnyTensor operator()(const AnyTensor& x, const Axes* axes, bool keep) const {
    return reduce(reduction, x, axes, keep);
  }

  ReduceOp reduction;
};

template <Kind Result, class Keep, int Rank, Kind K, class Which>
auto reduction(const char* operation, ReduceOp reduction, const Tensor<Rank, K>& x, const Which& which) {
  return over_axes<Result, Keep>(operation, ReduceCall{reduction}, x, which);
}

/// The same for a reduction that compares elements, and so cannot take complex ones.
template <Kind Result, class Keep, int Rank, Kind K, class Which>
auto extreme(const char* operation, ReduceOp which_extreme, const Tensor<Rank, K>& x, const Which& which) {
  operand_in<kinds::ordered>(operation, x);
  return reduction<Result, Keep>(operation, which_extreme, x, which);
}

}  // namespace detail

/// The sum, accumulated as a tree along every axis. `Int` and `Bool` give i64, but u64 stays u64.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto sum(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::reduction<detail::total_kind<K>, Keep>("sum", detail::ReduceOp::sum, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto sum(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return sum<Rank, K, detail::Size[N]>(x, axes, keep);
}

/// The mean, even where the sum would overflow; NaN for no elements.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto mean(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  detail::operand_in<detail::kinds::inexact>("mean", x);
  return detail::reduction<K, Keep>("mean", detail::ReduceOp::mean, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto mean(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return mean<Rank, K, detail::Size[N]>(x, axes, keep);
}

/// The product, with the dtypes of `sum`.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto prod(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::reduction<detail::total_kind<K>, Keep>("prod", detail::ReduceOp::prod, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto prod(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return prod<Rank, K, detail::Size[N]>(x, axes, keep);
}

/// The largest value, or NaN if there is one. Ties share the gradient. Throws `ShapeError` for an empty axis.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto max(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::extreme<K, Keep>("max", detail::ReduceOp::max, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto max(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return max<Rank, K, detail::Size[N]>(x, axes, keep);
}

/// The smallest value, as `max`.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto min(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::extreme<K, Keep>("min", detail::ReduceOp::min, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto min(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return min<Rank, K, detail::Size[N]>(x, axes, keep);
}

/// Whether some element is not zero.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto any(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::reduction<Bool, Keep>("any", detail::ReduceOp::any, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto any(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return any<Rank, K, detail::Size[N]>(x, axes, keep);
}

/// Whether no element is zero.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto all(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::reduction<Bool, Keep>("all", detail::ReduceOp::all, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto all(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return all<Rank, K, detail::Size[N]>(x, axes, keep);
}

/// The index of the first largest value or NaN; with no axis, its row-major position. Throws as `max`.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto argmax(const Tensor<Rank, K>& x, const Which& axis = {}, Keep /*keep*/ = {}) {
  static_assert(detail::Integer<Which> || detail::OneOf<Which, detail::AllAxes, KeepDim>,
                "kiln: argmax takes one axis");
  return detail::extreme<Int, Keep>("argmax", detail::ReduceOp::argmax, x, axis);
}

/// The index of the first smallest value or NaN, as `argmax`.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto argmin(const Tensor<Rank, K>& x, const Which& axis = {}, Keep /*keep*/ = {}) {
  static_assert(detail::Integer<Which> || detail::OneOf<Which, detail::AllAxes, KeepDim>,
                "kiln: argmin takes one axis");
  return detail::extreme<Int, Keep>("argmin", detail::ReduceOp::argmin, x, axis);
}

}  // namespace kiln
