// `kiln run --trace` times each node of a model by itself.
#pragma once

#include <iosfwd>

#include "model_values.h"

namespace kiln::command {

/// Runs the model, and writes a table of its nodes in the order in which they ran, and one of totals by operator.
void write_trace(std::ostream& out, const OnnxModel& model, const ModelValues& inputs, Device device);

}  // namespace kiln::command
