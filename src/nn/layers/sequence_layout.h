// Checking a sequence or a batch of them, and viewing either as [batch, length, features].
#pragma once

#include <cstdint>

#include "core/fail.h"
#include "kiln/nn/sequence.h"

namespace kiln::detail {

/// `name` is that of the argument, for the message.
inline void check_sequence(const char* layer, const char* name, const AnyTensor& x, std::int64_t features,
                           nn::BatchFirst batch_first) {
  if (x.rank() < 2 || x.rank() > 3 || x.dim(-1) != features)
    fail<ShapeError>("{}: the {} {} is not [length, {}], or a batch of those", layer, name, x.shape(), features);
  if (x.rank() == 3 && !batch_first.has_value()) {
    fail<ValueError>(
        "{}: the {} {} is a batch: make the layer with .batch_first = true for [batch, length, features], or with "
        "false for [length, batch, features], which is PyTorch's default",
        layer, name, x.shape());
  }
}

inline AnyTensor as_batch(const AnyTensor& x, nn::BatchFirst batch_first) {
  if (x.rank() == 2) return x.unsqueeze(0);
  return batch_first == true ? x : x.swap_dims(0, 1);
}

/// The inverse of `as_batch`. The features may have several axes.
inline AnyTensor from_batch(const AnyTensor& x, bool is_batched, nn::BatchFirst batch_first) {
  return is_batched ? as_batch(x, batch_first) : x.squeeze(0);
}

}  // namespace kiln::detail
