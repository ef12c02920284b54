/// \file
/// Jacobians and Hessians of a function of tensors, and their products with vectors.
///
/// Each of these calls the function once, and works inside a `NoGrad` scope too. The function returns one tensor, and
/// whatever it captures is a constant. The graphs that the inputs and captures came from are left as they are.
///
/// A result is tracked if an input or a vector is, and its gradient then also reaches the tracked tensors that the
/// function captures. Otherwise it is not tracked, so pass `x.require_grad()` to train weights on a derivative by `x`.
/// These calls may be nested in each other's functions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>

#include "kiln/detail/named_only.h"
#include "kiln/detail/tensor_function.h"

namespace kiln {

/// How `jacobian` fills its result.
enum class JacobianMode : std::uint8_t {
  /// Forward if the function has over twice as many outputs as inputs and its gradient rules allow it, else reverse.
  automatic,
  /// One pass for each element of the inputs. It has the needs of `jvp`.
  forward,
  /// One pass for each element of the function's result.
  reverse,
};

/// The optional settings of `jacobian`.
struct JacobianOptions {
  detail::NamedOnly named = {};
  JacobianMode mode = JacobianMode::automatic;
};

/// The result of `jvp`, `vjp` or `hvp`.
template <class Value, class Product>
struct ValueAndProduct {
  /// What the function returned.
  Value value;
  Product product;
};

namespace detail {

TensorList jacobian(const TensorFunction& function, const TensorList& inputs, const JacobianOptions& options);
/// The blocks, row by row.
TensorList hessian(const TensorFunction& function, const TensorList& inputs);
ValueAndProduct<AnyTensor, AnyTensor> jvp(const TensorFunction& function, const TensorList& inputs,
                                          const TensorList& tangents);
ValueAndProduct<AnyTensor, TensorList> vjp(const TensorFunction& function, const TensorList& inputs,
                                           const AnyTensor& cotangent);
ValueAndProduct<AnyTensor, TensorList> hvp(const TensorFunction& function, const TensorList& inputs,
                                           const TensorList& vectors);

/// Refers to `function`, so that a module is not copied.
template <class... Inputs, class Function>
TensorFunction borrowed_function(const Function& function) {
  return TensorFunction([&function](const TensorList& list) { return call_typed<Inputs...>(function, list); });
}

template <class... Ts>
TensorList list_of(const std::tuple<Ts...>& tensors) {
  return std::apply([](const auto&... each) { return TensorList{each...}; }, tensors);
}

/// The entries of `list` from `first` on, as tensors of the types `Ts`.
template <class... Ts>
std::tuple<Ts...> tuple_from(const TensorList& list, std::size_t first = 0) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return std::tuple<Ts...>(typed_as<Ts>(list[first + I])...);
  }(std::index_sequence_for<Ts...>());
}

template <class Result, class Input>
constexpr auto checked_jacobian() {
  static_assert(may_be_in(kinds::floats, static_kind<Result>) && may_be_in(kinds::floats, static_kind<Input>),
                "kiln: a Jacobian or Hessian needs Float inputs and a Float result; for Complex ones use as_real and "
                "as_complex, or jvp and vjp");
  constexpr bool is_dynamic = static_rank<Result> == dynamic || static_rank<Input> == dynamic;
  constexpr int rank = is_dynamic ? dynamic : static_rank<Result> + static_rank<Input>;
  static_assert(rank <= max_rank, "kiln: this Jacobian or Hessian would have more than 8 axes; flatten the input");
  return std::type_identity<ResultTensor<rank, Float, static_kind<Result>, static_kind<Input>>>();
}

/// The type of the Jacobian of a `Result` by an `Input`.
template <class Result, class Input>
using JacobianOf = typename decltype(checked_jacobian<Result, std::remove_cvref_t<Input>>())::type;

