// RNN, GRU and LSTM: their directions, layouts and lengths. The state stays in f32 or f64 from the first step to the
// last.
#include <algorithm>
#include <utility>

#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/joining.h"
#include "onnx/operators/codes.h"
#include "onnx/operators/families.h"
#include "onnx/operators/precision.h"
#include "onnx/operators/recurrent_cells.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

enum class TimeDirection : std::uint8_t { forward, reverse, both };

TimeDirection time_direction(const Attributes& attributes) {
  using enum TimeDirection;
  return attributes.choice<TimeDirection>("direction", "forward",
                                          {{"forward", forward}, {"reverse", reverse}, {"bidirectional", both}});
}

/// Which steps are not padding.
struct SequenceMask {
  /// [steps, batch, 1], or no value if all are.
  AnyTensor is_real;
  std::int64_t shortest;
};

SequenceMask sequence_mask(const Call& c, std::int64_t steps, std::int64_t batch) {
  if (!c.has(4)) return {{}, steps};
  const Integers lengths = c.integers(4);
  if (std::ssize(lengths) != batch) fail<ShapeError>("it has {} lengths for a batch of {}", lengths.size(), batch);
  std::int64_t shortest = steps;
  for (const std::int64_t length : lengths) {
    if (length < 0 || length > steps) fail<ValueError>("the length {} is not from 0 to {}", length, steps);
    shortest = std::min(shortest, length);
  }
  if (shortest == steps) return {{}, steps};
  const AnyTensor times = arange(steps, c.options(DType::i64)).reshape({steps, 1, 1});
  return {(times < host_vector(lengths).to(c.device()).unsqueeze(1)).eval(), shortest};
}

struct DirectionResult {
  /// The hidden state after each step, in the order of the input.
  std::vector<AnyTensor> outputs;
  CellState last;
};

DirectionResult run_time_steps(const RecurrentStep& step, const AnyTensor& x, CellState state, const SequenceMask& mask,
                               bool is_reverse, bool keeps_outputs) {
  const std::int64_t steps = x.dim(0);
  const AnyTensor from_inputs = step.project(x).eval();
  std::vector<AnyTensor> outputs;
  for (std::int64_t done = 0; done < steps; ++done) {
    const std::int64_t time = is_reverse ? steps - 1 - done : done;
    CellState next = step.next(from_inputs.slice(time), state);
    if (time >= mask.shortest) {
      const AnyTensor is_real = mask.is_real.slice(time);
      next.hidden = where(is_real, next.hidden, state.hidden);
      if (next.cell.has_value()) next.cell = where(is_real, next.cell, state.cell);
    }
    state = std::move(next);
    state.hidden.eval();
    if (state.cell.has_value()) state.cell.eval();
    if (keeps_outputs) outputs.push_back(state.hidden);
  }
  if (is_reverse) std::ranges::reverse(outputs);
  return {std::move(outputs), std::move(state)};
}

/// The input at `index`, which must have this shape unless it is left out.
AnyTensor recurrent_input(const Call& c, std::size_t index, const char* name, const Shape& shape) {
  AnyTensor input = index <= 2 ? c[index] : c.optional(index);
  if (input.has_value() && input.shape() != shape)
    fail<ShapeError>("{} is {}, and must be {}", name, input.shape(), shape);
  return input;
}

/// One direction's part of a weight of DynamicQuantizeLSTM, whose scale and zero point are inputs `scale` and the next.
AnyTensor recurrent_weight_of_codes(const Call& c, const AnyTensor& codes, std::size_t scale, std::int64_t direction) {
  const AnyTensor rows = codes.slice(direction);
  const auto parameter = [&](std::size_t index) {
    const AnyTensor all = c[index];
    if (all.rank() == 0 || all.dim(0) != codes.dim(0))
      fail<ShapeError>("input {} is {}, and must have a row for each direction", index, all.shape());
    return spread_parameter(all.slice(direction), rows.shape(), 0);
  };
  return compact_values_of_codes(rows, parameter(scale), parameter(scale + 1));
}

