#include "nn/layers/recurrence.h"

#include <cstddef>
#include <utility>

#include "kiln/joining.h"
#include "kiln/products.h"
#include "nn/layers/step_product.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// The share of the input in the gates, for all steps at once. It has both biases, except in a GRU, whose reset gate
/// scales a part of the second.
AnyTensor input_gates(CellKind kind, const nn::RecurrentWeights& weights, const AnyTensor& x) {
  AnyTensor bias = weights.bias_ih;
  if (bias.has_value() && kind != CellKind::gru) bias = widened(bias) + weights.bias_hh;
  return linear(x, weights.weight_ih, &bias);
}

RecurrentState lstm_step(const AnyTensor& gates, const AnyTensor& cell) {
  const TensorList gate = chunk(gates.eval(), 4, -1);
  AnyTensor next = sigmoid(gate[1]) * cell + sigmoid(gate[0]) * tanh(gate[2]);
  return {sigmoid(gate[3]) * tanh(next), std::move(next)};
}

AnyTensor gru_step(const AnyTensor& from_input, const AnyTensor& from_hidden, const AnyTensor& hidden) {
  const TensorList x = chunk(from_input.eval(), 3, -1);
  const TensorList h = chunk(from_hidden.eval(), 3, -1);
  const AnyTensor candidate = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
  return candidate + sigmoid(x[1] + h[1]) * (hidden - candidate);
}

/// `product` is that of the hidden state and `weight_hh`.
RecurrentState next_state(CellKind kind, const nn::RecurrentWeights& weights, const AnyTensor& from_input,
                          AnyTensor product, const RecurrentState& state) {
  if (kind == CellKind::gru) {
    if (weights.bias_hh.has_value()) product = product + weights.bias_hh;
    return {gru_step(from_input, product, state.hidden), {}};
  }
  product = product + from_input;
  if (kind == CellKind::lstm) return lstm_step(product, state.cell);
  return {kind == CellKind::relu ? relu(product) : tanh(product), {}};
}

}  // namespace

RecurrentState run_cell(CellKind kind, const nn::RecurrentWeights& weights, const AnyTensor& x,
                        const RecurrentState& state) {
  return next_state(kind, weights, input_gates(kind, weights, x), linear(state.hidden, weights.weight_hh, nullptr),
                    state);
}

Recurrence run_direction(CellKind kind, const nn::RecurrentWeights& weights, const AnyTensor& x, RecurrentState state,
                         const RealSteps& real, bool is_reverse) {
  const std::int64_t length = x.dim(0);
  const AnyTensor from_inputs = input_gates(kind, weights, x).eval();
  if (length == 0) return {from_inputs.narrow(2, 0, state.hidden.dim(1)), std::move(state)};

  StepProduct recur(weights.weight_hh, length, x.dim(1), x.dtype());
  StepProduct project(weights.weight_hr, length, x.dim(1), x.dtype());
  TensorList outputs(static_cast<std::size_t>(length));
  for (std::int64_t count = 0; count < length; ++count) {
    const std::int64_t t = is_reverse ? length - 1 - count : count;
    RecurrentState next = next_state(kind, weights, from_inputs.slice(t), recur(state.hidden), state);
    if (weights.weight_hr.has_value()) next.hidden = project(next.hidden);
    if (real.mask.has_value() && t >= real.shortest) {
      const AnyTensor is_real = real.mask.slice(t);
      next.hidden = where(is_real, next.hidden, state.hidden);
      if (next.cell.has_value()) next.cell = where(is_real, next.cell, state.cell);
    }
    state = std::move(next);
    outputs[static_cast<std::size_t>(t)] = state.hidden.eval();
    if (state.cell.has_value()) state.cell.eval();
  }
  return {stack(outputs, 0), std::move(state)};
}

}  // namespace kiln::detail
