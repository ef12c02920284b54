// The properties of each element-wise operation, from its row in kiln/detail/op_table.def, and of each reduction.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kiln/detail/kind_set.h"
#include "kiln/detail/op.h"
#include "kiln/dtype.h"

namespace kiln::detail {

/// Roughly the time that an operation takes, counted in additions. Fusion stores an expensive result that is read
/// twice, and computes a cheaper one again.
enum class OpCost : std::uint8_t { cheap = 1, moderate = 4, expensive = 8 };

struct OpInfo {
  const char* name;
  KindSet types;
  std::uint8_t arity;
  OpCost cost;
};

inline constexpr OpInfo op_infos[] = {
#define KILN_OP(op, name, arity, types, cost, ...) {name, kinds::types, arity, OpCost::cost},
#include "kiln/detail/op_table.def"
};

constexpr const OpInfo& info_of(Op op) { return op_infos[static_cast<std::size_t>(op)]; }

constexpr const char* name_of(Op op) { return info_of(op).name; }

constexpr int arity(Op op) { return info_of(op).arity; }

constexpr bool is_comparison(Op op) { return (info_of(op).types & kinds::gives_bool) != 0; }

constexpr bool takes(Op op, Kind kind) { return (info_of(op).types & kind_bit(kind)) != 0; }

/// Whether each back end must have a body for `op` on elements of `kind`. Loads, constants and casts need none, since
/// a back end treats them apart.
constexpr bool needs_body(Op op, Kind kind) { return arity(op) > 0 && op != Op::cast && takes(op, kind); }

constexpr const char* name_of(ReduceOp reduction) {
  constexpr std::array names = {"sum", "mean", "prod", "max", "min", "any", "all", "argmax", "argmin"};
  return names[static_cast<std::size_t>(reduction)];
}

/// Whether the results are i64 indices rather than values.
constexpr bool gives_indices(ReduceOp reduction) {
  return reduction == ReduceOp::argmax || reduction == ReduceOp::argmin;
}

}  // namespace kiln::detail
