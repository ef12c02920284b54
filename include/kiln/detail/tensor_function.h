// A user's function of typed tensors, as the untyped core calls it.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include "kiln/tensor.h"

namespace kiln::detail {

/// Owns a callable that takes a `TensorList`. It spares every user of Kiln the compile time of <functional>.
template <class Result>
class ListFunction {
 public:
  template <class Callable>
    requires(!std::is_same_v<Callable, ListFunction>)
  explicit ListFunction(Callable callable)
      : callable_(share_new<const Callable>(std::move(callable))),
        call_([](const void* erased, const TensorList& list) -> Result {
          return (*static_cast<const Callable*>(erased))(list);
        }) {}

  Result operator()(const TensorList& list) const { return call_(callable_.get(), list); }

 private:
  std::shared_ptr<const void> callable_;
  Result (*call_)(const void*, const TensorList&);
};

using TensorFunction = ListFunction<AnyTensor>;

/// Gives `x` the type `T`, which the caller knows to be right.
template <class T>
T typed_as(AnyTensor x) {
  return typed<static_rank<T>, static_kind<T>>(std::move(x));
}

/// Calls `function` with the entries of `list` as tensors of the types `Ts`.
template <class... Ts, class Function>
auto call_typed(const Function& function, const TensorList& list) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return function(typed_as<Ts>(list[I])...);
  }(std::index_sequence_for<Ts...>());
}

template <class Function, class... Inputs>
constexpr auto checked_result() {
  static_assert((TensorHandle<Inputs> && ...), "kiln: the inputs must be tensors; let the function capture all else");
  static_assert(std::is_invocable_v<const Function&, Inputs...>,
                "kiln: the function must take one tensor for each input, and must not be mutable");
  using Result = std::remove_cvref_t<std::invoke_result_t<const Function&, Inputs...>>;
  static_assert(TensorHandle<Result>, "kiln: the function must return one tensor");
  return std::type_identity<Result>();
}

/// The tensor type that `Function` returns.
template <class Function, class... Inputs>
using ResultOf = typename decltype(checked_result<Function, Inputs...>())::type;

template <class... Inputs, class Function>
TensorFunction untyped_function(Function function) {
  return TensorFunction(
      [own = std::move(function)](const TensorList& list) { return call_typed<Inputs...>(own, list); });
}

}  // namespace kiln::detail
