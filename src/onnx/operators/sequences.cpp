// Operators on sequences of tensors, and on optionals.
#include "onnx/operators/sequences.h"

#include <algorithm>
#include <array>

#include "kiln/creation.h"
#include "kiln/joining.h"
#include "onnx/operators/families.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

/// Input `index` as a position in the sequence that is input 0, counted from its start.
std::int64_t sequence_position(const Call& c, std::size_t index, bool may_be_end) {
  const std::int64_t length = std::ssize(c.sequence(0));
  const std::int64_t last = may_be_end ? length : length - 1;
  const std::int64_t position = c.has(index) ? c.integer(index) : last;
  if (position < -length || position > last)
    fail<IndexError>("position {} is out of range for a sequence of {} tensors", position, length);
  return position < 0 ? position + length : position;
}

/// Input 0, to be changed. It is copied only if something else needs it.
Value take_sequence(const Call& c) {
  Value value = c.take(0);
  return value.sequence.use_count() == 1 ? std::move(value) : Value(*value.sequence);
}

void check_fits_sequence(const Sequence& tensors, const AnyTensor& x) {
  if (!tensors.empty() && tensors[0].kind() != x.kind())
    fail<TypeError>("a sequence of {} cannot hold a tensor of {}", tensors[0].dtype(), x.dtype());
}

Outputs run_sequence_construct(const Call& c) {
  Sequence tensors = c.tensors();
  for (const AnyTensor& x : tensors) check_fits_sequence(tensors, x);
  return Value(std::move(tensors));
}

Outputs run_sequence_at(const Call& c) {
  if (!c.has(1)) fail<ValueError>("input 1 is missing");
  return c.sequence(0)[static_cast<std::size_t>(sequence_position(c, 1, false))];
}

Outputs run_sequence_length(const Call& c) {
  return host_vector(std::array<std::int64_t, 1>{std::ssize(c.sequence(0))}).squeeze(0);
}

Outputs run_sequence_insert(const Call& c) {
  const std::int64_t position = sequence_position(c, 2, true);
  check_fits_sequence(c.sequence(0), c.tensor(1));
  Value result = take_sequence(c);
  // A clone of a small view does not keep the rest of its tensor alive.
  result.sequence->insert(result.sequence->begin() + position, c.tensor(1).clone());
  return result;
}

Outputs run_sequence_erase(const Call& c) {
  const std::int64_t position = sequence_position(c, 1, false);
  Value result = take_sequence(c);
  result.sequence->erase(result.sequence->begin() + position);
  return result;
}

Outputs run_split_to_sequence(const Call& c) {
  const AnyTensor& x = c.tensor(0);
  const std::int64_t axis = checked_axis(c.attributes.integer("axis", 0), x.rank());
  if (c.has(1) && c.tensor(1).rank() > 0) return Value(split(x, c.integers(1), axis));
  if (x.dim(axis) == 0) return Value(Sequence());
  if (c.has(1)) return Value(split(x, c.integer(1), axis));
  return Value(c.attributes.flag("keepdims", true) ? split(x, 1, axis) : unbind(x, axis));
}

Outputs run_concat_from_sequence(const Call& c) {
  const Sequence tensors = on_one_device(c.sequence(0));
  const std::int64_t axis = c.attributes.integer("axis");
  return c.attributes.flag("new_axis") ? stack(tensors, axis) : cat(tensors, axis);
}

Outputs run_sequence_map(const Call& c) {
  const Graph& body = c.node().graph("body");
  const std::size_t length = c.sequence(0).size();
  for (std::size_t i = 1; i < c.input_count(); ++i) {
    if (c.value(i).sequence != nullptr && c.sequence(i).size() != length)
      fail<ShapeError>("input 0 has {} tensors, and input {} has {}", length, i, c.sequence(i).size());
  }
  std::vector<Value> results;
  while (results.size() < body.outputs.size()) results.emplace_back(Sequence());
  for (std::size_t item = 0; item < length; ++item) {
    std::vector<Value> inputs;
    inputs.reserve(c.input_count());
    for (std::size_t i = 0; i < c.input_count(); ++i)
      inputs.push_back(c.value(i).sequence != nullptr ? Value(c.sequence(i)[item]) : c.value(i));
    const std::vector<Value> outputs = c.run(body, std::move(inputs));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].tensor.has_value()) fail<TypeError>("output {} of its body is not a tensor", i);
      results[i].sequence->push_back(outputs[i].tensor);
    }
  }
  return Outputs(std::move(results));
}

Outputs run_optional_get_element(const Call& c) {
  if (!c.has(0)) fail<ValueError>("the optional is empty");
  return c.take(0);
}

Outputs run_optional_has_element(const Call& c) { return scalar(c.has(0), {.device = Device::cpu()}); }

}  // namespace

Sequence on_one_device(Sequence tensors) {
  const auto away = std::ranges::find_if(tensors, [](const AnyTensor& x) { return x.device() != Device::cpu(); });
  if (away == tensors.end()) return tensors;
  const Device device = away->device();
  for (AnyTensor& x : tensors) {
    if (x.device() != device) x = x.to(device);
  }
  return tensors;
}

Family sequence_operators() {
  static constexpr Operator rows[] = {
      {"SequenceEmpty", 11, [](const Call&) -> Outputs { return Value(Sequence()); }, "dtype"},
      {"SequenceConstruct", 11, run_sequence_construct},
      {"SequenceAt", 11, run_sequence_at, "", {1}},
      {"SequenceLength", 11, run_sequence_length},
      {"SequenceInsert", 11, run_sequence_insert, "", {2}},
      {"SequenceErase", 11, run_sequence_erase, "", {1}},
      {"SplitToSequence", 11, run_split_to_sequence, "axis keepdims", {1}},
      {"ConcatFromSequence", 11, run_concat_from_sequence, "axis new_axis"},
      {"SequenceMap", 17, run_sequence_map, "body"},
      {"Optional", 15, [](const Call& c) -> Outputs { return c.take(0); }, "type"},
      {"OptionalGetElement", 15, run_optional_get_element},
      {"OptionalHasElement", 15, run_optional_has_element},
  };
  return rows;
}

}  // namespace kiln::onnx
