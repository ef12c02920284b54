// The CPU's body of each element-wise operation: a loop over a block of contiguous elements.
#include "backend/cpu/interpreter/block_kernels.h"

#include <cmath>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "backend/cpu/simd/highway_config.h"
#include "backend/op_info.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/interpreter/block_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/interpreter/approximate_loops-inl.h"
#include "backend/cpu/interpreter/exact_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// The body of `Operation` on elements of type `T`. It has no general definition, so an operation that is missing from
/// both the list below and math/functions-inl.h does not compile.
template <Op Operation, class T>
struct Body;

template <BlockKernel Kernel>
struct Loop {
  static constexpr BlockKernel kernel = Kernel;
};

/// Stands in for `T` where signed and unsigned integers give the same bits, which halves the number of those loops.
template <class T>
using Signless = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

/// An integer is rounded already.
template <class Function, class T>
using Rounding = Loop<unary<std::conditional_t<std::is_integral_v<T>, Identity, Function>, Signless<T>>>;

// clang-format off
template <class T> struct Body<Op::where, T> : Loop<where<Signless<T>>> {};

template <class T> struct Body<Op::negate, T> : Loop<unary<Negate, Signless<T>>> {};
template <class T> struct Body<Op::abs, T> : Loop<unary<std::conditional_t<std::is_unsigned_v<T>, Identity, Abs>, T>> {};
template <class T> struct Body<Op::sign, T> : Loop<unary<Sign, T>> {};
template <class T> struct Body<Op::square, T> : Loop<unary<Square, Signless<T>>> {};
template <class T> struct Body<Op::sqrt, T> : Loop<unary<Sqrt, T>> {};
template <class T> struct Body<Op::relu, T> : Loop<unary<Relu, T>> {};
template <class T> struct Body<Op::floor, T> : Rounding<Floor, T> {};
template <class T> struct Body<Op::ceil, T> : Rounding<Ceil, T> {};
template <class T> struct Body<Op::round, T> : Rounding<Round, T> {};
template <class T> struct Body<Op::trunc, T> : Rounding<Trunc, T> {};

template <class T> struct Body<Op::add, T> : Loop<binary<Add, Signless<T>>> {};
template <class T> struct Body<Op::subtract, T> : Loop<binary<Subtract, Signless<T>>> {};
template <class T> struct Body<Op::multiply, T> : Loop<binary<Multiply, Signless<T>>> {};
template <class T> struct Body<Op::divide, T> : Loop<binary<Divide, T>> {};
template <std::integral T> struct Body<Op::remainder, T> : Loop<binary<Remainder, T>> {};
template <std::integral T> struct Body<Op::fmod, T> : Loop<binary<TruncatedRemainder, T>> {};
template <std::integral T> struct Body<Op::pow, T> : Loop<binary<IntegerPower, T>> {};
template <class T> struct Body<Op::maximum, T> : Loop<binary<Maximum, T>> {};
template <class T> struct Body<Op::minimum, T> : Loop<binary<Minimum, T>> {};

template <class T> struct Body<Op::bit_not, T> : Loop<unary<BitNot, Signless<T>>> {};
template <class T> struct Body<Op::bit_and, T> : Loop<binary<BitAnd, Signless<T>>> {};
template <class T> struct Body<Op::bit_or, T> : Loop<binary<BitOr, Signless<T>>> {};
template <class T> struct Body<Op::bit_xor, T> : Loop<binary<BitXor, Signless<T>>> {};
template <class T> struct Body<Op::shift_left, T> : Loop<binary<ShiftLeft, Signless<T>>> {};
template <class T> struct Body<Op::shift_right, T> : Loop<binary<ShiftRight, T>> {};

template <class T> struct Body<Op::equal, T> : Loop<binary<Equal, Signless<T>>> {};
template <class T> struct Body<Op::not_equal, T> : Loop<binary<NotEqual, Signless<T>>> {};
template <class T> struct Body<Op::lower, T> : Loop<binary<Lower, T>> {};
template <class T> struct Body<Op::lower_equal, T> : Loop<binary<LowerEqual, T>> {};
template <class T> struct Body<Op::greater, T> : Loop<swapped<binary<Lower, T>>> {};
template <class T> struct Body<Op::greater_equal, T> : Loop<swapped<binary<LowerEqual, T>>> {};
// clang-format on

template <Op Operation, class T>
BlockKernel body_if_needed() {
  if constexpr (HasFunction<Operation, T>) {
    if constexpr (arity(Operation) == 1) {
      return of_each<FunctionFor<Operation, T>, T>;
    } else {
      return of_pairs<FunctionFor<Operation, T>, T>;
    }
  } else if constexpr (needs_body(Operation, std::is_floating_point_v<T> ? Float : Int)) {
    return Body<Operation, T>::kernel;
  } else {
    return nullptr;
  }
}

template <class T>
BlockKernel kernel_for(Op op) {
  switch (op) {
#define KILN_OP(name, ...) \
  case Op::name:           \
    return body_if_needed<Op::name, T>();
#include "kiln/detail/op_table.def"
  }
  return nullptr;
}

BlockKernel choose_block_kernel(Op op, DType dtype) {
  switch (dtype) {
    case DType::f32:
      return kernel_for<float>(op);
    case DType::f64:
      return kernel_for<double>(op);
    case DType::f16:
    case DType::bf16:
      return op == Op::where ? where<std::uint16_t> : nullptr;
    case DType::i64:
      return kernel_for<std::int64_t>(op);
    case DType::i32:
      return kernel_for<std::int32_t>(op);
    case DType::i16:
      return kernel_for<std::int16_t>(op);
    case DType::i8:
      return kernel_for<std::int8_t>(op);
    case DType::u64:
      return kernel_for<std::uint64_t>(op);
    case DType::u32:
      return kernel_for<std::uint32_t>(op);
    case DType::u16:
      return kernel_for<std::uint16_t>(op);
    case DType::boolean:
      return op == Op::bit_not ? unary<LogicalNot, std::uint8_t> : kernel_for<std::uint8_t>(op);
    default:
      return kernel_for<std::uint8_t>(op);
  }
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_block_kernel);

BlockKernel block_kernel(Op op, DType dtype) { return HWY_DYNAMIC_DISPATCH(choose_block_kernel)(op, dtype); }

}  // namespace kiln::detail::cpu
#endif
