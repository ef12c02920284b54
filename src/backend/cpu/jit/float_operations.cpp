// The vector code of operations on f32 and f64. The functions are recorded from the interpreter's own source.
#include "backend/cpu/interpreter/block_kernels.h"
#include "backend/cpu/jit/operations.h"
#include "backend/cpu/jit/recorder.h"
#include "backend/op_info.h"

// This has to follow the recorder.
#include "backend/cpu/simd/math/functions-inl.h"

namespace kiln::detail::cpu::recorded {
namespace {

template <Op Operation, class T>
NodeId function_if_any(Vector<T> a, Vector<T> b) {
  if constexpr (!HasFunction<Operation, T>) {
    return jit::no_node;
  } else if constexpr (arity(Operation) == 1) {
    return FunctionFor<Operation, T>::apply(a).id;
  } else if constexpr (requires { FunctionFor<Operation, T>::attempt(a, b); }) {
    // The function is exact, so its short form and the interpreter's kernel agree wherever both apply.
    const auto [result, rare] = FunctionFor<Operation, T>::attempt(a, b);
    const auto kernel =
        reinterpret_cast<std::uintptr_t>(block_kernel(Operation, sizeof(T) == 4 ? DType::f32 : DType::f64));
    return builder->add({VectorOp::redo, lane_for<T>, {result.id, rare.id, a.id, b.id}, kernel});
  } else {
    return FunctionFor<Operation, T>::apply(a, b).id;
  }
}

template <class T>
NodeId function_of(Op op, Vector<T> a, Vector<T> b) {
  switch (op) {
#define KILN_OP(name, ...) \
  case Op::name:           \
    return function_if_any<Op::name>(a, b);
#include "kiln/detail/op_table.def"
  }
  return jit::no_node;
}

template <class T>
NodeId operation_of(Op op, Vector<T> a, Vector<T> b) {
  const Vector<T> zero = splat(T{0});
  // clang-format off
  switch (op) {
    case Op::add: return (a + b).id;
    case Op::subtract: return (a - b).id;
    case Op::multiply: return (a * b).id;
    case Op::divide: return (a / b).id;
    case Op::maximum: return hn::IfThenElse(hn::IsNaN(a), a, hn::Max(a, b)).id;
    case Op::minimum: return hn::IfThenElse(hn::IsNaN(a), a, hn::Min(a, b)).id;
    case Op::negate: return hn::Neg(a).id;
    case Op::abs: return hn::Abs(a).id;
    case Op::sign: return hn::Or(hn::And(a > zero, splat(T{1})), hn::And(a < zero, splat(T{-1}))).id;
    case Op::square: return (a * a).id;
    case Op::sqrt: return hn::Sqrt(a).id;
    case Op::relu: return hn::Max(zero, a).id;
    case Op::floor: return hn::Floor(a).id;
    case Op::ceil: return hn::Ceil(a).id;
    case Op::round: return hn::Round(a).id;
    case Op::trunc: return hn::Trunc(a).id;
    case Op::equal: return (a == b).id;
    case Op::not_equal: return record(VectorOp::not_equal, a, b).id;
    case Op::lower: return (a < b).id;
    case Op::lower_equal: return (a <= b).id;
    case Op::greater: return (a > b).id;
    case Op::greater_equal: return (a >= b).id;
    default: return function_of(op, a, b);
  }
  // clang-format on
}

}  // namespace
}  // namespace kiln::detail::cpu::recorded

namespace kiln::detail::cpu::jit {

NodeId float_operation(CodeBuilder& code, Op op, DType dtype, NodeId a, NodeId b) {
  recorded::builder = &code;
  return dtype == DType::f32 ? recorded::operation_of<float>(op, {a}, {b})
                             : recorded::operation_of<double>(op, {a}, {b});
}

}  // namespace kiln::detail::cpu::jit