/// The type of the result of a function whose products with vectors are wanted.
template <class Function, class... Inputs>
constexpr auto checked_differentiable() {
  using Result = ResultOf<Function, Inputs...>;
  static_assert(
      (may_be_in(kinds::inexact, static_kind<Result>) && ... && may_be_in(kinds::inexact, static_kind<Inputs>)),
      "kiln: only Float and Complex tensors have derivatives; let the function capture the others");
  return std::type_identity<Result>();
}

template <class Function, class... Inputs>
using DifferentiableResult =
    typename decltype(checked_differentiable<Function, std::remove_cvref_t<Inputs>...>())::type;

}  // namespace detail

/// The Jacobian by each of several `inputs`, as a tuple.
template <class Function, class... Inputs>
[[nodiscard]] auto jacobian(const Function& function, const std::tuple<Inputs...>& inputs,
                            const JacobianOptions& options = {}) {
  using Result = detail::ResultOf<Function, std::remove_cvref_t<Inputs>...>;
  return detail::tuple_from<detail::JacobianOf<Result, Inputs>...>(detail::jacobian(
      detail::borrowed_function<std::remove_cvref_t<Inputs>...>(function), detail::list_of(inputs), options));
}

/// The derivative of each element of `function(x)` by each element of `x`. It has the axes of the one followed by those
/// of the other, and the dtype and device of `x`. Both must be `Float`. Throws `ShapeError` for more than 8 axes.
template <class Function, int Rank, Kind K>
[[nodiscard]] auto jacobian(const Function& function, const Tensor<Rank, K>& x, const JacobianOptions& options = {}) {
  return std::get<0>(kiln::jacobian(function, std::tie(x), options));
}

/// The blocks of the Hessian by several `inputs`, as a tuple of rows that are tuples.
template <class Function, class... Inputs>
[[nodiscard]] auto hessian(const Function& function, const std::tuple<Inputs...>& inputs) {
  static_assert(
      detail::may_be_in(detail::kinds::floats, detail::static_kind<detail::DifferentiableResult<Function, Inputs...>>),
      "kiln: hessian needs a function with a Float result");
  const detail::TensorList blocks =
      detail::hessian(detail::borrowed_function<std::remove_cvref_t<Inputs>...>(function), detail::list_of(inputs));
  return [&]<std::size_t... Row>(std::index_sequence<Row...>) {
    const auto row = [&]<class First>(std::type_identity<First>, std::size_t number) {
      return detail::tuple_from<detail::JacobianOf<First, Inputs>...>(blocks, number * sizeof...(Inputs));
    };
    return std::make_tuple(row(std::type_identity<std::remove_cvref_t<Inputs>>(), Row)...);
  }(std::index_sequence_for<Inputs...>());
}

/// The second derivatives of `function(x)`, which has one element (else `ShapeError`). It has the axes of `x` twice.
template <class Function, int Rank, Kind K>
[[nodiscard]] auto hessian(const Function& function, const Tensor<Rank, K>& x) {
  return std::get<0>(std::get<0>(kiln::hessian(function, std::tie(x))));
}

/// `jvp` for several `inputs`, with a tangent for each.
template <class Function, class... Inputs, class... Tangents>
[[nodiscard]] auto jvp(const Function& function, const std::tuple<Inputs...>& inputs,
                       const std::tuple<Tangents...>& tangents) {
  static_assert(sizeof...(Inputs) == sizeof...(Tangents), "kiln: jvp needs one tangent for each input");
  using Result = detail::DifferentiableResult<Function, Inputs...>;
  auto [value, product] = detail::jvp(detail::borrowed_function<std::remove_cvref_t<Inputs>...>(function),
                                      detail::list_of(inputs), detail::list_of(tangents));
  return ValueAndProduct<Result, Result>{detail::typed_as<Result>(value), detail::typed_as<Result>(product)};
}

