// A position and a generator as named tensors. All are i64, which every file format has.
#include "kiln/data/position.h"

#include <algorithm>
#include <vector>

#include "core/fail.h"
#include "core/function_ref.h"
#include "data/position_access.h"
#include "kiln/native.h"

namespace kiln::detail {
namespace {

/// Gives the tensor with a name, or one with no value.
using StateLookup = FunctionRef<AnyTensor(const std::string&)>;

AnyTensor entry_named(const TensorFile& state, const std::string& name) {
  return state.contains(name) ? state.at(name) : AnyTensor();
}

AnyTensor entry_named(const NamedTensors& state, const std::string& name) {
  const auto entry = std::ranges::find(state, name, &NamedTensors::value_type::first);
  return entry != state.end() ? entry->second : AnyTensor();
}

AnyTensor state_tensor(const std::int64_t* values, const Shape& shape) {
  return borrow(values, shape, DType::i64, true, {}).clone();
}

AnyTensor state_scalar(std::integral auto value) {
  const auto bits = static_cast<std::int64_t>(value);
  return state_tensor(&bits, {});
}

std::vector<std::int64_t> state_values(StateLookup lookup, const std::string& name, const Shape& shape) {
  const AnyTensor x = lookup(name);
  if (!x.has_value()) fail<ValueError>("load_state_dict: the state has no {:?}", name);
  if (x.dtype() != DType::i64 || x.shape() != shape) {
    fail<ValueError>("load_state_dict: {:?} is {} {}, not i64 {}", name, x.dtype(), x.shape(), shape);
  }
  return x.to_vector<std::int64_t>();
}

std::uint64_t state_bits(StateLookup lookup, const std::string& name) {
  return static_cast<std::uint64_t>(state_values(lookup, name, {})[0]);
}

std::int64_t state_count(StateLookup lookup, const std::string& name) {
  constexpr std::int64_t far_from_overflow = std::int64_t{1} << 62;
  const std::int64_t count = state_values(lookup, name, {})[0];
  if (count < 0 || count > far_from_overflow) fail<ValueError>("load_state_dict: {:?} is {}, not a count", name, count);
  return count;
}

void restore_state(data::Position& position, StateLookup lookup, const std::string& prefix) {
  PositionState state = {.epoch = state_count(lookup, prefix + "epoch"),
                         .batches = state_count(lookup, prefix + "batches"),
                         .steps = state_count(lookup, prefix + "steps"),
                         .key = state_bits(lookup, prefix + "key")};
  std::ranges::copy(state_values(lookup, prefix + "settings", {state.settings.size()}), state.settings.begin());
  PositionAccess::state(position) = state;
}

void restore_state(Generator& generator, StateLookup lookup, const std::string& prefix) {
  generator.set_state({.seed = state_bits(lookup, prefix + "seed"), .offset = state_bits(lookup, prefix + "offset")});
}

}  // namespace
}  // namespace kiln::detail

namespace kiln::data {

NamedTensors state_dict(const Position& position, const std::string& prefix) {
  const detail::PositionState& state = detail::PositionAccess::state(position);
  return {{prefix + "epoch", detail::state_scalar(state.epoch)},
          {prefix + "batches", detail::state_scalar(state.batches)},
          {prefix + "steps", detail::state_scalar(state.steps)},
          {prefix + "key", detail::state_scalar(state.key)},
          {prefix + "settings", detail::state_tensor(state.settings.data(), {state.settings.size()})}};
}

NamedTensors state_dict(const Generator& generator, const std::string& prefix) {
  const Generator::State state = generator.state();
  return {{prefix + "seed", detail::state_scalar(state.seed)}, {prefix + "offset", detail::state_scalar(state.offset)}};
}

void load_state_dict(Position& position, const TensorFile& state, const std::string& prefix) {
  detail::restore_state(position, [&](const std::string& name) { return detail::entry_named(state, name); }, prefix);
}

void load_state_dict(Position& position, const NamedTensors& state, const std::string& prefix) {
  detail::restore_state(position, [&](const std::string& name) { return detail::entry_named(state, name); }, prefix);
}

void load_state_dict(Generator& generator, const TensorFile& state, const std::string& prefix) {
  detail::restore_state(generator, [&](const std::string& name) { return detail::entry_named(state, name); }, prefix);
}

void load_state_dict(Generator& generator, const NamedTensors& state, const std::string& prefix) {
  detail::restore_state(generator, [&](const std::string& name) { return detail::entry_named(state, name); }, prefix);
}

}  // namespace kiln::data
