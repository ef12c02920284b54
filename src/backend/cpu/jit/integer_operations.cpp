// The vector code of operations on integers. What AVX2 lacks for 64-bit lanes is composed of what it has.
#include "backend/cpu/interpreter/block_kernels.h"
#include "backend/cpu/jit/operations.h"
#include "core/dtype/dtype.h"

namespace kiln::detail::cpu::jit {
namespace {

class IntegerOperations {
 public:
  IntegerOperations(CodeBuilder& code, DType dtype)
      : code_(code), dtype_(dtype), lane_(lane_of(dtype)), is_signed_(!is_unsigned(dtype)) {}

  NodeId apply(Op op, NodeId a, NodeId b) {
    // clang-format off
    switch (op) {
      case Op::add: return wrap(add(VectorOp::add, a, b));
      case Op::subtract: return wrap(add(VectorOp::subtract, a, b));
      case Op::multiply: return wrap(product(a, b));
      case Op::square: return wrap(product(a, a));
      case Op::negate: return wrap(add(VectorOp::subtract, constant(0), a));
      case Op::divide: case Op::remainder: case Op::fmod: return division(op, a, b);
      case Op::abs: return is_signed_ ? wrap(add(VectorOp::subtract, flip_if_negative(a, a), sign_mask(a))) : a;
      case Op::sign: return add(VectorOp::subtract, greater(constant(0), a), greater(a, constant(0)));
      case Op::relu: return is_signed_ ? extreme(true, a, constant(0)) : a;
      case Op::maximum: return extreme(true, a, b);
      case Op::minimum: return extreme(false, a, b);
      case Op::floor: case Op::ceil: case Op::round: case Op::trunc: return a;
      case Op::bit_not: return wrap(inverse(a));
      case Op::bit_and: return add(VectorOp::bit_and, a, b);
      case Op::bit_or: return add(VectorOp::bit_or, a, b);
      case Op::bit_xor: return add(VectorOp::bit_xor, a, b);
      case Op::shift_left: return wrap(add(VectorOp::shift_left, a, b));
      case Op::shift_right: return shifted_right(a, b);
      case Op::equal: return add(VectorOp::equal, a, b);
      case Op::not_equal: return inverse(add(VectorOp::equal, a, b));
      case Op::lower: return greater(b, a);
      case Op::lower_equal: return inverse(greater(a, b));
      case Op::greater: return greater(a, b);
      case Op::greater_equal: return inverse(greater(b, a));
      default: return no_node;
    }
    // clang-format on
  }

 private:
  NodeId add(VectorOp op, NodeId a, NodeId b, NodeId c = no_node) { return code_.add(op, lane_, a, b, c); }
  NodeId shift(VectorOp op, NodeId x, int count) { return code_.with_immediate(op, lane_, x, count); }
  NodeId constant(std::uint64_t bits) { return code_.constant(lane_, bits); }
  NodeId wrap(NodeId x) { return wrapped(code_, x, dtype_); }
  NodeId inverse(NodeId x) { return add(VectorOp::bit_xor, x, constant(~std::uint64_t{0})); }
  NodeId sign_mask(NodeId x) { return add(VectorOp::greater, constant(0), x); }
  NodeId flip_if_negative(NodeId x, NodeId sign) { return add(VectorOp::bit_xor, x, sign_mask(sign)); }

  /// Whether a lane can have its top bit set without being negative.
  bool compares_unsigned() const { return !is_signed_ && element_size(dtype_) >= 4; }

  NodeId greater(NodeId a, NodeId b) {
    if (!compares_unsigned()) return add(VectorOp::greater, a, b);
    const NodeId top = constant(std::uint64_t{1} << (8 * element_size(dtype_) - 1));
    return add(VectorOp::greater, add(VectorOp::bit_xor, a, top), add(VectorOp::bit_xor, b, top));
  }

  NodeId extreme(bool larger, NodeId a, NodeId b) {
    if (!is_wide(lane_) && !compares_unsigned()) return add(larger ? VectorOp::maximum : VectorOp::minimum, a, b);
    return add(VectorOp::select, larger ? greater(a, b) : greater(b, a), a, b);
  }

  NodeId product(NodeId a, NodeId b) {
    if (!is_wide(lane_)) return add(VectorOp::multiply, a, b);
    const NodeId high_low = add(VectorOp::multiply_low_words, shift(VectorOp::shift_right, a, 32), b);
    const NodeId low_high = add(VectorOp::multiply_low_words, a, shift(VectorOp::shift_right, b, 32));
    const NodeId crossed = shift(VectorOp::shift_left, add(VectorOp::add, high_low, low_high), 32);
    return add(VectorOp::add, add(VectorOp::multiply_low_words, a, b), crossed);
  }

  NodeId shifted_right(NodeId a, NodeId count) {
    if (!is_signed_) return add(VectorOp::shift_right, a, count);
    if (!is_wide(lane_)) return add(VectorOp::shift_right_arithmetic, a, count);
    return flip_if_negative(add(VectorOp::shift_right, flip_if_negative(a, a), count), a);
  }

  /// Divides in f64. Below 2^50 a quotient that is not whole never rounds to one that is, so the result is exact.
  /// Larger operands go to the interpreter's kernel.
  NodeId division(Op op, NodeId a, NodeId b) {
    const NodeId dividend = conversion(code_, a, dtype_, DType::f64);
    const NodeId divisor = conversion(code_, b, dtype_, DType::f64);
    const auto rounding = static_cast<std::uint64_t>(op == Op::fmod ? Rounding::towards_zero : Rounding::down);
    NodeId result = code_.add(VectorOp::divide, Lane::f64, dividend, divisor);
    result = code_.with_immediate(VectorOp::round, Lane::f64, result, rounding);
    if (op != Op::divide) result = code_.add(VectorOp::negated_multiply_add, Lane::f64, result, divisor, dividend);
    result = small_f64_to_i64(code_, result);
    if (!is_wide(lane_)) return conversion(code_, result, DType::i64, dtype_);

    const auto magnitude = [&](NodeId x) { return is_signed_ ? flip_if_negative(x, x) : x; };
    const NodeId excess = shift(VectorOp::shift_right, add(VectorOp::bit_or, magnitude(a), magnitude(b)), 50);
    // The lanes beyond the end of a row hold zeros, by which the kernel must not divide.
    const NodeId nonzero = add(VectorOp::subtract, b, add(VectorOp::equal, b, constant(0)));
    return code_.add({VectorOp::redo,
                      lane_,
                      {result, add(VectorOp::greater, excess, constant(0)), a, nonzero},
                      reinterpret_cast<std::uintptr_t>(block_kernel(op, dtype_))});
  }

  CodeBuilder& code_;
  DType dtype_;
  Lane lane_;
  bool is_signed_;
};

}  // namespace

NodeId integer_operation(CodeBuilder& code, Op op, DType dtype, NodeId a, NodeId b) {
  return IntegerOperations(code, dtype).apply(op, a, b);
}

}  // namespace kiln::detail::cpu::jit
