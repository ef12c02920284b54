// Block kernels: one element-wise operation over contiguous elements. The compiler vectorizes the plain loops.
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "backend/cpu/elementwise/block_kernels.h"
#include "backend/cpu/elementwise/transcendental_kernels.h"
#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/elementwise/block_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

// Operations that only block kernels run. A Bool element is a byte that holds 0 or 1.
#define KILN_UNARY(Name, expression)     \
  struct Name {                          \
    template <class T>                   \
    static HWY_INLINE T apply(T x) {     \
      return static_cast<T>(expression); \
    }                                    \
  }
#define KILN_BINARY(Name, Result, expression)  \
  struct Name {                                \
    template <class T>                         \
    static HWY_INLINE Result apply(T a, T b) { \
      return static_cast<Result>(expression);  \
    }                                          \
  }

KILN_UNARY(Identity, x);
KILN_UNARY(Sign, (x > 0 ? 1 : 0) - (T{0} > x ? 1 : 0));
KILN_UNARY(Floor, std::floor(x));
KILN_UNARY(Ceil, std::ceil(x));
KILN_UNARY(Round, std::nearbyint(x));
KILN_UNARY(Trunc, std::trunc(x));
KILN_UNARY(BitNot, ~x);
KILN_UNARY(LogicalNot, x ^ 1);
KILN_BINARY(BitAnd, T, (a & b));
KILN_BINARY(BitOr, T, a | b);
KILN_BINARY(BitXor, T, a ^ b);
KILN_BINARY(Equal, std::uint8_t, a == b);
KILN_BINARY(NotEqual, std::uint8_t, a != b);
KILN_BINARY(Lower, std::uint8_t, a < b);
KILN_BINARY(LowerEqual, std::uint8_t, a <= b);

#undef KILN_UNARY
#undef KILN_BINARY

/// The remainder with the sign of the dividend. An integer divisor has been checked not to be zero.
struct TruncatedRemainder {
  template <class T>
  static HWY_INLINE T apply(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
      return std::fmod(a, b);
    } else {
      if (std::is_signed_v<T> && b == static_cast<T>(-1)) return 0;  // the lowest value would trap
      return static_cast<T>(a % b);
    }
  }
};

/// It wraps around. A negative power is a fraction that truncates to zero, unless the base is 1 or -1.
struct IntegerPower {
  template <class T>
  static HWY_INLINE T apply(T base, T exponent) {
    if (T{0} > exponent && base != 1 && base != static_cast<T>(-1)) return 0;
    T result = 1;
    for (auto bits = static_cast<std::make_unsigned_t<T>>(exponent); bits != 0; bits /= 2) {
      if (bits % 2 != 0) result = Multiply::apply(result, base);
      base = Square::apply(base);
    }
    return result;
  }
};

/// Whether a shift by `count` keeps any bit. A negative count keeps none.
template <class T>
HWY_INLINE bool keeps_bits(T count) {
  return static_cast<std::make_unsigned_t<T>>(count) < 8 * sizeof(T);
}

struct ShiftLeft {
  template <class T>
  static HWY_INLINE T apply(T a, T count) {
    return keeps_bits(count) ? static_cast<T>(wrapping(a) << count) : T{0};
  }
};

struct ShiftRight {
  template <class T>
  static HWY_INLINE T apply(T a, T count) {
    return static_cast<T>(keeps_bits(count) ? a >> count : a >> (8 * sizeof(T) - 1) >> 1);
  }
};

template <class Operation, class T>
void unary(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  KILN_INDEPENDENT
  for (std::int64_t i = 0; i < count; ++i) static_cast<T*>(out)[i] = Operation::apply(static_cast<const T*>(a)[i]);
}