/// The weights of a quantized node are codes, and are transposed.
template <CellType Type, bool IsQuantized = false>
Outputs run_recurrent(const Call& c) {
  if (c[0].rank() != 3 || c[2].rank() != 3)
    fail<ShapeError>("X is {} and R is {}: each must have three axes", c[0].shape(), c[2].shape());
  const bool is_batch_first = c.attributes.flag("layout");
  const auto swapped = [&](const AnyTensor& x) { return is_batch_first ? x.swap_dims(0, 1) : x; };
  AnyTensor x = at_least_f32(swapped(c[0]));
  const TimeDirection direction = time_direction(c.attributes);
  const std::int64_t directions = direction == TimeDirection::both ? 2 : 1;
  const std::int64_t steps = x.dim(0);
  const std::int64_t batch = x.dim(1);
  const std::int64_t size = c[2].dim(IsQuantized ? 1 : 2);
  if (size == 0 || c.attributes.integer("hidden_size", size) != size)
    fail<ShapeError>("R is {}: it must suit the hidden size, which must be positive", c[2].shape());

  const std::int64_t rows = element_count({gate_count(Type), size});
  const auto weights = [&](std::size_t index, const char* name, std::int64_t columns) {
    return IsQuantized ? recurrent_input(c, index, name, {directions, columns, rows}).transpose()
                       : recurrent_input(c, index, name, {directions, rows, columns});
  };
  const AnyTensor recurrence_weights = weights(2, "R", size);
  const AnyTensor input_weights = weights(1, "W", x.dim(2));
  const AnyTensor biases = recurrent_input(c, 3, "B", {directions, 2 * rows});
  const AnyTensor peepholes = recurrent_input(c, 7, "P", {directions, 3 * size});
  const auto initial = [&](std::size_t index, const char* name) -> AnyTensor {
    if (!c.has(index)) return zeros({directions, batch, size}, c.options(x.dtype()));
    const Shape shape = is_batch_first ? Shape{batch, directions, size} : Shape{directions, batch, size};
    return at_least_f32(swapped(recurrent_input(c, index, name, shape)));
  };
  const AnyTensor first_hidden = initial(5, "initial_h");
  const AnyTensor first_cell = Type == CellType::lstm ? initial(6, "initial_c") : AnyTensor();

  // Padding may hold anything, and a NaN there would reach the gradients.
  const SequenceMask mask = sequence_mask(c, steps, batch);
  if (mask.is_real.has_value()) x = where(mask.is_real, x, 0);
  const bool has_steps = steps > 0 && batch > 0;

  const auto activations = gate_activations(c.attributes, Type, static_cast<std::size_t>(directions));
  std::vector<DirectionResult> results;
  for (std::int64_t d = 0; d < directions; ++d) {
    const auto part = [d](const AnyTensor& all) { return all.has_value() ? all.slice(d) : all; };
    const auto matrix = [&](const AnyTensor& all, std::size_t scale) {
      return IsQuantized ? recurrent_weight_of_codes(c, all, scale, d) : part(all);
    };
    const RecurrentStep step(
        Type, c.attributes, activations[results.size()],
        {matrix(input_weights, 8), matrix(recurrence_weights, 10), part(biases), part(peepholes), IsQuantized});
    const CellState first = {part(first_hidden), part(first_cell)};
    const bool is_reverse = d == 1 || direction == TimeDirection::reverse;
    results.push_back(has_steps ? run_time_steps(step, x, first, mask, is_reverse, c.wants(0))
                                : DirectionResult{{}, first});
  }

  const DType dtype = result_dtype_for(c[0]);
  const auto all_outputs = [&] {
    std::vector<AnyTensor> parts;
    for (std::size_t time = 0; time < results[0].outputs.size(); ++time) {
      for (const DirectionResult& result : results) parts.push_back(result.outputs[time]);
    }
    const Shape shape = {steps, directions, batch, size};
    AnyTensor y = has_steps ? cat(parts, 0).reshape(shape) : AnyTensor(zeros(shape, c.options(dtype)));
    if (mask.is_real.has_value()) y = where(mask.is_real.unsqueeze(1), y, 0);
    return with_dtype(is_batch_first ? y.movedim(2, 0) : y, dtype);
  };
  const auto last_state = [&](AnyTensor CellState::* member) {
    std::vector<AnyTensor> parts;
    parts.reserve(results.size());
    for (const DirectionResult& result : results) parts.push_back(result.last.*member);
    AnyTensor state = stack(parts, 0);
    // A sequence of no steps ends with zeros, as in ONNX Runtime.
    if (mask.shortest == 0) state = steps > 0 ? where(mask.is_real.slice(0), state, 0) : zeros_like(state);
    return with_dtype(swapped(state), dtype);
  };
  Outputs outputs = {c.wants(0) ? all_outputs() : AnyTensor(),
                     c.wants(1) ? last_state(&CellState::hidden) : AnyTensor()};
  if (Type == CellType::lstm && c.wants(2)) outputs.values.emplace_back(last_state(&CellState::cell));
  return outputs;
}

template <CellType Type>
std::string recurrent_refusal(const Node& node) {
  gate_activations(node.attributes, Type, time_direction(node.attributes) == TimeDirection::both ? 2 : 1);
  const std::int64_t layout = node.attributes.integer("layout", 0);
  return layout == 0 || layout == 1 ? std::string() : fmt::format("layout={}", layout);
}

template <CellType Type>
constexpr Operator recurrent_row(std::string_view type, std::string_view attributes) {
  return {.type = type,
          .since = 7,
          .run = run_recurrent<Type>,
          .attributes = attributes,
          .settings = {4},
          .refusal = recurrent_refusal<Type>};
}

constexpr Operator recurrent_table[] = {
    recurrent_row<CellType::rnn>("RNN",
                                 "activation_alpha activation_beta activations clip direction hidden_size layout"),
    recurrent_row<CellType::gru>(
        "GRU", "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset"),
    recurrent_row<CellType::lstm>(
        "LSTM", "activation_alpha activation_beta activations clip direction hidden_size input_forget layout"),
    {.type = "com.microsoft.DynamicQuantizeLSTM",
     .since = 1,
     .run = run_recurrent<CellType::lstm, true>,
     .attributes = "activation_alpha activation_beta activations clip direction hidden_size input_forget",
     .settings = {4},
     .statistics = {8, 9, 10, 11},
     .refusal = recurrent_refusal<CellType::lstm>},
};

}  // namespace

Family recurrent_operators() { return recurrent_table; }

}  // namespace kiln::onnx
