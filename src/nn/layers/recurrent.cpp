// The recurrent layers and cells: their weights, their checks, and the stacking of layers and directions.
#include "kiln/nn/recurrent.h"

#include <algorithm>
#include <cstddef>

#include "core/fail.h"
#include "kiln/joining.h"
#include "nn/layers/recurrence.h"
#include "nn/layers/sequence_layout.h"
#include "nn/layers/weights.h"
#include "ops/checks.h"
#include "ops/operators.h"

namespace kiln {
namespace detail {
namespace {

std::int64_t gate_count(CellKind kind) {
  if (kind == CellKind::lstm) return 4;
  return kind == CellKind::gru ? 3 : 1;
}

CellKind elman_kind(nn::Nonlinearity nonlinearity) {
  return nonlinearity == nn::Nonlinearity::relu ? CellKind::relu : CellKind::tanh;
}

nn::RecurrentWeights recurrent_weights(const char* layer, CellKind kind, std::int64_t in, std::int64_t hidden,
                                       bool bias, std::int64_t proj_size) {
  if (hidden < 1) fail<ValueError>("{}: the hidden size is {}: it must be at least 1", layer, hidden);
  if (proj_size < 0 || proj_size >= hidden)
    fail<ValueError>("{}: proj_size is {}: it must be 0, or less than the hidden size {}", layer, proj_size, hidden);
  const std::int64_t gates = checked_count(layer, {gate_count(kind), hidden});
  const auto leaf = [&](const Shape& shape) { return uniform_leaf(layer, shape, hidden); };
  return {.weight_ih = leaf({gates, in}).as<2>(),
          .weight_hh = leaf({gates, proj_size > 0 ? proj_size : hidden}).as<2>(),
          .bias_ih = bias ? leaf({gates}).as<1>() : Tensor<1>(),
          .bias_hh = bias ? leaf({gates}).as<1>() : Tensor<1>(),
          .weight_hr = proj_size > 0 ? leaf({proj_size, hidden}).as<2>() : Tensor<2>()};
}

/// The dtype that the input and the weights promote to, which the results have.
DType recurrent_dtype(const char* layer, const nn::RecurrentWeights& weights, const AnyTensor& x) {
  return promoted_dtype(layer, promoted_dtype(layer, x.dtype(), weights.weight_ih.dtype()), weights.weight_hh.dtype());
}

/// `given` in the dtype of `x`, or zeros if it has no values. Each part is of `leading` followed by its size.
RecurrentState initial_state(const char* layer, CellKind kind, const nn::RecurrentWeights& weights,
                             const RecurrentState& given, const Shape& leading, const AnyTensor& x) {
  if (kind == CellKind::lstm && given.hidden.has_value() != given.cell.has_value())
    fail<ValueError>("{}: only one of hidden and cell is given: the state needs both, or neither", layer);
  const auto part = [&](const char* name, const AnyTensor& value, std::int64_t size) {
    Shape shape = leading;
    shape.push_back(size);
    if (!value.has_value()) return full(layer, shape, 0, Float, {x.dtype(), x.device()});
    if (value.kind() != Float) fail<TypeError>("{}: {} is of {}: it must be Float", layer, name, value.dtype());
    if (value.shape() != shape) fail<ShapeError>("{}: {} is {}, but must be {}", layer, name, value.shape(), shape);
    return in_dtype(value, x.dtype());
  };
  return {part("hidden", given.hidden, weights.weight_hh.dim(1)),
          kind == CellKind::lstm ? part("cell", given.cell, weights.weight_hh.dim(0) / 4) : AnyTensor()};
}

/// `function` of each part of `state` that has a value.
RecurrentState each_part(const RecurrentState& state, FunctionRef<AnyTensor(const AnyTensor&)> function) {
  return {function(state.hidden), state.cell.has_value() ? function(state.cell) : AnyTensor()};
}

/// `x` is [length, batch, features].
RealSteps real_steps(const char* layer, const AnyTensor& lengths, const AnyTensor& x) {
  if (!lengths.has_value()) return {};
  if (lengths.kind() != Int) fail<TypeError>("{}: the lengths are of {}: they must be Int", layer, lengths.dtype());
  if (lengths.shape() != Shape{x.dim(1)})
    fail<ShapeError>("{}: the lengths are {}, but must be [{}], one for each sequence", layer, lengths.shape(),
                     x.dim(1));
  std::int64_t shortest = x.dim(0);
  for (const std::int64_t length : lengths.to_vector<std::int64_t>()) {
    if (length < 0 || length > x.dim(0))
      fail<ValueError>("{}: a length is {}: it must be from 0 to the input's {}", layer, length, x.dim(0));
    shortest = std::min(shortest, length);
  }
  if (shortest == x.dim(0)) return {};
  const AnyTensor times = arange(0, x.dim(0), 1, Int, {.device = x.device()}).reshape({x.dim(0), 1, 1});
  return {(times < lengths.to(DType::i64).to(x.device()).unsqueeze(1)).eval(), shortest};
}

AnyTensor without_padding(const AnyTensor& x, const RealSteps& real) {
  return real.mask.has_value() ? where(real.mask, x, 0) : x;
}

}  // namespace

RecurrentCell::RecurrentCell(CellKind kind, std::int64_t in, std::int64_t hidden, bool bias) : kind_(kind) {
  static_cast<RecurrentWeights&>(*this) = recurrent_weights(name(), kind, in, hidden, bias, 0);
}

const char* RecurrentCell::name() const {
  if (kind_ == CellKind::lstm) return "LSTMCell";
  return kind_ == CellKind::gru ? "GRUCell" : "RNNCell";
}

RecurrentState RecurrentCell::forward(const AnyTensor& x, const RecurrentState& state) const {
  const std::int64_t in = weight_ih.dim(1);
  if (x.rank() < 1 || x.rank() > 2 || x.dim(-1) != in)
    fail<ShapeError>("{}: the input {} is not [batch, {}] or [{}]", name(), x.shape(), in, in);
  const DType dtype = recurrent_dtype(name(), *this, x);
  const AnyTensor wide = in_dtype(x, arithmetic_dtype(dtype));
  const Shape leading = x.rank() == 2 ? Shape{x.dim(0)} : Shape();
  return each_part(run_cell(kind_, *this, wide, initial_state(name(), kind_, *this, state, leading, wide)),
                   [&](const AnyTensor& part) { return in_dtype(part, dtype); });
}

RecurrentLayers::RecurrentLayers(CellKind kind, std::int64_t in, std::int64_t hidden, const nn::LSTMOptions& options)
    : kind_(kind),
      directions_(options.bidirectional ? 2 : 1),
      batch_first_(options.batch_first),
      dropout_(options.dropout) {
  if (options.num_layers < 1)
    fail<ValueError>("{}: num_layers is {}: it must be at least 1", name(), options.num_layers);
  for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
    const std::int64_t features = layer == 0 ? in : directions_ * weights[0].weight_hh.dim(1);
    for (std::int64_t direction = 0; direction < directions_; ++direction)
      weights.push_back(recurrent_weights(name(), kind, features, hidden, options.bias, options.proj_size));
  }
}

const char* RecurrentLayers::name() const {
  if (kind_ == CellKind::lstm) return "LSTM";
  return kind_ == CellKind::gru ? "GRU" : "RNN";
}

void RecurrentLayers::visit_members(nn::Visitor& visitor) {
  std::int64_t index = 0;
  for (nn::RecurrentWeights& each : weights) {
    each.visit_members(visitor, fmt::format("_l{}{}", index / directions_, index % directions_ == 1 ? "_reverse" : ""));
    ++index;
  }
  visitor("training", dropout_.training);
}

nn::LSTMResult<dynamic, dynamic_kind> RecurrentLayers::forward(const AnyTensor& x, const nn::LSTMInputs& inputs) const {
  const nn::RecurrentWeights& first = weights.at(0);
  check_sequence(name(), "input", x, first.weight_ih.dim(1), batch_first_);
  const bool is_batched = x.rank() == 3;
  const DType dtype = recurrent_dtype(name(), first, x);
  AnyTensor steps = in_dtype(as_batch(x, batch_first_).swap_dims(0, 1), arithmetic_dtype(dtype));
  const std::int64_t count = std::ssize(weights);
  const RecurrentState initial = initial_state(name(), kind_, first, {inputs.hidden, inputs.cell},
                                               is_batched ? Shape{count, steps.dim(1)} : Shape{count}, steps);
  const RealSteps real = real_steps(name(), inputs.lengths, steps);

  steps = without_padding(steps, real);
  TensorList hiddens;
  TensorList cells;
  for (std::int64_t layer = 0; layer < count; layer += directions_) {
    if (layer > 0) steps = dropout_(steps);
    TensorList outputs;
    for (std::int64_t index = layer; index < layer + directions_; ++index) {
      const RecurrentState state = each_part(
          initial, [&](const AnyTensor& all) { return is_batched ? all.slice(index) : all.narrow(0, index, 1); });
      const Recurrence result =
          run_direction(kind_, weights[static_cast<std::size_t>(index)], steps, state, real, index > layer);
      outputs.push_back(result.outputs);
      hiddens.push_back(result.state.hidden);
      cells.push_back(result.state.cell);
    }
    steps = without_padding(directions_ == 1 ? outputs[0] : cat(outputs, 2), real);
  }

  const auto joined = [&](const TensorList& parts) {
    return parts[0].has_value() ? in_dtype(is_batched ? stack(parts, 0) : cat(parts, 0), dtype) : AnyTensor();
  };
  return {from_batch(steps.swap_dims(0, 1), is_batched, batch_first_).to(dtype), joined(hiddens), joined(cells)};
}

}  // namespace detail

