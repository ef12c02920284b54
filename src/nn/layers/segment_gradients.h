// Backpropagation through time, for a segment of the steps of a recurrent layer.
#pragma once

#include "kiln/nn/recurrent.h"

namespace kiln::detail {

/// The operands of a recurrence, or the gradient of each. Those that its kind of cell lacks have no value.
struct SegmentOperands {
  /// [steps, batch, gates * hidden]: the share of the input in the gates.
  AnyTensor from_inputs;
  /// The state before the first step.
  AnyTensor hidden;
  AnyTensor cell;
  AnyTensor weight_hh;
  /// Only a GRU has it. The others have added it to `from_inputs`.
  AnyTensor bias_hh;
  AnyTensor weight_hr;
};

/// What the steps have computed. Each is [steps, batch, ...].
struct SegmentValues {
  AnyTensor outputs;
  /// An LSTM's gates before their activations, or the share of the hidden state in those of a GRU.
  AnyTensor gates;
  /// An LSTM's cell before each step, and then after the last.
  AnyTensor cells;
};

/// Takes the gradients of all the outputs and of the last cell, and records nothing. `is_real` is as the mask of
/// `RealSteps`. Only a GRU needs `operands.from_inputs`, and a frozen weight gets no gradient.
SegmentOperands segment_gradients(CellKind kind, const SegmentOperands& operands, const SegmentValues& values,
                                  const AnyTensor& is_real, const AnyTensor& of_outputs, const AnyTensor& of_cell);

}  // namespace kiln::detail