template <class Operation, class T>
void binary(void* out, const void* a, const void* b, const void* /*c*/, std::int64_t count) {
  auto* results = static_cast<decltype(Operation::apply(T{}, T{}))*>(out);
  KILN_INDEPENDENT
  for (std::int64_t i = 0; i < count; ++i) {
    results[i] = Operation::apply(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
  }
}

template <BlockKernel Kernel>
[[gnu::noinline]] void swapped(void* out, const void* a, const void* b, const void* c, std::int64_t count) {
  Kernel(out, b, a, c, count);
}

template <class T>
void where(void* out, const void* condition, const void* a, const void* b, std::int64_t count) {
  KILN_INDEPENDENT
  for (std::int64_t i = 0; i < count; ++i) {
    const T if_true = static_cast<const T*>(a)[i];
    const T if_false = static_cast<const T*>(b)[i];
    static_cast<T*>(out)[i] = static_cast<const std::uint8_t*>(condition)[i] != 0 ? if_true : if_false;
  }
}

template <class T>
BlockKernel float_kernel(Op op, DType dtype) {
  switch (op) {
    case Op::sqrt:
      return unary<Sqrt, T>;
    case Op::floor:
      return unary<Floor, T>;
    case Op::ceil:
      return unary<Ceil, T>;
    case Op::round:
      return unary<Round, T>;
    case Op::trunc:
      return unary<Trunc, T>;
    default:
      return transcendental_kernel(op, dtype);
  }
}

template <class T, class Signless>
BlockKernel integer_kernel(Op op, DType dtype) {
  switch (op) {
    case Op::pow:
      return binary<IntegerPower, T>;
    case Op::shift_left:
      return binary<ShiftLeft, Signless>;
    case Op::shift_right:
      return binary<ShiftRight, T>;
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::trunc:
      return unary<Identity, Signless>;
    case Op::bit_not:
      return dtype == DType::boolean ? unary<LogicalNot, std::uint8_t> : unary<BitNot, Signless>;
    case Op::bit_and:
      return binary<BitAnd, Signless>;
    case Op::bit_or:
      return binary<BitOr, Signless>;
    case Op::bit_xor:
      return binary<BitXor, Signless>;
    default:
      return nullptr;
  }
}

/// `Signless` stands in for `T` where signed and unsigned integers give the same bits, which halves those kernels.
template <class T, class Signless = T>
BlockKernel kernel_for(Op op, DType dtype) {
  switch (op) {
    case Op::negate:
      return unary<Negate, Signless>;
    case Op::abs:
      return std::is_unsigned_v<T> ? unary<Identity, Signless> : unary<Abs, T>;
    case Op::sign:
      return unary<Sign, T>;
    case Op::square:
      return unary<Square, Signless>;
    case Op::relu:
      return unary<Relu, T>;
    case Op::add:
      return binary<Add, Signless>;
    case Op::subtract:
      return binary<Subtract, Signless>;
    case Op::multiply:
      return binary<Multiply, Signless>;
    case Op::divide:
      return binary<Divide, T>;
    case Op::remainder:
      return binary<Remainder, T>;
    case Op::fmod:
      return binary<TruncatedRemainder, T>;
    case Op::maximum:
      return binary<Maximum, T>;
    case Op::minimum:
      return binary<Minimum, T>;
    case Op::equal:
      return binary<Equal, Signless>;
    case Op::not_equal:
      return binary<NotEqual, Signless>;
    case Op::lower:
      return binary<Lower, T>;
    case Op::lower_equal:
      return binary<LowerEqual, T>;
    case Op::greater:
      return swapped<binary<Lower, T>>;
    case Op::greater_equal:
      return swapped<binary<LowerEqual, T>>;
    case Op::where:
      return where<Signless>;
    default:
      break;
  }
  if constexpr (std::is_floating_point_v<T>) {
    return float_kernel<T>(op, dtype);
  } else {
    return integer_kernel<T, Signless>(op, dtype);
  }
}

BlockKernel choose_block_kernel(Op op, DType dtype) {
  switch (dtype) {
    case DType::f32:
      return kernel_for<float>(op, dtype);
    case DType::f64:
      return kernel_for<double>(op, dtype);
    case DType::f16:
    case DType::bf16:
      return op == Op::where ? where<std::uint16_t> : nullptr;
    case DType::i64:
      return kernel_for<std::int64_t, std::uint64_t>(op, dtype);
    case DType::i32:
      return kernel_for<std::int32_t, std::uint32_t>(op, dtype);
    case DType::i16:
      return kernel_for<std::int16_t, std::uint16_t>(op, dtype);
    case DType::i8:
      return kernel_for<std::int8_t, std::uint8_t>(op, dtype);
    case DType::u64:
      return kernel_for<std::uint64_t>(op, dtype);
    case DType::u32:
      return kernel_for<std::uint32_t>(op, dtype);
    case DType::u16:
      return kernel_for<std::uint16_t>(op, dtype);
    default:
      return kernel_for<std::uint8_t>(op, dtype);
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
