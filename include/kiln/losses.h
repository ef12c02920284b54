/// \file
/// Loss functions.
#pragma once

#include "kiln/tensor.h"

namespace kiln {

namespace detail {

AnyTensor cross_entropy(const AnyTensor& logits, const AnyTensor& targets);

}  // namespace detail

/// The mean of `-log_softmax(logits, 1)` at each target, for logits of shape [batch, classes, ...] and class indices
/// of shape [batch, ...]. Throws `IndexError` for a target that is not a class.
template <int Rank, Kind K, int TargetRank, Kind TargetKind>
[[nodiscard]] auto cross_entropy(const Tensor<Rank, K>& logits, const Tensor<TargetRank, TargetKind>& targets) {
  static_assert(TargetKind == Int, "kiln: cross_entropy needs its targets as an Int tensor of class indices");
  static_assert(Rank == dynamic || (Rank >= 2 && (TargetRank == dynamic || TargetRank == Rank - 1)),
                "kiln: cross_entropy needs logits [batch, classes, ...] and targets [batch, ...]");
  return detail::typed<0, detail::float_kind<K>()>(detail::cross_entropy(logits, targets));
}

}  // namespace kiln
