// The reference implementation of attention, which is composed of ordinary operations.
#pragma once

#include <span>

#include "backend/attention.h"
#include "kiln/any_tensor.h"

namespace kiln::detail {

/// The operands are the queries, the keys, the values and the mask, which may have no value.
AnyTensor attention_reference(const AttentionSettings& settings, std::span<const AnyTensor> operands);

}  // namespace kiln::detail
