// The names by which the typed shell, the fusion engine and the back ends refer to operations.
#pragma once

#include <cstdint>

namespace kiln::detail {

/// An element-wise operation: one for each row of the table.
enum class Op : std::uint8_t {
#define KILN_OP(op, ...) op,
#include "kiln/detail/op_table.def"
};

/// A reduction over axes.
enum class ReduceOp : std::uint8_t { sum, mean, prod, max, min, any, all, argmax, argmin };

}  // namespace kiln::detail
