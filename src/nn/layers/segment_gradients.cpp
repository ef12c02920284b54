// The derivatives within each step depend only on the forward pass, so they are computed for all steps at once. The
// loop from the last step to the first then only multiplies, and each weight's gradient is one product after it.
#include "nn/layers/segment_gradients.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "kiln/joining.h"
#include "kiln/products.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// Each is [steps, batch, ...].
struct StepDerivatives {
  /// Those of the new state by the gates, as [steps, batch, gates, hidden]. For an LSTM the first three are of the
  /// cell, and the last is of the hidden state. For a ReLU it is `Bool`, and true where the derivative is zero.
  AnyTensor by_gates;
  /// That of an LSTM's cell, or of a GRU's hidden state, by its value before the step.
  AnyTensor by_earlier = {};
  /// That of an LSTM's hidden state by its new cell, or that of a GRU's by the input's share in the last gate.
  AnyTensor by_new = {};
  /// An LSTM's hidden state before any projection. It may be pending.
  AnyTensor unprojected = {};
};

AnyTensor sigmoid_slope(const AnyTensor& result) { return result * (1 - result); }
AnyTensor tanh_slope(const AnyTensor& result) { return 1 - result * result; }

StepDerivatives lstm_derivatives(const SegmentValues& values) {
  const std::int64_t steps = values.gates.dim(0);
  const TensorList gate = chunk(values.gates, 4, -1);
  const AnyTensor input = sigmoid(gate[0]);
  const AnyTensor forget = sigmoid(gate[1]).eval();
  const AnyTensor candidate = tanh(gate[2]);
  const AnyTensor output = sigmoid(gate[3]);
  const AnyTensor squashed = tanh(values.cells.narrow(0, 1, steps));
  return {stack({candidate * sigmoid_slope(input), values.cells.narrow(0, 0, steps) * sigmoid_slope(forget),
                 input * tanh_slope(candidate), squashed * sigmoid_slope(output)},
                2),
          forget, (output * tanh_slope(squashed)).eval(), output * squashed};
}

StepDerivatives gru_derivatives(const AnyTensor& from_inputs, const AnyTensor& from_hidden, const AnyTensor& earlier) {
  const TensorList x = chunk(from_inputs, 3, -1);
  const TensorList h = chunk(from_hidden, 3, -1);
  const AnyTensor reset = sigmoid(x[0] + h[0]);
  const AnyTensor update = sigmoid(x[1] + h[1]).eval();
  const AnyTensor candidate = tanh(x[2] + reset * h[2]);
  const AnyTensor by_new = ((1 - update) * tanh_slope(candidate)).eval();
  return {
      stack({by_new * h[2] * sigmoid_slope(reset), (earlier - candidate) * sigmoid_slope(update), by_new * reset}, 2),
      update, by_new};
}

/// `earlier` is the hidden state before each step.
StepDerivatives step_derivatives(CellKind kind, const SegmentOperands& operands, const SegmentValues& values,
                                 const AnyTensor& earlier) {
  if (kind == CellKind::lstm) return lstm_derivatives(values);
  if (kind == CellKind::gru) return gru_derivatives(operands.from_inputs, values.gates, earlier);
  return {(kind == CellKind::relu ? values.outputs <= 0 : tanh_slope(values.outputs)).eval()};
}

/// Takes the gradient of the state back through one step at a time, and collects those of the gates.
class StepsBack {
 public:
  StepsBack(CellKind kind, const SegmentOperands& operands, const StepDerivatives& derivatives)
      : kind_(kind), operands_(operands), derivatives_(derivatives) {
    if (kind == CellKind::lstm)
      is_output_gate_ = (arange(0, 4, 1, Int, {.device = operands.cell.device()}) == 3).unsqueeze(1).eval();
  }

