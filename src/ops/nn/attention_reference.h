// The reference implementation of attention, which is composed of ordinary operations.
#pragma once

#include <span>

#include "backend/attention.h"
#include "kiln/any_tensor.h"

namespace kiln::detail {

/// The operands are in the order of `AttentionArrays`. An absent one has no value.
AnyTensor attention_reference(const AttentionSettings& settings, std::span<const AnyTensor> operands);

}  // namespace kiln::detail
