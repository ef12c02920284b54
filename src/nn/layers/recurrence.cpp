// A sequence runs in segments of a few hundred rows, each of which is one node of the graph. That is enough rows for
// the products with the inputs and for the weights' gradients to be efficient, and few enough to stay in cache.
#include "nn/layers/recurrence.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <utility>

#include "autodiff/graph.h"
#include "core/context.h"
#include "kiln/joining.h"
#include "kiln/products.h"
#include "nn/layers/segment_gradients.h"
#include "ops/gradients/backward.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// A row is one step of one sequence.
constexpr std::int64_t rows_per_segment = 512;

/// What the gates take from the input, for any number of steps at once.
struct InputProjection {
  AnyTensor operator()(const AnyTensor& x) const { return linear(x, weight, &bias); }

  AnyTensor weight;
  AnyTensor bias;
};

/// It has both biases, except in a GRU, whose reset gate scales a part of the second.
InputProjection input_projection(CellKind kind, const nn::RecurrentWeights& weights) {
  if (!weights.bias_ih.has_value() || kind == CellKind::gru) return {weights.weight_ih, weights.bias_ih};
  return {weights.weight_ih, widened(weights.bias_ih) + weights.bias_hh};
}

/// It lacks `from_inputs`.
SegmentOperands operands_of(CellKind kind, const nn::RecurrentWeights& weights, const RecurrentState& state) {
  return {{},
          state.hidden,
          state.cell,
          weights.weight_hh,
          kind == CellKind::gru ? AnyTensor(weights.bias_hh) : AnyTensor(),
          weights.weight_hr};
}

/// A segment's node has its operands as inputs, in this order.
constexpr std::array operand_members = {&SegmentOperands::from_inputs, &SegmentOperands::hidden,
                                        &SegmentOperands::cell,        &SegmentOperands::weight_hh,
                                        &SegmentOperands::bias_hh,     &SegmentOperands::weight_hr};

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

/// One step of `SegmentValues::gates`.
AnyTensor gates_for(CellKind kind, const SegmentOperands& operands, const AnyTensor& from_input,
                    const AnyTensor& hidden) {
  const AnyTensor product = linear(hidden, operands.weight_hh, &operands.bias_hh);
  return kind == CellKind::gru ? product : product + from_input;
}

RecurrentState next_state(CellKind kind, const AnyTensor& from_input, const AnyTensor& gates,
                          const RecurrentState& state) {
  if (kind == CellKind::lstm) return lstm_step(gates, state.cell);
  if (kind == CellKind::gru) return {gru_step(from_input, gates, state.hidden), {}};
  return {kind == CellKind::relu ? relu(gates) : tanh(gates), {}};
}

/// Takes the steps in ordinary operations, and fills `kept` unless that is null. A node has one result, so this returns
/// one vector: all the outputs, and then an LSTM's last cell.
AnyTensor run_steps(CellKind kind, const SegmentOperands& operands, const AnyTensor& is_real, SegmentValues* kept) {
  const std::int64_t steps = operands.from_inputs.dim(0);
  const bool keeps_gates = kept != nullptr && (kind == CellKind::lstm || kind == CellKind::gru);
  const bool keeps_cells = kept != nullptr && kind == CellKind::lstm;
  RecurrentState state = {operands.hidden, operands.cell};
  TensorList outputs;
  TensorList all_gates;
  TensorList cells = {state.cell};
  for (std::int64_t t = 0; t < steps; ++t) {
    const AnyTensor from_input = operands.from_inputs.slice(t);
    AnyTensor gates = gates_for(kind, operands, from_input, state.hidden);
    RecurrentState next = next_state(kind, from_input, gates, state);
    if (operands.weight_hr.has_value()) next.hidden = linear(next.hidden, operands.weight_hr, nullptr);
    if (is_real.has_value()) {
      const AnyTensor mask = is_real.slice(t);
      next.hidden = where(mask, next.hidden, state.hidden);
      if (next.cell.has_value()) next.cell = where(mask, next.cell, state.cell);
    }
    state = std::move(next);
    outputs.push_back(state.hidden.eval());
    if (state.cell.has_value()) state.cell.eval();
    if (keeps_gates) all_gates.push_back(std::move(gates));
    if (keeps_cells) cells.push_back(state.cell);
  }

  const auto stacked = [](const TensorList& parts) {
    return cat(parts, 0).reshape({std::ssize(parts), parts[0].dim(0), parts[0].dim(1)});
  };
  if (keeps_gates) kept->gates = stacked(all_gates);
  if (keeps_cells) kept->cells = stacked(cells);
  const AnyTensor flat = cat(outputs, 0).flatten();
  return kind == CellKind::lstm ? cat({flat, state.cell.flatten()}, 0) : flat;
}

/// The parts of a result of `run_steps`, or of its gradient.
AnyTensor outputs_in(const AnyTensor& flat, std::int64_t steps, const SegmentOperands& operands) {
  const AnyTensor& hidden = operands.hidden;
  return flat.narrow(0, 0, steps * hidden.size()).reshape({steps, hidden.dim(0), hidden.dim(1)});
}

AnyTensor cell_in(const AnyTensor& flat, const SegmentOperands& operands) {
  const AnyTensor& cell = operands.cell;
  return cell.has_value() ? flat.narrow(0, flat.size() - cell.size(), cell.size()).reshape(cell.shape()) : cell;
}

