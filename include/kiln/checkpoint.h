/// \file
/// Trading computation for memory in the backward pass.
#pragma once

#include <utility>

#include "kiln/detail/tensor_function.h"

namespace kiln {

namespace detail {

AnyTensor checkpoint(const TensorFunction& function, const TensorList& inputs);

}  // namespace detail

/// `function(inputs...)`, which is one tensor, without keeping its intermediate values: `backward` calls a copy of
/// `function` again, with the inputs as they are now and with the same random numbers.
///
/// Gradients also reach the tracked tensors that `function` captures. What it captures by reference must outlive the
/// graph, and its side effects happen twice. `backward` throws `GradientError` if a tensor that it captures has
/// changed.
template <class Function, class... Inputs>
[[nodiscard]] auto checkpoint(Function function, const Inputs&... inputs) {
  using Result = detail::ResultOf<Function, Inputs...>;
  return detail::typed_as<Result>(
      detail::checkpoint(detail::untyped_function<Inputs...>(std::move(function)), {inputs...}));
}

}  // namespace kiln