  /// The gradient of the state before step `t`, from that of the state after it.
  RecurrentState operator()(std::int64_t t, const RecurrentState& after) {
    if (kind_ == CellKind::gru || operands_.weight_hr.has_value()) of_hidden_.push_back(after.hidden.eval());
    const AnyTensor by_gates = derivatives_.by_gates.slice(t);
    if (kind_ == CellKind::tanh) return {through_gates(after.hidden * by_gates), {}};
    if (kind_ == CellKind::relu) return {through_gates(where(by_gates, 0, after.hidden)), {}};
    const AnyTensor by_earlier = derivatives_.by_earlier.slice(t);
    if (kind_ == CellKind::gru)
      return {through_gates((after.hidden.unsqueeze(1) * by_gates).flatten(1)) + after.hidden * by_earlier, {}};

    const AnyTensor hidden = operands_.weight_hr.has_value() ? matmul(after.hidden, operands_.weight_hr) : after.hidden;
    const AnyTensor cell = (after.cell + hidden.eval() * derivatives_.by_new.slice(t)).eval();
    const AnyTensor gates = where(is_output_gate_, hidden.unsqueeze(1), cell.unsqueeze(1)) * by_gates;
    return {through_gates(gates.flatten(1)), cell * by_earlier};
  }

  /// These are [steps * batch, ...], and can each be taken once, after the first step.
  AnyTensor take_of_gates() { return in_order(std::move(of_gates_)); }
  AnyTensor take_of_hidden() { return in_order(std::move(of_hidden_)); }

 private:
  static AnyTensor in_order(TensorList parts) {
    std::reverse(parts.begin(), parts.end());
    return cat(parts, 0);
  }

  AnyTensor through_gates(const AnyTensor& gradient) {
    of_gates_.push_back(gradient.eval());
    return matmul(gradient, operands_.weight_hh);
  }

  CellKind kind_;
  const SegmentOperands& operands_;
  const StepDerivatives& derivatives_;
  AnyTensor is_output_gate_;
  TensorList of_gates_;
  TensorList of_hidden_;
};

/// Each part of `state` where `is_real`, and elsewhere that of `otherwise`, or zero if that has no value.
RecurrentState where_real(const AnyTensor& is_real, const RecurrentState& state, const RecurrentState& otherwise) {
  const auto part = [&](const AnyTensor& x, const AnyTensor& other) {
    if (!x.has_value()) return x;
    return other.has_value() ? where(is_real, x, other) : where(is_real, x, 0);
  };
  return {part(state.hidden, otherwise.hidden), part(state.cell, otherwise.cell)};
}

}  // namespace

SegmentOperands segment_gradients(CellKind kind, const SegmentOperands& operands, const SegmentValues& values,
                                  const AnyTensor& is_real, const AnyTensor& of_outputs, const AnyTensor& of_cell) {
  const std::int64_t steps = values.outputs.dim(0);
  const AnyTensor earlier = cat({operands.hidden.unsqueeze(0), values.outputs.narrow(0, 0, steps - 1)}, 0);
  const StepDerivatives derivatives = step_derivatives(kind, operands, values, earlier);
  StepsBack step_back(kind, operands, derivatives);
  RecurrentState gradient = {of_outputs.slice(steps - 1), of_cell};
  for (std::int64_t t = steps - 1; t >= 0; --t) {
    if (is_real.has_value()) {
      const AnyTensor mask = is_real.slice(t);
      gradient = where_real(mask, step_back(t, where_real(mask, gradient, {})), gradient);
    } else {
      gradient = step_back(t, gradient);
    }
    if (t > 0) gradient.hidden = gradient.hidden + of_outputs.slice(t - 1);
  }

  SegmentOperands result = {{}, std::move(gradient.hidden), std::move(gradient.cell), {}, {}, {}};
  AnyTensor of_gates = step_back.take_of_gates();
  if (operands.weight_hh.requires_grad()) result.weight_hh = matmul(of_gates.transpose(), earlier.flatten(0, 1));
  if (operands.weight_hr.has_value() && operands.weight_hr.requires_grad())
    result.weight_hr = matmul(step_back.take_of_hidden().transpose(), derivatives.unprojected.flatten(0, 1));
  if (kind == CellKind::gru) {
    result.bias_hh = of_gates;
    const AnyTensor of_last = step_back.take_of_hidden() * derivatives.by_new.flatten(0, 1);
    of_gates = cat({of_gates.narrow(1, 0, 2 * of_last.dim(1)), of_last}, 1);
  }
  result.from_inputs = of_gates.reshape({steps, earlier.dim(1), of_gates.dim(1)});
  return result;
}

}  // namespace kiln::detail
