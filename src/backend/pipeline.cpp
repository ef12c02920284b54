// Finding the rows into which all stages of a pipeline divide.
#include "backend/pipeline.h"

#include <numeric>

namespace kiln::detail {
namespace {

/// The most parts into which both `layout` and its buffer of `count` elements divide, so that each part of the layout
/// stays within its own part of the buffer. Any divisor of that number does too.
std::int64_t rows_read_in_step(const Layout& layout, std::int64_t count) {
  std::int64_t most = 1;
  std::int64_t rows = 1;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] == 1) continue;
    rows *= layout.shape[axis];
    if (count % rows != 0 || layout.strides[axis] != count / rows) break;
    std::int64_t highest = layout.offset;
    for (int later = axis + 1; later < layout.rank(); ++later) {
      if (layout.strides[later] > 0) highest += (layout.shape[later] - 1) * layout.strides[later];
    }
    // The first row cannot begin before the buffer does, so only its end needs a check.
    if (highest < count / rows) most = rows;
  }
  return most;
}

}  // namespace

std::int64_t common_rows(const Pipeline& pipeline) {
  std::int64_t rows = 0;
  for (const Stage& stage : pipeline.stages) {
    const BoundProgram& program = stage.program;
    rows = std::gcd(rows, stage.reduction ? stage.dims.outer : count_of(program.shape));
    for (const auto& [operand, buffer] : stage.links) {
      if (operand >= program.inputs.size()) continue;
      const Array& input = program.inputs[operand];
      rows =
          std::gcd(rows, rows_read_in_step(input.layout, pipeline.buffers[buffer].bytes / element_size(input.dtype)));
    }
  }
  return rows;
}

}  // namespace kiln::detail