/// The gradient rule of a segment.
struct SegmentRule {
  void operator()(const JointBackward& step) const {
    if (recording_enabled()) return differentiate_steps(step);
    const ContextScope exact(current_context.rounds_activations, false);
    const AnyTensor& gradient = step.gradient.eval();
    SegmentValues values = kept;
    values.outputs = outputs_in(step.result, x.dim(0), operands);
    const SegmentOperands gradients = segment_gradients(
        kind, operands, values, is_real, outputs_in(gradient, x.dim(0), operands), cell_in(gradient, operands));
    for (std::size_t i = 0; i < operand_members.size(); ++i) {
      if (step.wants(i)) step.give(i, gradients.*operand_members[i]);
    }
  }

  /// A gradient that will be differentiated comes from the graph of the ordinary operations.
  void differentiate_steps(const JointBackward& step) const {
    const ContextScope as_before(current_context.rounds_activations, rounds_activations);
    TensorList inputs;
    for (const auto member : operand_members) inputs.push_back(operands.*member);
    inputs[0] = project(x);
    differentiate_reference(step, inputs, [&](std::span<const AnyTensor> aliases) {
      SegmentOperands same;
      for (std::size_t i = 0; i < aliases.size(); ++i) same.*operand_members[i] = aliases[i];
      return run_steps(kind, same, is_real, nullptr);
    });
  }

  CellKind kind;
  /// These two give `from_inputs` again, which is larger, and which only a GRU keeps.
  InputProjection project;
  AnyTensor x;
  SegmentOperands operands;
  AnyTensor is_real;
  SegmentValues kept = {};
  bool rounds_activations = current_context.rounds_activations;
};

AnyTensor saved_if_present(const AnyTensor& x) { return x.has_value() ? saved(x) : x; }

/// `run_steps` for `x` of [steps, batch, in], recorded as one node.
AnyTensor run_segment(CellKind kind, const InputProjection& project, const AnyTensor& x, SegmentOperands operands,
                      const AnyTensor& is_real) {
  operands.from_inputs = project(x).eval();
  PoolVector<const AnyTensor*> inputs;
  for (const auto member : operand_members)
    inputs.push_back((operands.*member).has_value() ? &(operands.*member) : nullptr);
  const bool has_node =
      x.dim(0) > 1 && x.dim(1) > 0 &&
      std::any_of(inputs.begin(), inputs.end(), [](const AnyTensor* input) { return is_tracked(input); });
  if (!has_node) return run_steps(kind, operands, is_real, nullptr);

  SegmentRule rule = {kind, {saved(project.weight), saved_if_present(project.bias)}, saved(x), {}, is_real};
  for (const auto member : operand_members) rule.operands.*member = saved_if_present(operands.*member);
  if (kind != CellKind::gru) rule.operands.from_inputs = {};
  AnyTensor result = unrecorded([&] { return run_steps(kind, operands, is_real, &rule.kept); });
  return record_jointly(std::move(result), inputs, Keeps::result, std::move(rule));
}

}  // namespace

RecurrentState run_cell(CellKind kind, const nn::RecurrentWeights& weights, const AnyTensor& x,
                        const RecurrentState& state) {
  const AnyTensor from_input = input_projection(kind, weights)(x);
  return next_state(kind, from_input, gates_for(kind, operands_of(kind, weights, state), from_input, state.hidden),
                    state);
}

Recurrence run_direction(CellKind kind, const nn::RecurrentWeights& weights, const AnyTensor& x,
                         const RecurrentState& state, const RealSteps& real, bool is_reverse) {
  const std::int64_t length = x.dim(0);
  const InputProjection project = input_projection(kind, weights);
  if (length == 0) return {project(x).narrow(2, 0, state.hidden.dim(1)), state};

  SegmentOperands operands = operands_of(kind, weights, state);
  // Each step would convert a narrower weight again.
  for (AnyTensor* weight : {&operands.weight_hh, &operands.weight_hr}) {
    if (length > 1 && weight->has_value() && weight->dtype() != DType::qfloat) *weight = in_dtype(*weight, x.dtype());
  }

  const std::int64_t most_steps = std::max<std::int64_t>(rows_per_segment / std::max<std::int64_t>(x.dim(1), 1), 1);
  const auto in_order = [&](const AnyTensor& part) { return is_reverse ? part.flip(0) : part; };
  TensorList outputs;
  for (std::int64_t done = 0; done < length; done += most_steps) {
    const std::int64_t steps = std::min(most_steps, length - done);
    const std::int64_t start = is_reverse ? length - done - steps : done;
    const auto segment_of = [&](const AnyTensor& all) {
      return in_order(steps < length ? all.narrow(0, start, steps) : all);
    };
    const bool has_padding = real.mask.has_value() && start + steps > real.shortest;
    const AnyTensor flat =
        run_segment(kind, project, segment_of(x), operands, has_padding ? segment_of(real.mask) : AnyTensor());
    const AnyTensor hiddens = outputs_in(flat, steps, operands);
    outputs.push_back(in_order(hiddens));
    operands.hidden = hiddens.slice(-1);
    operands.cell = cell_in(flat, operands);
  }
  if (is_reverse) std::reverse(outputs.begin(), outputs.end());
  return {outputs.size() == 1 ? outputs[0] : cat(outputs, 0), {operands.hidden, operands.cell}};
}

}  // namespace kiln::detail
