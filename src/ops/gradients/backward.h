// The backward passes that Kiln itself starts: one with a hook, and those for second gradients of kernels.
#pragma once

#include <span>

#include "autodiff/backward.h"
#include "autodiff/graph.h"

namespace kiln::detail {

/// What `propagate` needs of this layer.
extern const GradientArithmetic gradient_arithmetic;

/// The public `backward`. The result lacks the gradients that `hook` has taken, unless that is null.
Gradients backward_with_hook(const AnyTensor& loss, const BackwardOptions& options, GradientHook* hook);

/// Gives the gradients for `step` by running the operation's `reference` on the saved `inputs` and differentiating
/// that. A rule calls this in place of its kernel when `recording_enabled()`. An absent input has no value.
void differentiate_reference(const JointBackward& step, std::span<const AnyTensor> inputs,
                             FunctionRef<AnyTensor(std::span<const AnyTensor>)> reference);

}  // namespace kiln::detail
