// The thresholds that decide when work is deferred and when it runs.
#pragma once

#include <cstdint>

#include "backend/op_info.h"

namespace kiln::detail {

/// On the CPU, a result of at most this many elements is computed at once: deferring it would cost more than a pass
/// over it.
inline constexpr std::int64_t tiny_elements = 2048;

/// An expression with more operations than this is evaluated. It also bounds the depth of every recursion over one.
inline constexpr int max_expression_nodes = 48;

/// A complex result is evaluated if its two parts have more operations than this together. That leaves room for a few
/// more steps, since a part that reached the limit above would run alone, and the other would repeat most of its work.
inline constexpr int max_pair_nodes = 36;

/// An expression is also evaluated if its inputs take more than this for each of its elements: eight f32 inputs of its
/// own size.
inline constexpr std::int64_t kept_bytes_per_element = 32;

/// A small expression may keep twice that, up to this much more, which lets a dense layer's product wait for its
/// epilogue.
inline constexpr std::int64_t max_extra_kept_bytes = std::int64_t{1} << 20;

/// A pending result may keep this many times its own size alive, in inputs that no tensor refers to any more.
inline constexpr std::int64_t retention_factor = 2;

/// Whenever this much more memory has come to be held by pending work alone, the results are checked against that.
inline constexpr std::int64_t bytes_between_reviews = std::int64_t{6} << 20;

/// Results that keep more are evaluated, unless they exceed it by no more than this in all.
inline constexpr std::int64_t tolerated_excess_bytes = std::int64_t{4} << 20;

/// A view that reads less than this fraction of a block does not hold on to it, for that would make the next write
/// copy all of the block. Any larger reader has done work within this factor of such a copy.
inline constexpr std::int64_t small_part_divisor = 4;

/// A pending result counts as taking no memory if its inputs take at most this fraction of its size.
inline constexpr std::int64_t negligible_divisor = 64;

/// An expression that costs at least this, counted in additions, is written out rather than computed a second time.
inline constexpr int expensive_cost = static_cast<int>(OpCost::expensive);

/// A cheaper expression may be computed again by this many other readers.
inline constexpr int max_recomputations = 3;

/// One evaluation writes out at most this many side outputs that no tensor refers to. Otherwise it would write every
/// step of a loop whose states each have a pending reduction.
inline constexpr int max_unnamed_side_outputs = 3;

/// The results of reducing at least this many elements each are so few that they are kept if a tensor refers to them.
inline constexpr std::int64_t long_reduction = 16;

}  // namespace kiln::detail
