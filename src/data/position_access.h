// Gives loops and checkpoints the private state of a position.
#pragma once

#include "kiln/data/position.h"

namespace kiln::detail {

struct PositionAccess {
  static PositionState& state(data::Position& position) { return position.state_; }
  static const PositionState& state(const data::Position& position) { return position.state_; }
};

}  // namespace kiln::detail
