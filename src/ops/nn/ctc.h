// The losses of `ctc_loss`, before they are reduced.
#pragma once

#include <cstdint>

#include "kiln/any_tensor.h"

namespace kiln::detail {

/// Checks the arguments of `ctc_loss`, and gives the loss of each sequence in the dtype of arithmetic.
AnyTensor ctc_losses(const AnyTensor& log_probs, const AnyTensor& targets, const AnyTensor& input_lengths,
                     const AnyTensor& target_lengths, std::int64_t blank);

}  // namespace kiln::detail
