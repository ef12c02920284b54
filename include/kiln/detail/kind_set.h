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
inline constexpr KindSet numbers = floats | integers;
inline constexpr KindSet bits = integers | booleans;
inline constexpr KindSet any = numbers | booleans;
/// A comparison takes any kind too. The extra bit marks that its result is Bool, and not of its operands' dtype.
inline constexpr KindSet comparison = any | 0x100U;

}  // namespace kinds

}  // namespace kiln::detail
