// The arithmetic of recurrent layers: one direction of one layer over a batch of sequences.
#pragma once

#include <cstdint>

#include "kiln/nn/recurrent.h"

namespace kiln::detail {

/// Which steps of a batch are real, and not padding.
struct RealSteps {
  /// `Bool` [length, batch, 1]. It has no value if all are.
  AnyTensor mask = {};
  /// All sequences have this many.
  std::int64_t shortest = 0;
};

struct Recurrence {
  /// [length, batch, hidden].
  AnyTensor outputs;
  RecurrentState state;
};

/// One step from `state`, for `x` of [..., in]. All tensors but the weights are of one dtype, f32 or f64.
RecurrentState run_cell(CellKind kind, const nn::RecurrentWeights& weights, const AnyTensor& x,
                        const RecurrentState& state);

/// The same for each step of `x`, which is [length, batch, in]. A step of padding leaves the state as it is.
Recurrence run_direction(CellKind kind, const nn::RecurrentWeights& weights, const AnyTensor& x,
                         const RecurrentState& state, const RealSteps& real, bool is_reverse);

}  // namespace kiln::detail
