// The CPU's body of each element-wise operation: a loop over a block of contiguous elements.
#include "backend/cpu/elementwise/block_kernels.h"

#include <cmath>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "backend/cpu/simd/highway_config.h"
#include "backend/op_info.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/elementwise/block_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/elementwise/approximate_loops-inl.h"
#include "backend/cpu/elementwise/exact_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// The body of `Operation` on elements of type `T`. It has no general definition, so an operation that is missing from
/// the list below does not compile.
template <Op Operation, class T>
struct Body;

template <BlockKernel Kernel>
struct Loop {
  static constexpr BlockKernel kernel = Kernel;
};

/// One loop for f32, and another for f64.
template <class T, BlockKernel F32, BlockKernel F64>
using ByWidth = std::conditional_t<std::is_same_v<T, float>, Loop<F32>, Loop<F64>>;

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

template <class T> struct Body<Op::exp, T> : ByWidth<T, of_each<Exp>, of_each<DoubleExp, double>> {};
template <class T> struct Body<Op::expm1, T> : ByWidth<T, of_each<Expm1>, c_library<::expm1>> {};
template <class T> struct Body<Op::log, T> : ByWidth<T, of_each<Log>, of_each<DoubleLog, double>> {};
template <class T> struct Body<Op::log1p, T> : ByWidth<T, of_each<Log1p>, c_library<::log1p>> {};
template <class T> struct Body<Op::log2, T> : ByWidth<T, of_each<Log2>, c_library<::log2>> {};
template <class T> struct Body<Op::log10, T> : ByWidth<T, of_each<Log10>, c_library<::log10>> {};
template <class T> struct Body<Op::erf, T> : ByWidth<T, of_each<Erf>, of_each<DoubleErf, double>> {};
template <class T> struct Body<Op::erfc, T> : ByWidth<T, of_each<Erfc>, of_each<DoubleErfc, double>> {};
template <class T> struct Body<Op::sigmoid, T> : ByWidth<T, of_each<Sigmoid>, of_each<DoubleSigmoid, double>> {};
template <class T> struct Body<Op::gelu, T> : ByWidth<T, of_each<Gelu>, of_each<DoubleGelu, double>> {};
template <class T> struct Body<Op::tanh_gelu, T> : ByWidth<T, of_each<TanhGelu>, of_each<DoubleTanhGelu, double>> {};

template <class T> struct Body<Op::sin, T> : ByWidth<T, of_each<Sin>, of_each<DoubleSinusoid<false>, double>> {};
template <class T> struct Body<Op::cos, T> : ByWidth<T, of_each<Cos>, of_each<DoubleSinusoid<true>, double>> {};
template <class T> struct Body<Op::tan, T> : ByWidth<T, of_each<Tan>, c_library<::tan>> {};
template <class T> struct Body<Op::asin, T> : ByWidth<T, of_each<Asin>, c_library<::asin>> {};
template <class T> struct Body<Op::acos, T> : ByWidth<T, of_each<Acos>, c_library<::acos>> {};
template <class T> struct Body<Op::atan, T> : ByWidth<T, of_each<Atan>, c_library<::atan>> {};
template <class T> struct Body<Op::atan2, T> : ByWidth<T, of_pairs<Atan2>, c_library_of_pairs<::atan2>> {};
template <class T> struct Body<Op::sinh, T> : ByWidth<T, of_each<Sinh>, c_library<::sinh>> {};
template <class T> struct Body<Op::cosh, T> : ByWidth<T, of_each<Cosh>, c_library<::cosh>> {};
template <class T> struct Body<Op::tanh, T> : ByWidth<T, of_each<Tanh>, of_each<DoubleTanh, double>> {};
template <class T> struct Body<Op::asinh, T> : ByWidth<T, of_each<Asinh>, c_library<::asinh>> {};
template <class T> struct Body<Op::acosh, T> : ByWidth<T, of_each<Acosh>, c_library<::acosh>> {};
template <class T> struct Body<Op::atanh, T> : ByWidth<T, of_each<Atanh>, c_library<::atanh>> {};

template <class T> struct Body<Op::add, T> : Loop<binary<Add, Signless<T>>> {};
template <class T> struct Body<Op::subtract, T> : Loop<binary<Subtract, Signless<T>>> {};
template <class T> struct Body<Op::multiply, T> : Loop<binary<Multiply, Signless<T>>> {};
template <class T> struct Body<Op::divide, T> : Loop<binary<Divide, T>> {};
template <class T> struct Body<Op::remainder, T> : Loop<binary<Remainder, T>> {};
template <class T> struct Body<Op::fmod, T> : Loop<binary<TruncatedRemainder, T>> {};
template <std::integral T> struct Body<Op::pow, T> : Loop<binary<IntegerPower, T>> {};
template <std::floating_point T> struct Body<Op::pow, T> : ByWidth<T, of_pairs<Pow>, c_library_of_pairs<::pow>> {};
template <class T> struct Body<Op::hypot, T> : ByWidth<T, of_pairs<Hypot>, c_library_of_pairs<::hypot>> {};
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
  if constexpr (needs_body(Operation, std::is_floating_point_v<T> ? Float : Int)) {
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
