// Second gradients of the operations that have kernels of their own.
#pragma once

#include <span>

#include "autodiff/graph.h"

namespace kiln::detail {

/// Gives the gradients for `step` by running the operation's `reference` on the saved `inputs` and differentiating
/// that. A rule calls this in place of its kernel when `recording_enabled()`. An absent input has no value.
void differentiate_reference(const JointBackward& step, std::span<const AnyTensor> inputs,
                             FunctionRef<AnyTensor(std::span<const AnyTensor>)> reference);

}  // namespace kiln::detail
