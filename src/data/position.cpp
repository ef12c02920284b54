// A position and a generator as named tensors. All are i64, which every file format has.
#include "kiln/data/position.h"

#include <algorithm>
#include <vector>

#include "core/fail.h"
#include "data/position_access.h"
#include "kiln/native.h"

namespace kiln::detail {
namespace {

using StateEntries = std::map<std::string, AnyTensor>;

AnyTensor state_tensor(const std::int64_t* values, const Shape& shape) {
  return borrow(values, shape, DType::i64, true, {}).clone();
}

AnyTensor state_scalar(std::integral auto value) {
  const auto bits = static_cast<std::int64_t>(value);
  return state_tensor(&bits, {});
}

std::vector<std::int64_t> state_values(const StateEntries& entries, const std::string& name, const Shape& shape) {
  const AnyTensor x = entries.contains(name) ? entries.at(name) : AnyTensor();
  if (!x.has_value()) fail<ValueError>("load_state_dict: the state has no {:?}", name);
  if (x.dtype() != DType::i64 || x.shape() != shape) {
    fail<ValueError>("load_state_dict: {:?} is {} {}, not i64 {}", name, x.dtype(), x.shape(), shape);
  }
  return x.to_vector<std::int64_t>();
}

std::uint64_t state_bits(const StateEntries& entries, const std::string& name) {
  return static_cast<std::uint64_t>(state_values(entries, name, {})[0]);
}

std::int64_t state_count(const StateEntries& entries, const std::string& name) {
  constexpr std::int64_t far_from_overflow = std::int64_t{1} << 62;
  const std::int64_t count = state_values(entries, name, {})[0];
  if (count < 0 || count > far_from_overflow) fail<ValueError>("load_state_dict: {:?} is {}, not a count", name, count);
  return count;
}

}  // namespace

void restore_state(data::Position& position, const StateEntries& entries, const std::string& prefix) {
  PositionState state = {.epoch = state_count(entries, prefix + "epoch"),
                         .batches = state_count(entries, prefix + "batches"),
                         .steps = state_count(entries, prefix + "steps"),
                         .key = state_bits(entries, prefix + "key")};
  std::ranges::copy(state_values(entries, prefix + "settings", {state.settings.size()}), state.settings.begin());
  PositionAccess::state(position) = state;
}

void restore_state(Generator& generator, const StateEntries& entries, const std::string& prefix) {
  generator.set_state({.seed = state_bits(entries, prefix + "seed"), .offset = state_bits(entries, prefix + "offset")});
}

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

}  // namespace kiln::data
