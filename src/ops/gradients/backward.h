// Differentiating a fast kernel twice.
#pragma once

#include <span>

#include "autodiff/graph.h"

namespace kiln::detail {

/// Answers `step` by running the operation's composed `reference` on the saved `inputs` and differentiating that. A
/// rule that calls a fast kernel does this instead when `recording_enabled()`. An absent input has no value.
void differentiate_reference(const JointBackward& step, std::span<const AnyTensor> inputs,
                             FunctionRef<AnyTensor(std::span<const AnyTensor>)> reference);

}  // namespace kiln::detail
