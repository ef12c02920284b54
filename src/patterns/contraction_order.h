// Choosing the order in which einsum multiplies its operands.
#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/memory/allocator.h"
#include "kiln/detail/pattern_parser.h"
#include "kiln/shape.h"

namespace kiln::detail {

/// An axis of an einsum is labelled by the slot of its name, or by `max_pattern_words` plus its index in the ellipsis.
inline constexpr std::size_t label_count = max_pattern_words + max_rank;

using LabelSet = std::bitset<label_count>;
using LabelSizes = std::array<std::int64_t, label_count>;

/// The pairs to multiply. The product of each goes to the end of the list of `operands`, where later pairs find it.
/// For up to eight operands no order takes fewer multiplications; more are first paired greedily, by the best of
/// three measures.
PoolVector<std::pair<std::size_t, std::size_t>> contraction_order(const PoolVector<LabelSet>& operands,
                                                                  const LabelSet& result, const LabelSizes& sizes);

}  // namespace kiln::detail