/// The Jacobian times `tangent`, which has the shape of `x` (else `ShapeError`): the slope of `function` in that
/// direction, with the shape and dtype of its result. Throws `GradientError` if a gradient rule on the way is not a
/// linear function of its gradient, written in tensor operations. All of Kiln's own rules are.
template <class Function, int Rank, Kind K, int TangentRank, Kind TangentKind>
[[nodiscard]] auto jvp(const Function& function, const Tensor<Rank, K>& x,
                       const Tensor<TangentRank, TangentKind>& tangent) {
  static_assert(detail::ranks_agree(Rank, TangentRank), "kiln: jvp needs a tangent with the shape of the input");
  return kiln::jvp(function, std::tie(x), std::tie(tangent));
}

/// `vjp` for several `inputs`. The product is a tuple with a tensor for each.
template <class Function, class... Inputs, int Rank, Kind K>
[[nodiscard]] auto vjp(const Function& function, const std::tuple<Inputs...>& inputs,
                       const Tensor<Rank, K>& cotangent) {
  using Result = detail::DifferentiableResult<Function, Inputs...>;
  static_assert(detail::ranks_agree(Rank, detail::static_rank<Result>),
                "kiln: vjp needs a cotangent with the shape of the function's result");
  auto [value, products] = detail::vjp(detail::borrowed_function<std::remove_cvref_t<Inputs>...>(function),
                                       detail::list_of(inputs), cotangent);
  return ValueAndProduct<Result, std::tuple<std::remove_cvref_t<Inputs>...>>{
      detail::typed_as<Result>(value), detail::tuple_from<std::remove_cvref_t<Inputs>...>(products)};
}

/// `cotangent`, which has the shape of `function(x)` (else `ShapeError`), times the Jacobian. It has the shape and
/// dtype of `x`. This is the gradient that `backward` gives, so for `Complex` tensors the Jacobian is conjugated.
template <class Function, int Rank, Kind K, int CotangentRank, Kind CotangentKind>
[[nodiscard]] auto vjp(const Function& function, const Tensor<Rank, K>& x,
                       const Tensor<CotangentRank, CotangentKind>& cotangent) {
  auto [value, products] = kiln::vjp(function, std::tie(x), cotangent);
  return ValueAndProduct<decltype(value), Tensor<Rank, K>>{value, std::get<0>(products)};
}

/// `hvp` for several `inputs`, with a vector for each. The product is a tuple with a tensor for each.
template <class Function, class... Inputs, class... Vectors>
[[nodiscard]] auto hvp(const Function& function, const std::tuple<Inputs...>& inputs,
                       const std::tuple<Vectors...>& vectors) {
  static_assert(sizeof...(Inputs) == sizeof...(Vectors), "kiln: hvp needs one vector for each input");
  using Result = detail::DifferentiableResult<Function, Inputs...>;
  static_assert(detail::may_be_in(detail::kinds::floats, detail::static_kind<Result>),
                "kiln: hvp needs a function with a Float result");
  auto [value, products] = detail::hvp(detail::borrowed_function<std::remove_cvref_t<Inputs>...>(function),
                                       detail::list_of(inputs), detail::list_of(vectors));
  return ValueAndProduct<Result, std::tuple<std::remove_cvref_t<Inputs>...>>{
      detail::typed_as<Result>(value), detail::tuple_from<std::remove_cvref_t<Inputs>...>(products)};
}

/// The Hessian of `function(x)`, which is one real number, times `vector`, which has the shape of `x` (else
/// `ShapeError`). It costs a few evaluations, and has the shape and dtype of `x`.
template <class Function, int Rank, Kind K, int VectorRank, Kind VectorKind>
[[nodiscard]] auto hvp(const Function& function, const Tensor<Rank, K>& x,
                       const Tensor<VectorRank, VectorKind>& vector) {
  static_assert(detail::ranks_agree(Rank, VectorRank), "kiln: hvp needs a vector with the shape of the input");
  auto [value, products] = kiln::hvp(function, std::tie(x), std::tie(vector));
  return ValueAndProduct<decltype(value), Tensor<Rank, K>>{value, std::get<0>(products)};
}

}  // namespace kiln
