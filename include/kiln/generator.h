/// \file
/// The source of random numbers.
#pragma once

#include <cstdint>

namespace kiln {

/// A position in a stream of Philox4x32-10. Threads may draw from one generator at the same time; to read or replace
/// its state while they do is a race.
class Generator {
 public:
  /// All there is to a generator: save it to resume the stream later.
  struct State {
    std::uint64_t seed = 0;
    /// How many blocks of 128 bits have been drawn.
    std::uint64_t offset = 0;

    friend bool operator==(const State&, const State&) = default;
  };

  constexpr explicit Generator(std::uint64_t seed = 0) : state_{.seed = seed} {}

  State state() const { return state_; }
  void set_state(const State& state) { state_ = state; }

  /// Skips `blocks` blocks of the stream, and returns the state from before.
  State advance(std::uint64_t blocks);

 private:
  State state_;
};

/// The generator of every random operation that is given none. It starts with seed 0.
Generator& default_generator();

/// Restarts the default generator.
void seed(std::uint64_t value);

}  // namespace kiln
