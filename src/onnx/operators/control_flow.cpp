// Operators that run the graphs within them. Those run as ordinary calls too, so gradients flow through the passes that
// were made.
#include <algorithm>
#include <array>
#include <limits>

#include "kiln/creation.h"
#include "kiln/joining.h"
#include "kiln/padding.h"
#include "onnx/operators/families.h"
#include "onnx/operators/sequences.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

/// The outputs of a body from `first` on, of which each pass gives one entry.
class ScanOutputs {
 public:
  ScanOutputs(const Graph& body, std::size_t first) : body_(body), first_(first) {
    if (body.outputs.size() < first)
      fail<ValueError>("its body has {} outputs, and needs at least {}", body.outputs.size(), first);
    entries_.resize(body.outputs.size() - first);
    narrow_types_.resize(entries_.size());
  }

  std::size_t size() const { return entries_.size(); }

  /// Removes them from the outputs of a pass.
  void collect(std::vector<Value>& outputs) {
    for (std::size_t i = 0; i < size(); ++i) {
      const Value& output = outputs[first_ + i];
      if (!output.tensor.has_value()) fail<TypeError>("output {} of its body is not a tensor", first_ + i);
      // A clone of a small view does not keep the rest of its tensor alive.
      entries_[i].push_back(output.tensor.clone());
      narrow_types_[i] = output.narrow;
    }
    outputs.resize(first_);
  }

  Value stacked(std::size_t index, std::int64_t axis = 0, bool is_reversed = false) {
    Sequence entries = on_one_device(std::move(entries_[index]));
    if (entries.empty()) return without_entries(first_ + index, axis);
    if (is_reversed) std::ranges::reverse(entries);
    return {stack(entries, axis), narrow_types_[index]};
  }

 private:
  Value without_entries(std::size_t output, std::int64_t axis) const {
    const ElementType type = body_.output_types[output];
    const std::optional<DType> dtype = holding_dtype(type);
    if (!dtype) fail<TypeError>("it made no pass, and its body declares no type for output {}", output);
    Shape shape = {0};
    for (const std::int64_t size : body_.output_shapes[output]) shape.push_back(std::max<std::int64_t>(size, 0));
    const AnyTensor empty = detail::full("zeros", shape, false, kind_of(*dtype), {dtype, Device::cpu()});
    return {empty.movedim(0, axis), type};
  }

  const Graph& body_;
  std::size_t first_;
  std::vector<Sequence> entries_;
  std::vector<ElementType> narrow_types_;
};

Outputs run_if(const Call& c) { return Outputs(c.run(c.node().graph(c.flag(0) ? "then_branch" : "else_branch"), {})); }

/// The counter and the first condition are scalars, unless the body declares them as vectors.
Shape declared_scalar_shape(const Graph& body, std::size_t input) {
  return input < body.input_ranks.size() && body.input_ranks[input] == 1 ? Shape{1} : Shape{};
}

Outputs run_loop(const Call& c) {
  const Graph& body = c.node().graph("body");
  const std::int64_t limit = c.has(0) ? c.integer(0) : std::numeric_limits<std::int64_t>::max();
  // The condition, and then the values that are carried from pass to pass.
  std::vector<Value> state = {full(declared_scalar_shape(body, 1), !c.has(1) || c.flag(1), {.device = Device::cpu()})};
  for (std::size_t i = 2; i < c.input_count(); ++i) state.push_back(c.take(i));
  ScanOutputs scanned(body, state.size());

  // The standard has a loop with only a count ignore its body's condition. But ONNX Runtime heeds it, and exporters
  // write `break` in that way.
  for (std::int64_t pass = 0; pass < limit && state[0].tensor.item<bool>(); ++pass) {
    state.insert(state.begin(), host_vector(std::array{pass}).reshape(declared_scalar_shape(body, 0)));
    state = c.run(body, std::move(state));
    scanned.collect(state);
  }
  state.erase(state.begin());
  for (std::size_t i = 0; i < scanned.size(); ++i) state.push_back(scanned.stacked(i));
  return Outputs(std::move(state));
}

/// The setting of a Scan for one of `count` inputs or outputs.
std::int64_t scan_setting(const Call& c, std::string_view name, std::size_t index, std::size_t count) {
  const auto list = c.attributes.integers(name);
  if (list.empty()) return 0;
  if (list.size() != count) fail<ValueError>("{} has {} entries, and must have {}", name, list.size(), count);
  return list[index];
}

