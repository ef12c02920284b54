/// \file
/// Operations with a gradient rule of the user's own.
#pragma once

#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "kiln/detail/tensor_function.h"

namespace kiln {

namespace detail {

/// `rule` takes the result's gradient, the result if `rule_takes_result`, and the inputs.
AnyTensor apply_custom(const std::string& name, const TensorFunction& forward, const ListFunction<TensorList>& rule,
                       bool rule_takes_result, const TensorList& inputs);

template <class T>
auto& rule_gradient(const T& gradient) {
  static_assert(TensorHandle<T>,
                "kiln: a gradient is a Float or Complex tensor; for an input that has none return Tensor<0>()");
  KILN_REQUIRE_KIND("CustomOperation", gradient, inexact,
                    "a gradient is a Float or Complex tensor; for an input that has none return Tensor<0>()");
  return untyped(gradient);
}

template <std::size_t Count, class Returned>
TensorList gradient_list(const Returned& returned) {
  if constexpr (TensorHandle<Returned>) {
    return gradient_list<Count>(std::tie(returned));
  } else {
    static_assert(
        requires { requires std::tuple_size<Returned>::value == Count; },
        "kiln: the rule must return one gradient for each input, as a std::tuple if there are several");
    return std::apply([](const auto&... gradients) { return TensorList{rule_gradient(gradients)...}; }, returned);
  }
}

}  // namespace detail

/// A function of tensors that is differentiated by `rule` and not by what `forward` does:
///
///     const CustomOperation ste("ste", [](auto x) { return round(x); }, [](auto gradient, auto) { return gradient; });
///
/// `forward(inputs...)` gets untracked tensors and returns one. `rule(gradient, inputs...)`, or
/// `rule(gradient, result, inputs...)`, gets them as they were at the call. It returns the gradient of each input, in a
/// `std::tuple` if there are several; a default-constructed tensor stands for none. The operation can be differentiated
/// twice if the rule is written in tensor operations.
template <class Forward, class Rule>
class CustomOperation {
 public:
  /// `name` is for error messages.
  CustomOperation(std::string name, Forward forward, Rule rule)
      : name_(std::move(name)), forward_(std::move(forward)), rule_(std::move(rule)) {}

  /// Throws `GradientError` if `forward` captures a tracked tensor, whose gradient would be lost. `backward` throws
  /// `ShapeError` if a gradient does not have the shape of its input.
  template <class... Inputs>
  [[nodiscard]] auto operator()(const Inputs&... inputs) const {
    using Result = detail::ResultOf<Forward, Inputs...>;
    constexpr bool takes_result = !std::is_invocable_v<const Rule&, Result, Inputs...>;
    if constexpr (takes_result) {
      static_assert(std::is_invocable_v<const Rule&, Result, Result, Inputs...>,
                    "kiln: the rule must take (gradient, inputs...) or (gradient, result, inputs...)");
    }
    const detail::ListFunction<detail::TensorList> rule([own = rule_](const detail::TensorList& list) {
      if constexpr (takes_result) {
        return detail::gradient_list<sizeof...(Inputs)>(detail::call_typed<Result, Result, Inputs...>(own, list));
      } else {
        return detail::gradient_list<sizeof...(Inputs)>(detail::call_typed<Result, Inputs...>(own, list));
      }
    });
    Result result = detail::typed_as<Result>(
        detail::apply_custom(name_, detail::untyped_function<Inputs...>(forward_), rule, takes_result, {inputs...}));
    KILN_REQUIRE_KIND(name_.c_str(), result, inexact, "only a Float or Complex result has a gradient rule");
    return result;
  }

 private:
  std::string name_;
  Forward forward_;
  Rule rule_;
};

}  // namespace kiln
