// The sets of kinds that operations take, under the names that op_table.def uses.
#pragma once

#include "kiln/dtype.h"

namespace kiln::detail {

/// A set of kinds, with one bit for each.
using KindSet = unsigned;

constexpr KindSet kind_bit(Kind kind) { return 1U << static_cast<unsigned>(kind); }

namespace kinds {

inline constexpr KindSet floats = kind_bit(Float);
inline constexpr KindSet integers = kind_bit(Int);
inline constexpr KindSet booleans = kind_bit(Bool);
inline constexpr KindSet complexes = kind_bit(Complex);
/// The kinds that have gradients.
inline constexpr KindSet inexact = floats | complexes;
/// The numbers that have an order.
inline constexpr KindSet numbers = floats | integers;
inline constexpr KindSet arithmetic = numbers | complexes;
inline constexpr KindSet bits = integers | booleans;
inline constexpr KindSet ordered = numbers | booleans;
inline constexpr KindSet any = ordered | complexes;

/// Marks an operation whose result is Bool, and not of its operands' dtype.
inline constexpr KindSet gives_bool = 0x100U;
inline constexpr KindSet comparison = ordered | gives_bool;
inline constexpr KindSet equality = any | gives_bool;

}  // namespace kinds

}  // namespace kiln::detail
