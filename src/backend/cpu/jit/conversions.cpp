// The vector code of conversions between dtypes.
#include <bit>
#include <limits>

#include "backend/cpu/interpreter/block_kernels.h"
#include "backend/cpu/jit/operations.h"
#include "core/dtype/dtype.h"

namespace kiln::detail::cpu::jit {
namespace {

NodeId f64_constant(CodeBuilder& code, double value) {
  return code.constant(Lane::f64, std::bit_cast<std::uint64_t>(value));
}

NodeId without_nan(CodeBuilder& code, NodeId x, Lane lane) {
  return code.add(VectorOp::bit_and_not, lane, code.add(VectorOp::unordered, lane, x, x), x);
}

/// Each half of a 64-bit integer becomes the low bits of an f64, and only their sum rounds.
NodeId wide_integer_to_f64(CodeBuilder& code, NodeId x, bool is_signed) {
  const auto add = [&](VectorOp op, NodeId a, NodeId b) { return code.add(op, Lane::i64, a, b); };
  const std::uint64_t high_bits = std::bit_cast<std::uint64_t>(0x1p84) | (is_signed ? 0x8000'0000 : 0);
  const NodeId high = add(VectorOp::bit_xor, code.with_immediate(VectorOp::shift_right, Lane::i64, x, 32),
                          code.constant(Lane::i64, high_bits));
  const NodeId low = add(VectorOp::bit_or, add(VectorOp::bit_and, x, code.constant(Lane::i64, 0xFFFF'FFFF)),
                         f64_constant(code, 0x1p52));
  const NodeId bias = f64_constant(code, std::bit_cast<double>(high_bits) + 0x1p52);
  return code.add(VectorOp::add, Lane::f64, code.add(VectorOp::subtract, Lane::f64, high, bias), low);
}

/// Where f64 cannot hold a 64-bit integer, this gathers its lowest 11 bits into the next one. The conversion to f64 is
/// then exact, and that to f32 rounds as if it were the only one.
NodeId with_sticky_bit(CodeBuilder& code, NodeId x, bool is_signed) {
  const auto add = [&](VectorOp op, NodeId a, NodeId b) { return code.add(op, Lane::i64, a, b); };
  const NodeId low_bits = code.constant(Lane::i64, 0x7FF);
  const NodeId carried = add(VectorOp::add, add(VectorOp::bit_and, x, low_bits), low_bits);
  const NodeId sticky = add(VectorOp::bit_and_not, low_bits, add(VectorOp::bit_or, x, carried));
  const NodeId centred = is_signed ? add(VectorOp::add, x, code.constant(Lane::i64, std::uint64_t{1} << 52)) : x;
  const NodeId excess = code.with_immediate(VectorOp::shift_right, Lane::i64, centred, 53);
  return code.add(VectorOp::select, Lane::i64, add(VectorOp::equal, excess, code.constant(Lane::i64, 0)), x, sticky);
}

NodeId integer_to_float(CodeBuilder& code, NodeId x, DType from, DType to) {
  if (from != DType::u32 && element_size(from) < 8) {
    return code.add(to == DType::f32 ? VectorOp::i32_to_f32 : VectorOp::i32_to_f64, lane_of(to), x);
  }
  const bool is_signed = !is_unsigned(from);
  if (from == DType::u32) {
    x = code.add(VectorOp::zero_extend, Lane::i64, x);
  } else if (to == DType::f32) {
    x = with_sticky_bit(code, x, is_signed);
  }
  return conversion(code, wide_integer_to_f64(code, x, is_signed), DType::f64, to);
}

/// Saturates, and gives 0 for NaN.
NodeId float_to_i32(CodeBuilder& code, NodeId x, DType from) {
  if (from == DType::f64) {
    const NodeId highest = f64_constant(code, std::numeric_limits<std::int32_t>::max());
    return code.add(VectorOp::f64_to_i32, Lane::i32,
                    code.add(VectorOp::minimum, Lane::f64, without_nan(code, x, Lane::f64), highest));
  }
  const NodeId beyond = code.constant(Lane::f32, std::bit_cast<std::uint32_t>(0x1p31F));
  return code.add(VectorOp::bit_xor, Lane::i32,
                  code.add(VectorOp::f32_to_i32, Lane::i32, without_nan(code, x, Lane::f32)),
                  code.add(VectorOp::greater_equal, Lane::f32, x, beyond));
}

NodeId float_to_integer(CodeBuilder& code, NodeId x, DType from, DType to) {
  if (to != DType::u32 && element_size(to) < 8) return wrapped(code, float_to_i32(code, x, from), to);
  x = without_nan(code, conversion(code, x, from, DType::f64), Lane::f64);
  const NodeId whole =
      code.with_immediate(VectorOp::round, Lane::f64, x, static_cast<std::uint64_t>(Rounding::towards_zero));
  const NodeId magnitude = code.add(VectorOp::bit_and_not, Lane::f64, f64_constant(code, -0.0), x);
  const NodeId is_large = code.add(VectorOp::greater_equal, Lane::f64, magnitude, f64_constant(code, 0x1p51));
  const DType wide = to == DType::u32 ? DType::i64 : to;
  const NodeId result = code.add({VectorOp::redo,
                                  Lane::i64,
                                  {small_f64_to_i64(code, whole), is_large, x, no_node},
                                  reinterpret_cast<std::uintptr_t>(cast_kernel(DType::f64, wide))});
  return conversion(code, result, wide, to);
}

NodeId integer_to_integer(CodeBuilder& code, NodeId x, DType from, DType to) {
  const bool is_from_wide = element_size(from) == 8;
  if (element_size(to) < 8) return wrapped(code, is_from_wide ? code.add(VectorOp::low_words, Lane::i32, x) : x, to);
  return is_from_wide ? x : code.add(!is_unsigned(from) ? VectorOp::sign_extend : VectorOp::zero_extend, Lane::i64, x);
}

NodeId mask_to_number(CodeBuilder& code, NodeId x, DType to) {
  const Lane lane = lane_of(to);
  std::uint64_t one = 1;
  if (is_float(lane)) one = is_wide(lane) ? std::bit_cast<std::uint64_t>(1.0) : std::bit_cast<std::uint32_t>(1.0F);
  return code.add(VectorOp::bit_and, lane, resized_mask(code, x, lane), code.constant(lane, one));
}

}  // namespace

Lane lane_of(DType dtype) {
  if (element_size(dtype) == 8) return kind_of(dtype) == Float ? Lane::f64 : Lane::i64;
  return kind_of(dtype) == Float ? Lane::f32 : Lane::i32;
}

NodeId wrapped(CodeBuilder& code, NodeId x, DType dtype) {
  const std::int64_t bits = 8 * element_size(dtype);
  if (bits >= 32) return x;
  if (is_unsigned(dtype)) return code.add(VectorOp::bit_and, Lane::i32, x, code.constant(Lane::i32, (1U << bits) - 1));
  x = code.with_immediate(VectorOp::shift_left, Lane::i32, x, 32 - bits);
  return code.with_immediate(VectorOp::shift_right_arithmetic, Lane::i32, x, 32 - bits);
}

NodeId resized_mask(CodeBuilder& code, NodeId x, Lane lane) {
  if (is_wide(code.lane_of(x)) == is_wide(lane)) return x;
  return is_wide(lane) ? code.add(VectorOp::sign_extend, Lane::i64, x) : code.add(VectorOp::low_words, Lane::i32, x);
}

NodeId rounded_to_bf16(CodeBuilder& code, NodeId x) {
  const auto with = [&](VectorOp op, NodeId a, std::uint32_t bits) {
    return code.add(op, Lane::i32, a, code.constant(Lane::i32, bits));
  };
  const NodeId is_odd = with(VectorOp::bit_and, code.with_immediate(VectorOp::shift_right, Lane::i32, x, 16), 1);
  const NodeId rounded = code.add(VectorOp::add, Lane::i32, with(VectorOp::add, x, 0x7FFF), is_odd);
  return code.add(VectorOp::select, Lane::i32, code.add(VectorOp::unordered, Lane::f32, x, x),
                  with(VectorOp::bit_or, x, 0x40'0000), rounded);
}

NodeId small_f64_to_i64(CodeBuilder& code, NodeId x) {
  const NodeId shifter = f64_constant(code, 0x1.8p52);
  return code.add(VectorOp::subtract, Lane::i64, code.add(VectorOp::add, Lane::f64, x, shifter), shifter);
}

NodeId conversion(CodeBuilder& code, NodeId x, DType from, DType to) {
  if (from == to || is_half(from)) return x;
  if (to == DType::f16) return code.add(VectorOp::round_to_f16, Lane::f32, x);
  if (to == DType::bf16) {
    return code.add(VectorOp::bit_and, Lane::i32, rounded_to_bf16(code, x), code.constant(Lane::i32, 0xFFFF'0000));
  }
  if (from == DType::boolean) return mask_to_number(code, x, to);
  const bool is_from_float = kind_of(from) == Float;
  if (to == DType::boolean) {
    return (is_from_float ? float_operation : integer_operation)(code, Op::not_equal, from, x,
                                                                 code.constant(lane_of(from), 0));
  }
  if (kind_of(to) != Float) return (is_from_float ? float_to_integer : integer_to_integer)(code, x, from, to);
  if (!is_from_float) return integer_to_float(code, x, from, to);
  return code.add(to == DType::f64 ? VectorOp::f32_to_f64 : VectorOp::f64_to_f32, lane_of(to), x);
}

}  // namespace kiln::detail::cpu::jit
