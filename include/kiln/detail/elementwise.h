// How the public element-wise operations reach the untyped core. An operation's row in op_table.def says which kinds it
// takes. The templates here check that for typed tensors, and the core checks it for an `AnyTensor`.
#pragma once

#include <cstddef>

#include "kiln/detail/op.h"
#include "kiln/detail/rules.h"

namespace kiln::detail {

AnyTensor unary(Op op, const AnyTensor& x);
AnyTensor binary(Op op, const Operand& a, const Operand& b);
/// Writes `op(x, value)` into `x`.
void update(Op op, const AnyTensor& x, const Operand& value);

inline constexpr KindSet kinds_of_ops[] = {
#define KILN_OP(op, name, arity, types, ...) kinds::types,
#include "kiln/detail/op_table.def"
};

/// `K`, which the operation must take.
template <Op Function, Kind K>
constexpr Kind kind_taken_by() {
  return allowed_kind<kinds_of_ops[static_cast<std::size_t>(Function)], K>();
}

/// The kind of `X`, into which a `Value` is written.
template <class X, class Value>
constexpr Kind written_kind() {
  static_assert(static_rank<X> == dynamic || static_rank<Value> <= static_rank<X>,
                "kiln: the value has more axes than the tensor that it is written to");
  static_assert(static_kind<X> != Float || static_kind<Value> != Complex,
                "kiln: a Float tensor cannot hold complex values; convert it with .to<Complex>()");
  return common_kind<X, Value>();
}

template <Op Function, int Rank, Kind K>
auto unary(const Tensor<Rank, K>& x) {
  constexpr Kind kind = kind_taken_by<Function, K>();
  return typed < Rank, Function == Op::abs ? real_kind<kind> : kind > (unary(Function, untyped(x)));
}

template <Op Function, class A, class B>
auto binary(const A& a, const B& b) {
  return typed<broadcast_rank<A, B>(), kind_taken_by<Function, common_kind<A, B>()>()>(binary(Function, a, b));
}

template <Op Function, class X, class Value>
const X& update(const X& x, const Value& value) {
  [[maybe_unused]] constexpr Kind checked = kind_taken_by<Function, written_kind<X, Value>()>();
  update(Function, untyped(x), value);
  return x;  // NOLINT(bugprone-return-const-ref-from-parameter): as every compound assignment does
}

}  // namespace kiln::detail
