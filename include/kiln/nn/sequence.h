/// \file
/// The layouts of sequences, which the attention, transformer and recurrent layers share.
#pragma once

#include <optional>

#include "kiln/tensor.h"

namespace kiln {
namespace nn {

/// The option `batch_first`: true for [batch, length, features], and false for [length, batch, features].
///
/// It has no default, since libraries differ and the wrong one would give plausible numbers. A layer that was made
/// without it takes only one sequence, as [length, features], and throws `ValueError` for a batch.
using BatchFirst = std::optional<bool>;

}  // namespace nn

namespace detail {

template <int Rank, Kind K>
auto& sequence_operand(const char* layer, const Tensor<Rank, K>& x) {
  KILN_REQUIRE_RANK(layer, x, 2, 3, "this layer needs one sequence [length, features], or a batch of them");
  return float_operand(layer, x);
}

}  // namespace detail
}  // namespace kiln
