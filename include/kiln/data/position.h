/// \file
/// What a checkpoint needs besides the model and the optimizer: the position in the data, and a generator's state.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "kiln/generator.h"
#include "kiln/named_tensors.h"

namespace kiln {

namespace data {
class Position;
}

namespace detail {

struct PositionAccess;

struct PositionState {
  std::int64_t epoch = 0;
  /// How many batches loops have been given, in this epoch and in all.
  std::int64_t batches = 0;
  std::int64_t steps = 0;
  /// What the epoch's order and random numbers are derived from. This and `settings` count only if `batches` is not 0.
  std::uint64_t key = 0;
  /// What else decides the items of a batch: their number, and the options.
  std::array<std::int64_t, 6> settings = {};
};

void restore_state(data::Position& position, const std::map<std::string, AnyTensor>& entries,
                   const std::string& prefix);
void restore_state(Generator& generator, const std::map<std::string, AnyTensor>& entries, const std::string& prefix);

}  // namespace detail

namespace data {

/// How far training has come. A loop over `batches({.position = &position}, ...)` starts after the last batch that was
/// given out, without loading the earlier ones, and runs to the end of that epoch.
///
/// A batch counts as soon as the loop has it, so save a checkpoint after the optimizer's step.
class Position {
 public:
  /// The number of epochs that loops have finished, which is also the index of the current one.
  std::int64_t epoch() const { return state_.epoch; }
  /// The index of the latest batch within this epoch, or -1 before the first.
  std::int64_t batch() const { return state_.batches - 1; }
  /// The index of the latest batch over all epochs, as a schedule takes it, or -1 before the first.
  std::int64_t step() const { return state_.steps - 1; }

 private:
  friend struct detail::PositionAccess;

  detail::PositionState state_;
};

/// The state as i64 tensors on the CPU, with `prefix` before each name.
[[nodiscard]] NamedTensors state_dict(const Position& position, const std::string& prefix = "position.");
[[nodiscard]] NamedTensors state_dict(const Generator& generator, const std::string& prefix = "generator.");

/// Restores what `state_dict` gave with this prefix, from a map, `NamedTensors` or a `TensorFile`, and ignores all
/// other names. Throws `ValueError` for a tensor that is missing or malformed, and then changes nothing.
template <class State = NamedTensors>
void load_state_dict(Position& position, const State& state, const std::string& prefix = "position.") {
  detail::restore_state(position, detail::entries_under(state, prefix), prefix);
}

template <class State = NamedTensors>
void load_state_dict(Generator& generator, const State& state, const std::string& prefix = "generator.") {
  detail::restore_state(generator, detail::entries_under(state, prefix), prefix);
}

}  // namespace data
}  // namespace kiln
