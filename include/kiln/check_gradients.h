/// \file
/// Testing gradients against finite differences.
#pragma once

#include <tuple>
#include <utility>

#include "kiln/detail/named_only.h"
#include "kiln/detail/tensor_function.h"

namespace kiln {

/// The optional settings of `check_gradients`. One out of range throws `ValueError`.
struct GradientCheckOptions {
  detail::NamedOnly named = {};
  /// 2 also checks the gradients of the gradients.
  int order = 1;
  /// How far each element is moved, in both directions.
  double step = 1e-6;
  /// A gradient passes if `|computed - estimate| <= absolute + relative * |estimate|`.
  double absolute = 1e-5;
  double relative = 1e-3;
};

namespace detail {

void check_gradients(const TensorFunction& function, const TensorList& inputs, const GradientCheckOptions& options);

}  // namespace detail

/// Compares what `backward` gives for each element of each `Float` input with central differences, and throws a
/// `GradientError` that names the worst one. `function` gets f64 copies of those inputs, twice for each element, and
/// must return an f64 tensor (else `TypeError`) that depends on nothing random. `Complex` inputs and results are c128,
/// and each part counts as an element.
template <class Function, class... Inputs>
void check_gradients(Function function, const std::tuple<Inputs...>& inputs, const GradientCheckOptions& options = {}) {
  using Result = detail::ResultOf<Function, std::remove_cvref_t<Inputs>...>;
  static_assert(detail::may_be_in(detail::kinds::inexact, detail::static_kind<Result>),
                "kiln: check_gradients needs a function with a Float or Complex result");
  detail::check_gradients(detail::untyped_function<std::remove_cvref_t<Inputs>...>(std::move(function)),
                          std::apply([](const auto&... each) { return detail::TensorList{each...}; }, inputs), options);
}

/// The same for a function of one tensor.
template <class Function, int Rank, Kind K>
void check_gradients(Function function, const Tensor<Rank, K>& input, const GradientCheckOptions& options = {}) {
  KILN_REQUIRE_KIND("check_gradients", input, inexact,
                    "only Float and Complex tensors have gradients; convert with .to<Float>()");
  check_gradients(std::move(function), std::tie(input), options);
}

}  // namespace kiln