std::size_t scan_input_count(const Call& c, std::size_t first) {
  const std::int64_t count = c.attributes.integer("num_scan_inputs");
  if (count < 1 || static_cast<std::size_t>(count) + first > c.input_count())
    fail<ValueError>("num_scan_inputs cannot be {} with {} inputs", count, c.input_count());
  return static_cast<std::size_t>(count);
}

/// Runs the body for each entry of the first axis of `inputs`. It gives the last state, and then the scan outputs.
std::vector<Value> scanned_along_first_axis(const Call& c, std::vector<Value> state, const std::vector<Value>& inputs) {
  const Graph& body = c.node().graph("body");
  const std::int64_t length = inputs[0].tensor.dim(0);
  for (const Value& input : inputs) {
    if (input.tensor.dim(0) != length)
      fail<ShapeError>("its scan inputs have {} and {} entries", length, input.tensor.dim(0));
  }
  ScanOutputs scanned(body, state.size());
  for (std::int64_t pass = 0; pass < length; ++pass) {
    for (const Value& input : inputs) state.emplace_back(input.tensor.slice(pass), input.narrow);
    state = c.run(body, std::move(state));
    scanned.collect(state);
  }
  for (std::size_t i = 0; i < scanned.size(); ++i) {
    state.push_back(scanned.stacked(i, scan_setting(c, "scan_output_axes", i, scanned.size()),
                                    scan_setting(c, "scan_output_directions", i, scanned.size()) != 0));
  }
  return state;
}

Outputs run_scan(const Call& c) {
  const std::size_t count = scan_input_count(c, 0);
  const std::size_t first = c.input_count() - count;
  std::vector<Value> inputs;
  for (std::size_t i = 0; i < count; ++i) {
    const AnyTensor x = c.tensor(first + i).movedim(scan_setting(c, "scan_input_axes", i, count), 0);
    inputs.emplace_back(scan_setting(c, "scan_input_directions", i, count) != 0 ? x.flip(0) : x,
                        c.value(first + i).narrow);
  }
  std::vector<Value> state;
  state.reserve(first);
  for (std::size_t i = 0; i < first; ++i) state.push_back(c.take(i));
  return Outputs(scanned_along_first_axis(c, std::move(state), inputs));
}

/// In opset 8 everything has a batch axis, and input 0 may give each item its own length.
Outputs run_batched_scan(const Call& c) {
  const std::size_t count = scan_input_count(c, 1);
  const std::size_t first = c.input_count() - count;
  const std::int64_t batch = c.tensor(first).dim(0);
  const std::int64_t longest = c.tensor(first).dim(1);
  for (std::size_t i = c.has(0) ? 0 : 1; i < c.input_count(); ++i) {
    if (c.tensor(i).dim(0) != batch)
      fail<ShapeError>("input {} is {}, for a batch of {}", i, c.tensor(i).shape(), batch);
  }
  std::vector<Sequence> items(c.node().graph("body").outputs.size());
  for (std::int64_t item = 0; item < batch; ++item) {
    const std::int64_t length = c.has(0) ? c.tensor(0).slice(item).item<std::int64_t>() : longest;
    std::vector<Value> state;
    std::vector<Value> inputs;
    for (std::size_t i = 1; i < first; ++i) state.emplace_back(c.tensor(i).slice(item));
    for (std::size_t i = 0; i < count; ++i) {
      const AnyTensor x = c.tensor(first + i).slice(item).narrow(0, 0, length);
      inputs.emplace_back(scan_setting(c, "directions", i, count) != 0 ? x.flip(0) : x);
    }
    const std::vector<Value> results = scanned_along_first_axis(c, std::move(state), inputs);
    for (std::size_t i = 0; i < results.size(); ++i)
      items[i].push_back(i + 1 < first ? results[i].tensor : pad(results[i].tensor, {{0, 0, longest - length}}));
  }
  Outputs outputs;
  for (Sequence& tensors : items) outputs.values.emplace_back(stack(on_one_device(std::move(tensors))));
  return outputs;
}

}  // namespace

Family control_flow_operators() {
  static constexpr Operator rows[] = {
      {.type = "If", .since = 1, .run = run_if, .attributes = "then_branch else_branch", .settings = {0}},
      {.type = "Loop", .since = 1, .run = run_loop, .attributes = "body", .settings = {0, 1}},
      {"Scan", 8, run_batched_scan, "body num_scan_inputs directions", {0}},
      {.type = "Scan",
       .since = 9,
       .run = run_scan,
       .attributes =
           "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
       .sets_types = true},
  };
  return rows;
}

}  // namespace kiln::onnx
