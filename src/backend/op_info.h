// The properties of each element-wise operation, from its row in kiln/detail/op_table.def.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/detail/op.h"
#include "kiln/dtype.h"

namespace kiln::detail {

/// The dtypes that an operation takes. Its result has the dtype of its operands, unless it is a comparison.
enum class OpTypes : std::uint8_t {
  floats,
  integers,
  /// Floats and integers.
  numbers,
  /// Integers and booleans.
  bits,
  any,
  /// It takes any dtype, and gives a boolean.
  comparison,
};

/// Roughly the time that an operation takes, counted in additions. Fusion stores an expensive result that is read
/// twice, and computes a cheaper one again.
enum class OpCost : std::uint8_t { cheap = 1, moderate = 4, expensive = 8 };

struct OpInfo {
  const char* name;
  std::uint8_t arity;
  OpTypes types;
  OpCost cost;
};

inline constexpr OpInfo op_infos[] = {
#define KILN_OP(op, name, arity, types, cost, ...) {name, arity, OpTypes::types, OpCost::cost},
#include "kiln/detail/op_table.def"
};

constexpr const OpInfo& info_of(Op op) { return op_infos[static_cast<std::size_t>(op)]; }

constexpr const char* name_of(Op op) { return info_of(op).name; }

constexpr int arity(Op op) { return info_of(op).arity; }

constexpr bool is_comparison(Op op) { return info_of(op).types == OpTypes::comparison; }

constexpr bool takes(Op op, Kind kind) {
  switch (info_of(op).types) {
    case OpTypes::floats:
      return kind == Float;
    case OpTypes::integers:
      return kind == Int;
    case OpTypes::numbers:
      return kind == Float || kind == Int;
    case OpTypes::bits:
      return kind == Int || kind == Bool;
    case OpTypes::any:
    case OpTypes::comparison:
      break;
  }
  return true;
}

/// Whether each back end must have a body for `op` on elements of `kind`. Loads, constants and casts need none, since
/// a back end treats them apart.
constexpr bool needs_body(Op op, Kind kind) { return arity(op) > 0 && op != Op::cast && takes(op, kind); }

}  // namespace kiln::detail