namespace nn {

void RecurrentWeights::visit_members(Visitor& visitor, const std::string& suffix) {
  visitor("weight_ih" + suffix, weight_ih);
  visitor("weight_hh" + suffix, weight_hh);
  visitor("bias_ih" + suffix, bias_ih);
  visitor("bias_hh" + suffix, bias_hh);
  visitor("weight_hr" + suffix, weight_hr);
}

RNN::RNN(detail::Size in, detail::Size hidden, const RNNOptions& options)
    : SingleStateLayers(detail::elman_kind(options.nonlinearity), in, hidden,
                        {.num_layers = options.num_layers,
                         .bias = options.bias,
                         .batch_first = options.batch_first,
                         .dropout = options.dropout,
                         .bidirectional = options.bidirectional}) {}

GRU::GRU(detail::Size in, detail::Size hidden, const GRUOptions& options)
    : SingleStateLayers(detail::CellKind::gru, in, hidden,
                        {.num_layers = options.num_layers,
                         .bias = options.bias,
                         .batch_first = options.batch_first,
                         .dropout = options.dropout,
                         .bidirectional = options.bidirectional}) {}

LSTM::LSTM(detail::Size in, detail::Size hidden, const LSTMOptions& options)
    : RecurrentLayers(detail::CellKind::lstm, in, hidden, options) {}

RNNCell::RNNCell(detail::Size in, detail::Size hidden, const RNNCellOptions& options)
    : SingleStateCell(detail::elman_kind(options.nonlinearity), in, hidden, options.bias) {}

GRUCell::GRUCell(detail::Size in, detail::Size hidden, const CellOptions& options)
    : SingleStateCell(detail::CellKind::gru, in, hidden, options.bias) {}

LSTMCell::LSTMCell(detail::Size in, detail::Size hidden, const CellOptions& options)
    : RecurrentCell(detail::CellKind::lstm, in, hidden, options.bias) {}

}  // namespace nn
}  // namespace kiln
